"""Measuring what the hooks cost in the running program, by sampling where its threads are.

A tight loop does not tell that: in real code the hooks miss caches and mispredict branches, or else
hide behind the program's own stalls. The kernel's timer samples show both as they are. In a virtual
machine each takes some 20 us, which would put a tail of our own making on short invocations. So
they are taken only while they are of use.
"""

import threading
import time
from collections.abc import Iterable, Sequence

import numpy as np

from deepprof.binary.elf import ElfFile
from deepprof.record.kernel.perf_rings import Event, Flag, Rings, header_word
from deepprof.record.shared.layout import RUNTIME_PATH

_PERIOD_NS = 500_000
_CPU_CLOCK, _SAMPLE_IP = 0, 1
_RING_PAGES = 32
_USER_SAMPLE = header_word(kind=9, misc=2, size=16)
_FEWEST_SAMPLES, _ENOUGH_SAMPLES = 100, 1_000
# Switching on takes a moment, in which samples are missed. So it is not done for every burst.
_IDLE_SECONDS = 2.0
# Hooks that take a small share of the time need no better measure than the calibration.
_SMALL_SHARE, _LARGE_SHARE = 0.2, 0.3
_SHORTEST_LOOK_NS = 30_000_000


class HookSamples:
    """Raises OSError where the kernel forbids it."""

    def __init__(self, tids: Sequence[int]) -> None:
        event = Event(_CPU_CLOCK, _PERIOD_NS, _SAMPLE_IP, Flag.DISABLED)
        self._rings = Rings(event, tids, _RING_PAGES)
        self._lock = threading.Lock()
        self._whole, self._on, self._resting = True, False, False
        self._count = self._modelled_before = 0
        self.scale: float | None = None
        """The hooks' cost against the calibrated one, as of the last `compare`."""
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
            wanted &= not self._resting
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
    def on_trial(self) -> bool:
        """Whether it is still to be seen if sampling is worth what it does to the program."""
        return self._on and not self._modelled_before and self._count < _FEWEST_SAMPLES

    def judge(self, typical_ns: float, modelled_ns: float) -> None:
        """With the time of the invocations so far, were each a typical one, and the calibrated cost
        of their hooks. Samples cannot decide: hooks may cost far less than would be taken off."""
        small = modelled_ns < _SMALL_SHARE * typical_ns
        if self.on_trial and small and typical_ns >= _SHORTEST_LOOK_NS:
            self._resting = True
            self.follow(sleds_on=False)

    def compare(self, modelled_ns: int, raw_ns: int, orderly: bool) -> None:
        """With the calibrated cost of the calls so far, and the time of their invocations.

        The sleds and their stubs are not counted. That about offsets the program's own work that
        goes on while a hook runs.
        """
        if self._resting and modelled_ns > _LARGE_SHARE * raw_ns:
            self._resting, self._count, self._modelled_before = False, 0, modelled_ns
        modelled_ns -= self._modelled_before
        usable = orderly and self._whole and self._count >= _FEWEST_SAMPLES and modelled_ns > 0
        self.scale = self._count * _PERIOD_NS / modelled_ns if usable else None

    @property
    def finished(self) -> bool:
        """Whether more samples would tell nothing new."""
        return not self._whole or self._count >= _ENOUGH_SAMPLES

    def close(self) -> None:
        with self._lock:
            self._rings.close()
