"""Reading the ring of hits, and pairing the exits of calls with their entries."""

import itertools
import threading
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from deepprof.binary.module import Module
from deepprof.model.profile import Table
from deepprof.record.shared.clock import Clock
from deepprof.record.shared.layout import ffi, runtime, struct
from deepprof.record.shared.point_specs import RawHit, Rule
from deepprof.record.shared.values import shown

_MODULE_SHIFT = 48
_MOST_REMEMBERED = 200_000
# A hit that stays half written for this long is that of a process which was killed.
_PATIENCE_SECONDS = 1.0

Frames = tuple[tuple[Module | None, int], ...]


class HitReader:
    def __init__(
        self,
        area: Any,
        clock: Clock,
        modules: Mapping[int, Module],
        numbers: Mapping[int, int],
        rules: Mapping[int, Rule],
    ) -> None:
        """`numbers` has the point at each place in the table of points, and `rules` any rule."""
        self._area, self._clock, self._modules, self._numbers = area, clock, modules, numbers
        self._ring = np.frombuffer(ffi.buffer(area.hits), struct("dp_hit"))
        self._shown = np.frombuffer(ffi.buffer(area.shown), struct("dp_value")).reshape(
            len(self._ring), -1
        )
        self._rules = rules
        self._lock = threading.Lock()
        self._read = self._given_up = 0
        self._stuck_since: float | None = None
        self._entries: dict[tuple[int, ...], tuple[int, int]] = {}
        self._stacks: dict[bytes, Frames] = {}

    @property
    def dropped(self) -> int:
        return int(self._area.dropped) % 2**62 + self._given_up

    def _message(self, point: int, place: int) -> str:
        if not (rule := self._rules.get(point)) or not rule.shown:
            return ""
        values = [*map(shown, rule.shown, self._shown[place]), ""]
        return "".join(itertools.chain(*zip(rule.message, values, strict=True)))

    def _take(self) -> tuple[Table, list[str]]:
        waiting = min(max(self._area.claimed - self._read, 0), runtime.DP_MAX_HITS)
        numbers = self._read + np.arange(waiting)
        places = numbers % runtime.DP_MAX_HITS
        count = int(np.argmin(np.append(self._ring["serial"][places] == numbers + 1, False)))
        rows = self._ring[places[:count]]
        messages = [*map(self._message, rows["point"].tolist(), places.tolist())]
        if count or not waiting:
            self._stuck_since = None
        elif self._stuck_since is None:
            self._stuck_since = time.monotonic()
        elif time.monotonic() > self._stuck_since + _PATIENCE_SECONDS:
            count, self._given_up, self._stuck_since = 1, self._given_up + 1, None
        self._area.read = self._read = self._read + count
        return np.asarray(rows), messages

    def _frames(self, packed: bytes) -> Frames:
        if packed not in self._stacks:
            if len(self._stacks) >= _MOST_REMEMBERED:
                self._stacks.clear()
            pairs = (divmod(word, 1 << _MODULE_SHIFT) for word in memoryview(packed).cast("Q"))
            self._stacks[packed] = tuple((self._modules.get(index), at) for index, at in pairs)
        return self._stacks[packed]

    def _duration(self, call: tuple[int, ...], at_exit: bool, ticks: int, missed: int) -> int:
        """If a hit of the point was missed between two, they may be those of different calls."""
        entry = self._entries.pop(call, None)
        if not at_exit:
            if len(self._entries) >= _MOST_REMEMBERED:
                self._entries.clear()
            self._entries[call] = (ticks, missed)
        if at_exit and entry and entry[1] == missed:
            return int(min(max(ticks - entry[0], 0) * self._clock.ns_per_tick, 2**62))
        return -1

    def read(self) -> list[RawHit]:
        with self._lock:
            (rows, messages), hits = self._take(), []
            times = self._clock.ns(rows["ticks"].astype(np.int64) - self._clock.origin).tolist()
            cpus = np.maximum(rows["cpu"].astype(np.int32), -1).tolist()
            for row, time_ns, cpu, message in zip(
                rows.tolist(), times, cpus, messages, strict=True
            ):
                _, ticks, cfa, missed, pid, tid, _, place, at_exit, depth, name, tag, frames = row
                if place in self._numbers:
                    call = (pid, tid, place, cfa)
                    hits.append(
                        RawHit(
                            self._numbers[place],
                            bool(at_exit),
                            time_ns,
                            self._duration(call, at_exit, ticks, missed + self._given_up),
                            pid,
                            tid,
                            cpu,
                            name.tobytes().partition(b"\0")[0],
                            tag.tobytes().partition(b"\0")[0],
                            self._frames(frames[:depth].tobytes()),
                            message,
                        )
                    )
            return hits
