"""Measuring what the hooks cost in the running program, by sampling where its threads are.

A tight loop does not tell that: in real code the hooks miss caches and mispredict branches, or else
hide behind the program's own stalls. The kernel's timer samples show both as they are.
"""

import mmap
import os
import platform
import struct
from collections.abc import Iterable

import numpy as np

from deepprof.binary.elf import ElfFile
from deepprof.record.layout import RUNTIME_PATH, ffi, libc

_PERF_EVENT_OPEN = {"x86_64": 298, "aarch64": 241}
_PERIOD_NS = 500_000
_SOFTWARE, _CPU_CLOCK, _SAMPLE_IP = 1, 0, 1
_INHERIT, _EXCLUDE_KERNEL, _EXCLUDE_HYPERVISOR = 1 << 1, 1 << 5, 1 << 6
_CLOSE_ON_EXEC = 8
_ATTRIBUTE_BYTES = 64
_RING_PAGES = 32
_HEAD_AT, _TAIL_AT = 1024, 1032
# A sample's header, as one word: its type, that it is from user code, and its size.
_SAMPLE_HEADER = 9 | 2 << 32 | 16 << 48
_FEWEST_SAMPLES = 100


def _open_ring(pid: int, cpu: int) -> mmap.mmap | None:
    flags = _INHERIT | _EXCLUDE_KERNEL | _EXCLUDE_HYPERVISOR
    fields = (_SOFTWARE, _ATTRIBUTE_BYTES, _CPU_CLOCK, _PERIOD_NS, _SAMPLE_IP, 0, flags)
    attributes = ffi.new("char[]", struct.pack("<IIQQQQQ16x", *fields))
    numbers = (ffi.cast("long", number) for number in (pid, cpu, -1, _CLOSE_ON_EXEC))
    event = libc.syscall(_PERF_EVENT_OPEN[platform.machine()], attributes, *numbers)
    if event < 0:
        return None
    try:
        return mmap.mmap(event, (1 + _RING_PAGES) * mmap.PAGESIZE)
    except OSError:
        return None
    finally:
        os.close(event)


class HookSamples:
    """Does nothing where the kernel forbids it."""

    def __init__(self, pid: int) -> None:
        rings = [_open_ring(pid, cpu) for cpu in os.sched_getaffinity(0)]
        self._rings = [ring for ring in rings if ring is not None]
        self._whole = len(self._rings) == len(rings)
        self._count = 0
        # Work that is off the recorder's clock has a section of its own, which is left out.
        with ElfFile(RUNTIME_PATH) as runtime:
            text = runtime.section(".text")
        assert text
        self._start, self._size = text.address, text.size

    def drain(self, runtime_bases: Iterable[int]) -> None:
        """`runtime_bases` are where the processes have loaded the runtime."""
        starts = np.array([(base + self._start) % 2**64 for base in set(runtime_bases)], np.uint64)
        for ring in self._rings:
            head, tail = struct.unpack_from("<QQ", ring, _HEAD_AT)
            room = _RING_PAGES * mmap.PAGESIZE
            self._whole &= head - tail < room - mmap.PAGESIZE
            words = np.frombuffer(ring[mmap.PAGESIZE :], np.uint64)
            words = words[np.arange(tail // 8, head // 8) % len(words)]
            struct.pack_into("<Q", ring, _TAIL_AT, head)
            places = words[1:][words[:-1] == _SAMPLE_HEADER]
            self._count += int((places[:, None] - starts < self._size).any(axis=1).sum())

    @property
    def hooks_ns(self) -> float | None:
        """The time spent in hooks so far, if enough is known to tell.

        The sleds and their stubs are not counted. That about offsets the program's own work that
        goes on while a hook runs.
        """
        usable = self._whole and self._count >= _FEWEST_SAMPLES
        return self._count * _PERIOD_NS if usable else None
