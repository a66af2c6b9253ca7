"""Changing the bytes of a running process that a thread may be among: those of a probe that
replaces several instructions, and of a pad.

A thread could be there, or return there from a signal handler. So all threads are stopped, and
bytes change only if no register and no word of a stack leads to them.
"""

import bisect
import errno
import time
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from deepprof.binary.image import Addresses
from deepprof.errors import DeepprofError
from deepprof.record.process import ptrace
from deepprof.record.process.injection import serves
from deepprof.record.process.safe_points import would_be_cut_short
from deepprof.record.process.target import Target

PAUSED = "a thread was paused in its first instructions"

_TRIES, _MOST_TRIES = 2, 30
_PATIENCE_SECONDS = 1
_DEEPEST_STACK = 8 << 20
_JUMP, _JUMP_BYTES = 0xE9, 5
_BYTES = np.arange(_JUMP_BYTES)
# Probes this close together are read at once.
_NEAR, _PAGE = 1 << 16, 4096

Bytes = NDArray[np.uint8]
"""Those of a jump in each row."""


def _jumps(sites: Addresses, targets: Addresses) -> Bytes:
    jumps = np.full((len(sites), _JUMP_BYTES), _JUMP, np.uint8)
    jumps[:, 1:] = (targets - sites - _JUMP_BYTES).astype("<i4").view(np.uint8).reshape(-1, 4)
    return jumps


def _replace(
    memory: ptrace.Memory, sites: Addresses, old: Bytes, new: Bytes, unknown: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """At the sites that hold the old bytes, which it gives."""
    changed, order = np.zeros(len(sites), np.bool_), np.argsort(sites)
    for run in np.split(order, np.flatnonzero(np.diff(sites[order]) > _NEAR) + 1):
        if not len(run):
            continue
        start, end = int(sites[run[0]]), int(sites[run[-1]]) + _JUMP_BYTES
        code = np.frombuffer(bytearray(memory.read(start, end - start)), np.uint8)
        if len(code) < end - start:
            continue  # the module is being unloaded
        places = (sites[run] - start)[:, None] + _BYTES
        changed[run] = fit = ((code[places] == old[run]) | unknown[run]).all(axis=1)
        code[places[fit]] = new[run[fit]]
        # Writing to a page copies it, so only those that change are written.
        for page in np.unique((places[fit] + start) // _PAGE).tolist():
            low, high = max(page * _PAGE, start), min(page * _PAGE + _PAGE, end)
            memory.write(low, code[low - start : high - start].tobytes())
    return changed


class WideProbes:
    """Those of one module, with addresses as the process has them. `pauses` has a bit for each byte
    where a replaced instruction begins, and only the `checked` bytes of `originals` are known."""

    def __init__(
        self,
        sites: Addresses,
        targets: Addresses,
        originals: NDArray[np.uint8],
        checked: Addresses,
        pauses: Addresses,
    ) -> None:
        self.is_out = np.ones(len(sites), np.bool_)
        self.is_paused = np.zeros(len(sites), np.bool_)
        self._sites, self._targets, self._originals = sites, targets, originals[:, :_JUMP_BYTES]
        self._unknown = checked[:, None] <= _BYTES
        self._jumps = _jumps(sites, targets)
        self._owners, offsets = np.nonzero(pauses[:, None] >> _BYTES & 1)
        self._pauses = sites[self._owners] + offsets

    def holds(self, addresses: Addresses) -> bool:
        return bool(np.isin(self._pauses[self.is_out[self._owners]], addresses).any())

    def write(self, memory: ptrace.Memory, words: Addresses) -> None:
        """`words` are the addresses that some thread may go on at."""
        self.is_paused[:] = False
        try:
            memory.read(int(self._targets[0]), 1)
        except OSError:
            return  # the module has been unloaded since
        self.is_paused[self._owners[np.isin(self._pauses, words)]] = True
        self.is_paused &= self.is_out
        free = np.flatnonzero(self.is_out & ~self.is_paused)
        changed = _replace(
            memory, self._sites[free], self._originals[free], self._jumps[free], self._unknown[free]
        )
        self.is_out[free[changed]] = False


def _stack_words(target: Target, memory: ptrace.Memory, threads: Sequence[ptrace.Stopped]) -> bytes:
    ends, parts = [mapping.end for mapping in target.mappings()], []
    for thread in threads:
        start = thread.registers["rsp"] // 8 * 8
        index = bisect.bisect_right(ends, start)
        if start > 0 and index < len(ends):
            parts.append(memory.read(start, min(ends[index] - start, _DEEPEST_STACK)))
    return b"".join(parts)


def _while_stopped(
    target: Target, execution: bytes, write: Callable[[ptrace.Memory, Addresses], None]
) -> Addresses:
    """`write` gets all the addresses that a thread may go on at. Gives those that they are at."""

    def act(threads: list[ptrace.Stopped], memory: ptrace.Memory) -> Addresses:
        if target.execution(threads[0].tid) != execution:
            raise _gone()
        try:
            words = np.frombuffer(_stack_words(target, memory, threads), np.int64)
        except DeepprofError:
            raise _gone() from None
        here = np.array([at for thread in threads for at in thread.goes_on_at], np.int64)
        write(memory, np.concatenate([words, here]))
        return here

    deadline = time.monotonic() + _PATIENCE_SECONDS
    while would_be_cut_short(target):
        if time.monotonic() > deadline:
            raise OSError(errno.EBUSY, "that would cut short a thread's system call")
        time.sleep(0.001)
    return ptrace.while_stopped(target, act)


def _gone() -> OSError:
    return ProcessLookupError(errno.ESRCH, "it has ended, or executed another program")


def put_in_stopped(target: Target, waiting: Sequence[WideProbes]) -> float:
    """Gives the longest stop, in seconds. Raises OSError if the process cannot be stopped."""
    longest, execution = 0.0, target.execution()
    # An exec ends the control thread, so with that the addresses are of this execution.
    if not any(serves(target, tid) for tid in reversed(target.threads())):
        raise _gone()

    def write(memory: ptrace.Memory, words: Addresses) -> None:
        for probes in waiting:
            probes.write(memory, words)

    for attempt in range(_MOST_TRIES):
        time.sleep(0.005 * attempt)
        began = time.monotonic()
        here = _while_stopped(target, execution, write)
        longest = max(longest, time.monotonic() - began)
        waiting = [probes for probes in waiting if probes.is_paused.any()]
        # What a stack holds may stay there, but a thread moves on.
        if not waiting or (attempt >= _TRIES and not any(one.holds(here) for one in waiting)):
            break
    return longest


def take_out_pads(target: Target, pads: Addresses, targets: Addresses, padding: Bytes) -> None:
    """Once nothing leads to them. One that a thread is paused on stays. Raises OSError."""

    def write(memory: ptrace.Memory, words: Addresses) -> None:
        free = ~np.isin(pads, words)
        jumps = _jumps(pads[free], targets[free])
        _replace(memory, pads[free], jumps, padding[free], np.zeros(jumps.shape, np.bool_))

    _while_stopped(target, target.execution(), write)
