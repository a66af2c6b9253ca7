"""The kernel's records about a process and all that it starts, from `perf_event_open`."""

import contextlib
import enum
import errno
import fcntl
import mmap
import os
import platform
import struct
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from deepprof.record.shared.layout import ffi, libc

PERF_VARIABLE = "DEEPPROF_PERF"
NO_PERF = (
    "the kernel gives out no context switches or samples ({reason}), so waiting will look like "
    "working, and calls too short to time will count as their callers' time\n"
    "  set kernel.perf_event_paranoid to 2 or less, and allow perf_event_open"
)

_PERF_EVENT_OPEN = {"x86_64": 298, "aarch64": 241}
_SOFTWARE = 1
_CLOSE_ON_EXEC = 8
_ATTRIBUTES = struct.Struct("<IIQQQQQ32xQIi")
_ENABLE, _DISABLE, _SET_OUTPUT = 0x2400, 0x2401, 0x2405
_HEAD_AT, _TAIL_AT = 1024, 1032
_LARGEST_RECORD = 64


class Flag(enum.IntFlag):
    DISABLED = 1 << 0
    INHERIT = 1 << 1
    EXCLUDE_KERNEL = 1 << 5
    """It is what an unprivileged user is allowed."""
    EXCLUDE_HYPERVISOR = 1 << 6
    COMM = 1 << 9
    SAMPLE_ID_ALL = 1 << 18
    USE_CLOCK = 1 << 25
    CONTEXT_SWITCH = 1 << 26


class Event(NamedTuple):
    """A software event, in the terms of `struct perf_event_attr`."""

    config: int
    period: int
    sample_type: int
    flags: Flag
    registers: int = 0
    stack_bytes: int = 0


class Drained(NamedTuple):
    cpu: int
    words: NDArray[np.uint64]
    fill: float
    """How much of the ring they took. At 1 the kernel may have dropped later records."""


def header_word(kind: int, misc: int, size: int) -> int:
    """A record's header as one word. Records are found by it, as no other word looks like one."""
    return kind | misc << 32 | size << 48


def _open(event: Event, pid: int, cpu: int) -> int:
    if os.environ.get(PERF_VARIABLE, "").lower() == "off":
        raise OSError(errno.ENOSYS, f"{PERF_VARIABLE} is off")
    flags = event.flags | Flag.INHERIT | Flag.EXCLUDE_HYPERVISOR
    copied = (event.registers, event.stack_bytes)
    fields = (
        event.config,
        event.period,
        event.sample_type,
        0,
        flags,
        *copied,
        time.CLOCK_MONOTONIC,
    )
    attributes = ffi.new("char[]", _ATTRIBUTES.pack(_SOFTWARE, _ATTRIBUTES.size, *fields))
    numbers = (ffi.cast("long", number) for number in (pid, cpu, -1, _CLOSE_ON_EXEC))
    descriptor = int(libc.syscall(_PERF_EVENT_OPEN[platform.machine()], attributes, *numbers))
    if descriptor < 0 and ffi.errno == errno.EMFILE:
        raise OSError(errno.EMFILE, "the limit of open files, ulimit -n, is too low")
    if descriptor < 0:
        raise OSError(ffi.errno, os.strerror(ffi.errno))
    return descriptor


def usable_cpus() -> list[int]:
    """All that the program can move to, which may be more than deepprof was started on."""
    own = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, range(max(os.sysconf("SC_NPROCESSORS_CONF"), max(own) + 1)))
        return sorted(os.sched_getaffinity(0))
    finally:
        os.sched_setaffinity(0, own)


class Rings:
    """One for each CPU, since the kernel shares no other kind among threads. They cover these
    threads, and all that those start from now on. Raises OSError where the kernel refuses."""

    def __init__(self, event: Event, tids: Sequence[int], pages: int) -> None:
        self.event, self._room = event, pages * mmap.PAGESIZE
        self._descriptors: list[int] = []
        self._rings: dict[int, mmap.mmap] = {}
        try:
            for cpu in usable_cpus():
                self._add_ring(event, tids, cpu)
        except OSError:
            self.close()
            raise

    def _add_ring(self, event: Event, tids: Sequence[int], cpu: int) -> None:
        first = len(self._descriptors)
        for tid in tids:
            with contextlib.suppress(ProcessLookupError):
                self._descriptors.append(_open(event, tid, cpu))
        if first == len(self._descriptors):
            raise ProcessLookupError
        self._rings[cpu] = mmap.mmap(self._descriptors[first], mmap.PAGESIZE + self._room)
        for descriptor in self._descriptors[first + 1 :]:
            fcntl.ioctl(descriptor, _SET_OUTPUT, self._descriptors[first])

    def switch(self, on: bool) -> None:
        for descriptor in self._descriptors:
            fcntl.ioctl(descriptor, _ENABLE if on else _DISABLE, 0)

    def drain(self) -> list[Drained]:
        """The records since the last call, from each ring that has any."""
        drained = []
        for cpu, ring in self._rings.items():
            head, tail = struct.unpack_from("<QQ", ring, _HEAD_AT)
            if head == tail:
                continue
            start = mmap.PAGESIZE + tail % self._room
            data = ring[start : start + head - tail]
            data += ring[mmap.PAGESIZE : mmap.PAGESIZE + head - tail - len(data)]
            # The kernel goes on writing until it sees the new tail.
            used = struct.unpack_from("<Q", ring, _HEAD_AT)[0] - tail
            struct.pack_into("<Q", ring, _TAIL_AT, head)
            fill = min((used + _LARGEST_RECORD) / self._room, 1)
            drained.append(Drained(cpu, np.frombuffer(data, np.uint64), fill))
        return drained

    def close(self) -> None:
        while self._rings:
            self._rings.popitem()[1].close()
        while self._descriptors:
            os.close(self._descriptors.pop())
