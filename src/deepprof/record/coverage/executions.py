"""Noticing programs that ran without their probes."""

import contextlib
from collections.abc import Iterable

from deepprof.record.kernel.executions import Executions
from deepprof.record.kernel.perf_rings import Event, Flag, Rings
from deepprof.record.shared.clock import Clock

_DUMMY, _SAMPLE_TIME = 9, 4
_EVENT = Event(
    _DUMMY, 0, _SAMPLE_TIME, Flag.COMM | Flag.EXCLUDE_KERNEL | Flag.SAMPLE_ID_ALL | Flag.USE_CLOCK
)
_RING_PAGES = 64
_LOADER = b"ld-"


class ExecutionRings:
    """For a process and all that it starts. Where the kernel refuses to tell, there are none."""

    def __init__(self, pid: int, clock: Clock) -> None:
        self._clock, self._executions = clock, Executions(clock)
        self._rings: Rings | None = None
        with contextlib.suppress(OSError):
            self._rings = Rings(_EVENT, [pid], _RING_PAGES)

    def drain(self) -> None:
        ticks, ns = self._clock.reading()
        for ring in self._rings.drain() if self._rings else ():
            self._executions.read(ring.words, ticks, ns)

    def unfollowed(self, starts: Iterable[tuple[int, int]]) -> set[bytes]:
        """Their names, given the pid and the ticks of each start of the runtime. A program that
        the loader is told to run is not known to the runtime either."""
        loaders = [one for one in self._executions.all if one.name.startswith(_LOADER)]
        return {one.name for one in self._executions.unfollowed(starts) + loaders}

    def close(self) -> None:
        if self._rings:
            self._rings.close()
