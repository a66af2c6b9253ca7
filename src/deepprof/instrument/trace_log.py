"""The latest hits, taken from the runtime's ring before that fills."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable

from deepprof.instrument.stacks import Frames, Symboliser
from deepprof.model.instrumentation import Hit, Stack
from deepprof.record.collect.points import Points
from deepprof.record.shared.point_specs import RawHit
from deepprof.text import decoded

MOST_HITS = 50_000
_READ_SECONDS = 0.02


class TraceLog(threading.Thread):
    def __init__(
        self, points: Points, symboliser: Symboliser, on_hits: Callable[[list[RawHit]], None]
    ) -> None:
        super().__init__(name="hits", daemon=True)
        self._points, self._symboliser, self._on_hits = points, symboliser, on_hits
        self._hits = defaultdict[int, deque[RawHit]](deque)
        """By point."""
        self._seen = 0
        self._lock, self._stopping = threading.Lock(), threading.Event()

    def read(self) -> None:
        with self._lock:
            new = self._points.read()
            for hit in new:
                self._hits[hit.point].append(hit)
            if new:
                self._make_room()
            self._seen += len(new)
            self._on_hits(new)

    def _make_room(self) -> None:
        """The points that have most hits lose their oldest, so a flood spares the rare ones."""
        room = MOST_HITS
        for place, hits in enumerate(sorted(self._hits.values(), key=len)):
            for _ in range(len(hits) - room // (len(self._hits) - place)):
                hits.popleft()
            room -= len(hits)

    def run(self) -> None:
        while not self._stopping.wait(_READ_SECONDS):
            self.read()

    def stop(self) -> None:
        self._stopping.set()
        self.join()
        self.read()

    def snapshot(self) -> tuple[list[Hit], list[Stack], int]:
        """The hits, their stacks, and how many hits were dropped."""
        self.read()
        with self._lock:
            kept = [hit for hits in self._hits.values() for hit in hits]
            dropped = self._seen - len(kept) + self._points.dropped
        traces = dict[Frames, int]()
        texts = {data: decoded(data) for data in {t for h in kept for t in (h.thread_name, h.tag)}}
        hits = [
            Hit(
                point=hit.point,
                at_exit=hit.at_exit,
                time_ns=hit.time_ns,
                duration_ns=hit.duration_ns,
                pid=hit.pid,
                tid=hit.tid,
                thread_name=texts[hit.thread_name],
                cpu=hit.cpu,
                query_id=texts[hit.tag],
                stack=traces.setdefault(hit.frames, len(traces)),
                message=hit.message,
            )
            for hit in sorted(kept, key=lambda hit: hit.time_ns)
        ]
        return hits, self._symboliser.stacks(list(traces)), dropped
