"""Looks at the threads' stacks that the kernel takes by a timer. The program gets no signal."""

import contextlib
import os
import platform
import struct
import threading
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from deepprof.record.kernel.perf_rings import Event, Flag, Rings

STACK_BYTES = 16 << 10
CPU_CLOCK = 0

_TID, _TIME, _REGISTERS, _STACK = 2, 4, 1 << 12, 1 << 13
_LOST, _SAMPLE = 2, 9
# The frame pointer, the stack pointer, the program counter and any link register: their numbers.
_WANTED = {"x86_64": (6, 7, 8), "aarch64": (29, 31, 32, 30)}[platform.machine()]
_PLACES = [sorted(_WANTED).index(number) for number in _WANTED]
_HEAD = struct.Struct(f"<IHHIIQQ{len(_WANTED)}QQ")
_RING_PAGES = (1024, 256, 64, 16)  # the larger may be more than a user is allowed to lock
_FEW_CPUS = 8
_TRIAL_PERIOD_NS, _TRIAL_NS = 300_000, 3_000_000
_MOST_TRIALS, _ENOUGH_GAPS = 5, 6
_USUAL_COST_NS = 10_000.0


class Look(NamedTuple):
    pid: int
    tid: int
    ns: int
    """When, by CLOCK_MONOTONIC."""
    pc: int
    stack_pointer: int
    frame_pointer: int
    """0 if it is not known."""
    link: int
    stack: memoryview
    """Words, from the stack pointer up."""


def _open(event: Event, tids: Sequence[int]) -> Rings:
    """With the time in the kernel, if that is allowed."""
    sizes = _RING_PAGES[len(os.sched_getaffinity(0)) > _FEW_CPUS :]
    for pages in sizes:
        for flags in (event.flags, event.flags | Flag.EXCLUDE_KERNEL):
            with contextlib.suppress(PermissionError):
                return Rings(event._replace(flags=flags), tids, pages)
    raise PermissionError(1, "Operation not permitted")


class StackTimer:
    """Raises OSError where the kernel forbids it."""

    def __init__(self, tids: Sequence[int], period_ns: int) -> None:
        fields, registers = _TID | _TIME | _REGISTERS | _STACK, sum(1 << n for n in _WANTED)
        event = Event(
            CPU_CLOCK, period_ns, fields, Flag.USE_CLOCK | Flag.DISABLED, registers, STACK_BYTES
        )
        self._rings = _open(event, tids)
        self.period_ns = period_ns
        self.sees_kernel = Flag.EXCLUDE_KERNEL not in self._rings.event.flags
        self.taken = self.lost = 0
        self.fill = 0.0
        """Of the fullest ring, at the last drain."""
        self.switch, self.close = self._rings.switch, self._rings.close

    def drain(self) -> Iterator[Look]:
        rings = self._rings.drain()
        self.fill = max((ring.fill for ring in rings), default=0.0)
        for ring in rings:
            data, at = ring.words.data.cast("B"), 0
            while at < len(data):
                kind, _, size = struct.unpack_from("<IHH", data, at)
                if kind == _LOST:
                    self.lost += struct.unpack_from("<Q", data, at + 16)[0]
                elif kind == _SAMPLE and size > _HEAD.size:
                    _, _, _, pid, tid, ns, _, *registers, _ = _HEAD.unpack_from(data, at)
                    frame_pointer, stack_pointer, pc, *link = (registers[n] for n in _PLACES)
                    copied = struct.unpack_from("<Q", data, at + size - 8)[0] // 8 * 8
                    stack = data[at + _HEAD.size : at + _HEAD.size + copied].cast("Q")
                    self.taken += 1
                    yield Look(pid, tid, ns, pc, stack_pointer, frame_pointer, sum(link), stack)
                at += size or len(data)


def _gaps_at_samples() -> list[int]:
    timer = StackTimer([threading.get_native_id()], _TRIAL_PERIOD_NS)
    with contextlib.closing(timer):
        timer.switch(True)
        now = time.monotonic_ns
        readings = [now()]
        while readings[-1] < readings[0] + _TRIAL_NS:
            readings += [now() for _ in range(100)]
        timer.switch(False)
        after = np.searchsorted(readings, [look.ns for look in timer.drain()])
    gaps = np.diff(readings)[after[(after > 0) & (after < len(readings))] - 1]
    return [int(gap) for gap in gaps if gap < _TRIAL_PERIOD_NS]  # longer ones were pre-empted


def sample_cost_ns() -> float:
    """How long a sample holds up a thread, measured on this one. In a virtual machine it is
    long."""
    gaps = list[int]()
    for _ in range(_MOST_TRIALS):
        if len(gaps := gaps + _gaps_at_samples()) >= _ENOUGH_GAPS:
            break
    return float(np.quantile(gaps, 0.4)) if gaps else _USUAL_COST_NS
