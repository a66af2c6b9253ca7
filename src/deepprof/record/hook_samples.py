"""Measuring what the hooks cost in the running program, by sampling where its threads are.

A tight loop does not tell that: in real code the hooks miss caches and mispredict branches, or else
hide behind the program's own stalls. The kernel's timer samples show both as they are. In a virtual
machine they slow every thread by some percent, so they are taken only while they are of use.
"""

import threading
import time
from collections.abc import Iterable

import numpy as np

from deepprof.binary.elf import ElfFile
from deepprof.record.layout import RUNTIME_PATH
from deepprof.record.perf_rings import Event, Flag, Rings, header_word

_PERIOD_NS = 500_000
_CPU_CLOCK, _SAMPLE_IP = 0, 1
_RING_PAGES = 32
_USER_SAMPLE = header_word(kind=9, misc=2, size=16)
_FEWEST_SAMPLES, _ENOUGH_SAMPLES = 100, 2_000
# Switching on takes a moment, in which samples are missed. So it is not done for every burst.
_IDLE_SECONDS = 2.0


class HookSamples:
    """Raises OSError where the kernel forbids it."""

    def __init__(self, pid: int) -> None:
        event = Event(_CPU_CLOCK, _PERIOD_NS, _SAMPLE_IP, Flag.DISABLED)
        self._rings = Rings(event, pid, _RING_PAGES)
        self._lock = threading.Lock()
        self._whole, self._on = True, False
        self._count = 0
        self._busy_at = 0.0
        # Work that is off the recorder's clock has a section of its own, which is left out.
        with ElfFile(RUNTIME_PATH) as runtime:
            text = runtime.section(".text")
        assert text
        self._start, self._size = text.address, text.size

    def follow(self, sleds_on: bool) -> None:
        """Samples while any sleds are on. Any thread may call it."""
        with self._lock:
            if sleds_on:
                self._busy_at = time.monotonic()
            wanted = sleds_on or (self._on and time.monotonic() < self._busy_at + _IDLE_SECONDS)
            if wanted != self._on:
                self._rings.switch(wanted)
            self._on = wanted

    def drain(self, runtime_bases: Iterable[int]) -> None:
        """`runtime_bases` are where the processes have loaded the runtime."""
        starts = np.array([(base + self._start) % 2**64 for base in set(runtime_bases)], np.uint64)
        for _, words, fill in self._rings.drain():
            self._whole &= fill < 1
            places = words[1:][words[:-1] == _USER_SAMPLE]
            self._count += int((places[:, None] - starts < self._size).any(axis=1).sum())

    @property
    def finished(self) -> bool:
        """Whether more samples would tell nothing new."""
        return not self._whole or self._count >= _ENOUGH_SAMPLES

    @property
    def hooks_ns(self) -> float | None:
        """The time spent in hooks so far, if enough is known to tell.

        The sleds and their stubs are not counted. That about offsets the program's own work that
        goes on while a hook runs.
        """
        usable = self._whole and self._count >= _FEWEST_SAMPLES
        return self._count * _PERIOD_NS if usable else None

    def close(self) -> None:
        with self._lock:
            self._rings.close()
