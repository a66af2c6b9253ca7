"""Putting in the probes that replace several instructions of a running process.

A thread could be between two of them, or return there from a signal handler. So all threads are
stopped, and a probe goes in only if no register and no word of a stack leads under it.
"""

import bisect
import os
import time
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from deepprof.binary.image import Addresses
from deepprof.record.process import ptrace
from deepprof.record.process.target import Target

PAUSED = "a thread was paused in its first instructions"

_TRIES, _MOST_TRIES = 2, 30
_DEEPEST_STACK = 8 << 20
_JUMP, _JUMP_BYTES = 0xE9, 5
_BYTES = np.arange(_JUMP_BYTES)
# Probes this close together are written at once.
_NEAR = 4096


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
        self._jumps = np.full((len(sites), _JUMP_BYTES), _JUMP, np.uint8)
        distances = (targets - sites - _JUMP_BYTES).astype("<i4")
        self._jumps[:, 1:] = distances.view(np.uint8).reshape(-1, 4)
        self._owners, offsets = np.nonzero(pauses[:, None] >> _BYTES & 1)
        self._pauses = sites[self._owners] + offsets

    def holds(self, addresses: Addresses) -> bool:
        return bool(np.isin(self._pauses[self.is_out[self._owners]], addresses).any())

    def write(self, memory: int, words: Addresses) -> None:
        """`words` are the addresses that some thread may go on at."""
        self.is_paused[:] = False
        try:
            os.pread(memory, 1, int(self._targets[0]))
        except OSError:
            return  # the module has been unloaded since
        self.is_paused[self._owners[np.isin(self._pauses, words)]] = True
        self.is_paused &= self.is_out
        free = np.flatnonzero(self.is_out & ~self.is_paused)
        free = free[np.argsort(self._sites[free])]
        for run in np.split(free, np.flatnonzero(np.diff(self._sites[free]) > _NEAR) + 1):
            if not len(run):
                continue
            start, end = int(self._sites[run[0]]), int(self._sites[run[-1]]) + _JUMP_BYTES
            code = np.frombuffer(bytearray(os.pread(memory, end - start, start)), np.uint8)
            places = (self._sites[run] - start)[:, None] + _BYTES
            fit = ((code[places] == self._originals[run]) | self._unknown[run]).all(axis=1)
            code[places[fit]] = self._jumps[run[fit]]
            os.pwrite(memory, code.tobytes(), start)
            self.is_out[run[fit]] = False


def _stack_words(target: Target, memory: int, threads: Sequence[ptrace.Stopped]) -> bytes:
    ends, parts = [mapping.end for mapping in target.mappings()], []
    for thread in threads:
        start = thread.registers["rsp"] // 8 * 8
        index = bisect.bisect_right(ends, start)
        if start > 0 and index < len(ends):
            parts.append(os.pread(memory, min(ends[index] - start, _DEEPEST_STACK), start))
    return b"".join(parts)


def put_in_stopped(target: Target, waiting: Sequence[WideProbes]) -> float:
    """Gives the longest stop, in seconds. Raises OSError if the process cannot be stopped."""

    def living() -> list[int]:
        return [t for t in target.threads() if target.status(t).get("State", "Z")[0] not in "ZX"]

    memory, longest = os.open(target.folder / "mem", os.O_RDWR), 0.0
    try:
        for attempt in range(_MOST_TRIES):
            time.sleep(0.005 * attempt)
            began = time.monotonic()
            with ptrace.all_stopped(living) as threads:
                words = np.frombuffer(_stack_words(target, memory, threads), np.int64)
                here = np.array([at for thread in threads for at in thread.goes_on_at], np.int64)
                for probes in waiting:
                    probes.write(memory, np.concatenate([words, here]))
            longest = max(longest, time.monotonic() - began)
            waiting = [probes for probes in waiting if probes.is_paused.any()]
            # What a stack holds may stay there, but a thread moves on.
            if not waiting or (attempt >= _TRIES and not any(one.holds(here) for one in waiting)):
                break
    finally:
        os.close(memory)
    return longest
