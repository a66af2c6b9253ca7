"""The programs that were executed, from the kernel's record of each exec."""

import contextlib
import math
import os
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import psutil
from numpy.typing import NDArray

from deepprof.record.kernel.perf_rings import header_word
from deepprof.record.shared.clock import Clock

NAME_BYTES = 15
"""The kernel keeps no more of a program's name."""

_EXEC = header_word(kind=3, misc=1 << 13, size=0)
_SIZE_SHIFT = 48
_SMALLEST_RECORD = 32


class Execution(NamedTuple):
    ticks: float
    pid: int
    name: bytes


class Executions:
    def __init__(self, clock: Clock) -> None:
        self.all: list[Execution] = []
        self.other_users: dict[int, int] = {}
        """By pid, of those that were seen to run as another user than deepprof's."""
        self._clock = clock

    def read(self, words: NDArray[np.uint64], ticks: int, ns: int) -> None:
        """From a ring with Flag.COMM, whose records end in their time."""
        for at in np.flatnonzero(words % np.uint64(1 << _SIZE_SHIFT) == _EXEC).tolist():
            record = words[at : at + (int(words[at]) >> _SIZE_SHIFT) // 8]
            if record.nbytes < _SMALLEST_RECORD:
                continue
            pid, name = int(record[1]) % 2**31, record[2:].tobytes().partition(b"\0")[0]
            when = ticks + (int(record[-1]) - ns) / self._clock.ns_per_tick
            self.all.append(Execution(when, pid, name))
            with contextlib.suppress(psutil.Error):
                if (user := psutil.Process(pid).uids().effective) != os.geteuid():
                    self.other_users[pid] = user

    def unfollowed(self, starts: Iterable[tuple[int, int]]) -> list[Execution]:
        """Given the pid and the ticks of each start of the runtime."""
        started = defaultdict[int, list[int]](list)
        for pid, ticks in starts:
            started[pid].append(ticks)
        found, ended = [], dict[int, float]()
        for one in sorted(self.all, reverse=True):
            if not any(one.ticks < at < ended.get(one.pid, math.inf) for at in started[one.pid]):
                found.append(one)
            ended[one.pid] = one.ticks
        return found[::-1]
