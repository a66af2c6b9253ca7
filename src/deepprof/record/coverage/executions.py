"""Noticing programs that ran without the runtime, from the kernel's record of each exec."""

import contextlib
import math
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator

from deepprof.record.kernel.perf_rings import Event, Flag, Rings
from deepprof.record.shared.clock import Clock

NAME_BYTES = 15
"""The kernel keeps no more of a program's name."""

_DUMMY, _SAMPLE_TIME, _COMM, _BY_EXEC = 9, 4, 3, 1 << 13
_EVENT = Event(
    _DUMMY, 0, _SAMPLE_TIME, Flag.COMM | Flag.EXCLUDE_KERNEL | Flag.SAMPLE_ID_ALL | Flag.USE_CLOCK
)
_HEADER = struct.Struct("<IHH")
_RING_PAGES = 64
_LOADER = b"ld-"


def _execs_in(data: bytes) -> Iterator[tuple[int, int, bytes]]:
    """The pid, the time in nanoseconds and the name of each."""
    at = 0
    while at < len(data):
        kind, misc, size = _HEADER.unpack_from(data, at)
        body, at = data[at + _HEADER.size : at + size], at + max(size, _HEADER.size)
        if kind == _COMM and misc & _BY_EXEC:
            pid, ns = (int.from_bytes(part, "little") for part in (body[:4], body[-8:]))
            yield pid, ns, body[8:-8].partition(b"\0")[0]


class Executions:
    """By a process and all that it starts. Where the kernel refuses to tell, there are none."""

    def __init__(self, pid: int, clock: Clock) -> None:
        self._clock = clock
        self._by_pid = defaultdict[int, list[tuple[float, bytes]]](list)
        self._rings: Rings | None = None
        with contextlib.suppress(OSError):
            self._rings = Rings(_EVENT, [pid], _RING_PAGES)

    def drain(self) -> None:
        ticks, now_ns = self._clock.reading()
        for ring in self._rings.drain() if self._rings else ():
            for pid, ns, name in _execs_in(ring.words.tobytes()):
                self._by_pid[pid].append((ticks + (ns - now_ns) / self._clock.ns_per_tick, name))

    def unfollowed(self, starts: Iterable[tuple[int, int]]) -> set[bytes]:
        """Their names, given the pid and the ticks of each start of the runtime. A program that
        the loader is told to run is not known to the runtime either."""
        by_pid = defaultdict[int, list[int]](list)
        for pid, ticks in starts:
            by_pid[pid].append(ticks)
        names = set()
        for pid, execs in self._by_pid.items():
            execs.sort()
            for (began, name), (ended, _) in zip(execs, [*execs[1:], (math.inf, b"")], strict=True):
                if name.startswith(_LOADER) or not any(began < at < ended for at in by_pid[pid]):
                    names.add(name)
        return names

    def close(self) -> None:
        if self._rings:
            self._rings.close()
