"""Which thread of a running process can be borrowed to call pthread_create, and where."""

import contextlib
import errno
import os
import random
from collections.abc import Iterator, Sequence

import numpy as np

from deepprof.binary.reach import reach
from deepprof.errors import DeepprofError
from deepprof.record.process import ptrace
from deepprof.record.process.blocked_calls import Cost, cost_of_stop
from deepprof.record.process.images import Image
from deepprof.record.process.target import Target

ALLOCATOR = ("malloc", "calloc", "realloc", "free", "memalign", "posix_memalign", "aligned_alloc")
# A sanitizer's allocator crashes in a thread that the sanitizer has not seen start.
SANITIZED = {name: f"__interceptor_{name}" for name in ("pthread_create", "dlopen")}
_MOST_LOOKED_AT = 64
# The kernel's frame for a signal handler, in words. It is known by the segment registers.
_LINK, _RAX, _RIP, _SEGMENTS, _MASK = 2, 19, 22, 24, 38
_USER_SEGMENTS = 0x002B_0000_0000_0033
_HANDLERS_BYTES = 1 << 16


def candidates(target: Target, strict: bool) -> list[int]:
    """Those that lose least by being interrupted come first. While the first thread is borrowed,
    another would get the signals that the program expects there."""
    threads = target.threads()
    threads = random.sample(threads, min(len(threads), _MOST_LOOKED_AT))
    living = [tid for tid in threads if target.status(tid).get("State", "Z") < "T"]
    costs = {tid: cost_of_stop(target, tid) for tid in living}
    found = sorted(costs, key=costs.__getitem__)
    if not strict:
        return found
    harmless = [tid for tid in found if costs[tid] < Cost.IN_KERNEL]
    found = harmless or [tid for tid in found if costs[tid] < Cost.CUT_SHORT]
    return [tid for tid in found if tid != target.pid] or found


def would_be_cut_short(target: Target) -> bool:
    """Whether a stop would end some thread's call early. None ends a wait for a disk."""
    return any(
        cost_of_stop(target, tid) == Cost.CUT_SHORT
        and target.status(tid).get("State", "").startswith("S")
        for tid in target.threads()
    )


def _interrupted(thread: ptrace.Stopped, memory: ptrace.Memory) -> Iterator[tuple[int, bool]]:
    """For each signal handler that it is in: where the signal came, and whether it was waiting.
    A frame that is merely left over mostly shows by its mask: a handler blocks more."""
    stack = memory.read(thread.registers["rsp"] // 8 * 8, _HANDLERS_BYTES)
    words, blocked = np.frombuffer(stack, np.int64), thread.blocked_signals()
    for at in (np.flatnonzero(words == _USER_SEGMENTS) - _SEGMENTS).tolist():
        frame = words[max(at, 0) : at + _MASK + 1].tolist()
        if len(frame) > _MASK and not frame[_LINK] and blocked & ~frame[_MASK]:
            yield frame[_RIP], frame[_RAX] == -errno.EINTR


def _is_sanitizer(image: Image) -> bool:
    return SANITIZED["pthread_create"] in image.functions


class SafePoints:
    def __init__(
        self, target: Target, memory: int, glibc: Sequence[Image], loaded: Sequence[Image]
    ) -> None:
        allocators = [i for i in loaded if "calloc" in i.functions and i not in glibc]
        self.has_own_allocator = bool(allocators)
        self._unsafe = [span for image in (*glibc, *allocators) for span in image.code]
        sanitizers = [image for image in loaded if _is_sanitizer(image)]
        self._sanitizing = [span for image in sanitizers for span in image.code]
        self._mixed: list[range] = []
        self._allocating: list[range] = []
        for image in allocators:
            if ".so" not in image.name:
                with contextlib.suppress(DeepprofError, OSError):
                    self._find_allocator(target, memory, image)

    def _find_allocator(self, target: Target, memory: int, image: Image) -> None:
        """In an executable, the rest of whose code may be all that its threads ever run."""
        module, bias = target.module(image.mapping), image.bias
        symbols = module.symbols
        if _is_sanitizer(image):
            # No part of a sanitizer may be entered twice, and none has sleds.
            own = np.column_stack([symbols.addresses + bias, symbols.sizes])[module.has_sled]
            self._mixed += [range(start, start + size) for start, size in own.tolist()]
        elif not symbols.stripped:
            starts = [span.start - bias for span in image.functions.values()]
            spans = reach(symbols, starts, lambda at, size: os.pread(memory, size, bias + at))
            self._allocating += [range(bias + span.start, bias + span.stop) for span in spans]
            self._mixed += image.code

    def is_safe(self, thread: ptrace.Stopped, memory: ptrace.Memory, strict: bool) -> bool:
        registers = thread.registers
        # No rseq critical section makes a system call.
        if strict and registers["call"] < 0 and thread.rseq_area() is None:
            return False
        places = [(registers["rip"], ptrace.is_waiting(registers))]
        if strict or not ptrace.is_waiting(
            registers
        ):  # a frame that is left over may stay for good
            places += _interrupted(thread, memory)
        return all(self._is_safe_at(address, strict, waiting) for address, waiting in places)

    def _is_safe_at(self, address: int, strict: bool, waiting: bool) -> bool:
        """A thread that waits in a system call may be anywhere but in a sanitizer, which has
        threads of its own."""
        if waiting:
            return not any(address in span for span in self._sanitizing)
        if not strict and any(address in span for span in self._mixed):
            return not any(address in span for span in self._allocating)
        return not any(address in span for span in self._unsafe)
