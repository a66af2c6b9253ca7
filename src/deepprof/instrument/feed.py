"""Showing the hits of LOG and RETURN points as they come, no faster than they can be read."""

import threading
import time
from collections.abc import Callable

from deepprof.instrument.stacks import Frames, Symboliser
from deepprof.model.instrumentation import Point, Stack
from deepprof.record.shared.point_specs import RawHit
from deepprof.text import counted, decoded

BURST, PER_SECOND = 100, 10
_TICK_SECONDS = 0.05


def _heading(point: Point, hit: RawHit) -> str:
    query = f", query '{decoded(hit.tag)}'" if decoded(hit.tag) else ""
    return (
        f"{point.handler.upper()} {hit.message or ' '.join(point.arguments)}\n"
        f"  point {point.id}, {point.entry_type.lower()} of {point.symbol}, "
        f"at {hit.time_ns / 1e9:.6f} s, thread {hit.tid} ({decoded(hit.thread_name)}){query}"
    )


def _trace(stack: Stack) -> str:
    return "".join(
        f"\n  {depth:>3}  {function}" + f"  {line}" * bool(line)
        for depth, (function, line) in enumerate(zip(stack.symbols, stack.lines, strict=True))
    )


class Feed(threading.Thread):
    """It has a thread of its own, since symbolising and writing can both be slow."""

    def __init__(self, symboliser: Symboliser, say: Callable[[str], None]) -> None:
        super().__init__(name="feed", daemon=True)
        self._symboliser, self._say = symboliser, say
        self._waiting: list[tuple[Point, RawHit]] = []
        self._allowance, self._skipped = float(BURST), 0
        self._refilled = self._mentioned = time.monotonic()
        self._last_trace: dict[int, Frames] = {}
        self._lock, self._stopping = threading.Lock(), threading.Event()

    def offer(self, hits: list[tuple[Point, RawHit]]) -> None:
        with self._lock:
            now = time.monotonic()
            self._allowance = min(self._allowance + (now - self._refilled) * PER_SECOND, BURST)
            taken = hits[: min(int(self._allowance), BURST - len(self._waiting))]
            self._waiting += taken
            self._allowance, self._refilled = self._allowance - len(taken), now
            self._skipped += len(hits) - len(taken)

    def _show(self, last: bool) -> None:
        with self._lock:
            waiting, self._waiting, skipped = self._waiting, [], 0
            if last or time.monotonic() > self._mentioned + 1:
                skipped, self._skipped, self._mentioned = self._skipped, 0, time.monotonic()
        stacks = self._symboliser.stacks([hit.frames for _, hit in waiting])
        for (point, hit), stack in zip(waiting, stacks, strict=True):
            is_new = self._last_trace.get(point.id) != hit.frames
            self._last_trace[point.id] = hit.frames
            self._say(_heading(point, hit) + (_trace(stack) if is_new else "; same stack"))
        if skipped:
            self._say(f"{counted(skipped, 'more LOG hit')} not shown: see system.trace_log")

    def run(self) -> None:
        while not self._stopping.wait(_TICK_SECONDS):
            self._show(last=False)
        self._show(last=True)

    def stop(self) -> None:
        self._stopping.set()
        self.join()
