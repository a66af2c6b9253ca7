"""When the program's threads were off the CPU, from the kernel's context-switch records."""

import os
import threading
from collections.abc import Callable, Sequence

import numpy as np

from deepprof.model.profile import Table, table
from deepprof.record.kernel.executions import Executions
from deepprof.record.kernel.perf_rings import Drained, Event, Flag, Rings, header_word
from deepprof.record.shared.clock import Clock

# The times are ticks. An absence is from one record that is `out` to the thread's next.
_RECORD = np.dtype([(name, "i8") for name in ("tid", "at", "out", "preempted", "cpu")])
ABSENCE = np.dtype([(name, "i8") for name in ("tid", "left", "back", "preempted", "was_on", "cpu")])

_DUMMY, _SAMPLE_TID, _SAMPLE_TIME = 9, 2, 4
_FLAGS = Flag.CONTEXT_SWITCH | Flag.COMM | Flag.SAMPLE_ID_ALL | Flag.USE_CLOCK | Flag.EXCLUDE_KERNEL
SWITCH_EVENT = Event(_DUMMY, 0, _SAMPLE_TID | _SAMPLE_TIME, _FLAGS)
_RING_PAGES = (512, 64)  # the first may be more than a user is allowed to lock
_OUT, _PREEMPTED = 1 << 13, 1 << 14
_SWITCH = header_word(kind=14, misc=0, size=24)
_EITHER_WAY = np.uint64(header_word(kind=0, misc=_OUT | _PREEMPTED, size=0))
_FEW_CPUS = 32
_MOST_AWAY = 100_000


class Switches:
    """Raises OSError where the kernel forbids it."""

    def __init__(
        self, tids: Sequence[int], clock: Clock, local_tid: Callable[[int], int] | None = None
    ) -> None:
        """`local_tid` is for a process in another pid namespace, which has numbers of its own."""
        self._local_tid = local_tid
        pages = _RING_PAGES[len(os.sched_getaffinity(0)) > _FEW_CPUS]
        try:
            self._rings = Rings(SWITCH_EVENT, tids, pages)
        except PermissionError:
            self._rings = Rings(SWITCH_EVENT, tids, _RING_PAGES[-1])
        self._clock = clock
        self.executions = Executions(clock)
        """They come in the same rings, which saves descriptors."""
        self._undecided = table(_RECORD)
        self._drained_at = clock.ticks()
        self.fill = 0.0
        """Of the fullest ring, at the last drain."""
        self.gaps: list[tuple[int, int]] = []
        """Spans of ticks for which the kernel had no room, or was not asked."""
        self.was_paused = False
        """For any of the time before the last drain."""
        self._lock, self._pauses = threading.Lock(), list[tuple[int, int]]()
        self._paused_at: int | None = None
        self._resumed_at = self._overflowed_at = 0

    @property
    def is_on(self) -> bool:
        return self._paused_at is None

    def switch(self, on: bool) -> None:
        """Any thread may call it. While it is off, execs go unseen too."""
        with self._lock:
            if on and self._paused_at is not None:
                self._rings.switch(True)
                self._pauses.append((self._paused_at, self._clock.ticks()))
                self._paused_at = None
            elif not on and self._paused_at is None:
                self._paused_at = self._clock.ticks()
                self._rings.switch(False)

    def _note_pauses(self) -> None:
        with self._lock:
            pauses, self._pauses = self._pauses, []
            self._resumed_at = pauses[-1][1] if pauses else self._resumed_at
            if self._paused_at is not None:
                pauses.append((self._paused_at, self._clock.ticks()))
        self.was_paused = bool(pauses)
        self.gaps[:] = dict([*self.gaps, *pauses]).items()  # one that goes on gets its new end

    def _records(self, drained: Drained, ticks: int, ns: int) -> Table:
        words = drained.words
        heads = np.flatnonzero(words[:-2] & ~_EITHER_WAY == _SWITCH)
        misc, since = words[heads] >> np.uint64(32), words[heads + 2].astype(np.int64) - ns
        tids = (words[heads + 1] >> np.uint64(32)).astype(np.int64)
        if self._local_tid:
            distinct, where = np.unique(tids, return_inverse=True)
            tids = np.array([*map(self._local_tid, distinct.tolist())], np.int64)[where]
        return table(
            _RECORD,
            tid=tids,
            at=ticks + (since / self._clock.ns_per_tick).astype(np.int64),
            out=misc & np.uint64(_OUT) != 0,
            preempted=misc & np.uint64(_PREEMPTED) != 0,
            cpu=drained.cpu,
        )

    def drain(self) -> Table:
        """The absences that have ended since the last call, by thread and then by time."""
        ticks, ns = self._clock.reading()
        rings = self._rings.drain()
        self.fill = max((ring.fill for ring in rings), default=0.0)
        if self.fill >= 1:
            self._overflowed_at = self._clock.ticks()
            self.gaps.append((self._drained_at, self._overflowed_at))
        self._note_pauses()
        self._drained_at = ticks
        for ring in rings:
            self.executions.read(ring.words, ticks, ns)
        records = np.concatenate([self._undecided, *(self._records(r, ticks, ns) for r in rings)])
        records = records[np.lexsort((records["at"], records["tid"]))]

        # A thread that has just moved may have left its record in a ring that was read earlier.
        late = records["at"] > ticks
        settled = records[~late]
        followed = np.append(settled["tid"][1:] == settled["tid"][:-1], False)[: len(settled)]
        away = settled[(settled["out"] == 1) & ~followed]
        away = away[np.argsort(away["at"])[-_MOST_AWAY:]]
        self._undecided = np.concatenate([away, records[late]])
        arrivals = np.flatnonzero(settled["out"] == 0)
        left, back = settled[arrivals - 1], settled[arrivals]
        paired = followed[arrivals - 1] & (left["out"] == 1)
        # One that was away as the records resumed is taken to have blocked then.
        resumed = (back["at"] > self._resumed_at) & ~(paired & (left["at"] > self._resumed_at))
        resumed &= self._resumed_at > self._overflowed_at
        left["at"][resumed], left["preempted"][resumed] = self._resumed_at, 0
        left["cpu"][resumed] = back["cpu"][resumed]
        left, back = left[paired | resumed], back[paired | resumed]
        return table(
            ABSENCE,
            tid=back["tid"],
            left=left["at"],
            back=back["at"],
            preempted=left["preempted"],
            was_on=left["cpu"],
            cpu=back["cpu"],
        )

    def close(self) -> None:
        with self._lock:
            self._rings.close()
