"""Putting in the probes that replace several instructions of a running process.

A thread could be between two of them, or return there from a signal handler. So all threads are
stopped, and a probe goes in only if no register and no word of a stack leads under it.
"""

import bisect
import os
import time
from collections.abc import Sequence

import numpy as np

from deepprof.binary.image import Addresses
from deepprof.binary.probes.x86_decoding import JUMP_BYTES
from deepprof.record.coverage.server import Probed
from deepprof.record.process import ptrace
from deepprof.record.process.target import Target

_TRIES, _MOST_TRIES = 2, 30
_DEEPEST_STACK = 8 << 20
_JUMP = 0xE9
# Probes this close together are written at once.
_NEAR = 4096
_PAUSED = "a thread was paused in its first instructions"


class _Patch:
    """The probes of one module that wait for a stop."""

    def __init__(self, probed: Probed, memory: int) -> None:
        self._probed, self._memory = probed, memory
        self._bias = probed.shared.address - probed.module.first_address
        numbers = np.array(sorted(probed.left_out), np.int64)
        rows = probed.design.assembled.probes[numbers]
        self._numbers, self._sites = numbers, rows["site"].astype(np.int64) + self._bias
        self._originals = rows["original"][:, :JUMP_BYTES]
        stubs = rows["stub"].astype(np.int64) + probed.shared.stubs_address
        self._jumps = np.full((len(rows), JUMP_BYTES), _JUMP, np.uint8)
        distances = (stubs - self._sites - JUMP_BYTES).astype("<i4")
        self._jumps[:, 1:] = distances.view(np.uint8).reshape(-1, 4)
        placements = [probed.design.probed[number] for number in numbers.tolist()]
        self._pauses = np.array(
            [one.site + at + self._bias for one in placements for at in one.pauses]
        )
        self._owners = np.repeat(np.arange(len(rows)), [len(one.pauses) for one in placements])
        breaks = np.flatnonzero(np.diff(self._sites) > _NEAR) + 1
        self._runs = np.split(np.arange(len(rows)), breaks)

    def _still_has_its_stubs(self) -> bool:
        """Not if the module has been unloaded since."""
        probed = self._probed
        at = int(probed.design.assembled.probes["stub"][0])
        try:
            seen = os.pread(self._memory, 16, probed.shared.stubs_address + at)
        except OSError:
            return False
        return seen == probed.design.assembled.code[at : at + 16]

    def holds(self, addresses: Addresses) -> bool:
        return bool(np.isin(self._pauses, addresses).any())

    def write(self, words: Addresses) -> None:
        """`words` are the addresses that some thread may go on at."""
        if not self._still_has_its_stubs():
            return
        free = np.ones(len(self._sites), np.bool_)
        free[self._owners[np.isin(self._pauses, words)]] = False
        written = []
        for run in self._runs:
            start, end = int(self._sites[run[0]]), int(self._sites[run[-1]]) + JUMP_BYTES
            code = np.frombuffer(bytearray(os.pread(self._memory, end - start, start)), np.uint8)
            places = (self._sites[run] - start)[:, None] + np.arange(JUMP_BYTES)
            fit = free[run] & (code[places] == self._originals[run]).all(axis=1)
            code[places[fit]] = self._jumps[run[fit]]
            os.pwrite(self._memory, code.tobytes(), start)
            written += self._numbers[run[fit]].tolist()
        self._probed.left_out.update(dict.fromkeys(self._numbers[~free].tolist(), _PAUSED))
        for number in written:
            del self._probed.left_out[number]


def _stack_words(target: Target, memory: int, threads: Sequence[ptrace.Stopped]) -> bytes:
    ends, parts = [mapping.end for mapping in target.mappings()], []
    for thread in threads:
        start = thread.registers["rsp"] // 8 * 8
        index = bisect.bisect_right(ends, start)
        if start > 0 and index < len(ends):
            parts.append(os.pread(memory, min(ends[index] - start, _DEEPEST_STACK), start))
    return b"".join(parts)


def put_in_stopped(target: Target, modules: Sequence[Probed]) -> float:
    """Gives the longest stop, in seconds. Raises OSError if the process cannot be stopped."""

    def living() -> list[int]:
        return [t for t in target.threads() if target.status(t).get("State", "Z")[0] not in "ZX"]

    memory, longest = os.open(target.folder / "mem", os.O_RDWR), 0.0
    try:
        for attempt in range(_MOST_TRIES):
            waiting = [
                probed
                for probed in modules
                if probed.shared.stubs_address
                and (_PAUSED in probed.left_out.values() if attempt else probed.left_out)
            ]
            if not (patches := [_Patch(probed, memory) for probed in waiting]):
                break
            time.sleep(0.005 * attempt)
            began = time.monotonic()
            with ptrace.all_stopped(living) as threads:
                words = np.frombuffer(_stack_words(target, memory, threads), np.int64)
                here = np.array([at for thread in threads for at in thread.goes_on_at], np.int64)
                for patch in patches:
                    patch.write(np.concatenate([words, here]))
            longest = max(longest, time.monotonic() - began)
            # What a stack holds may stay there, but a thread moves on.
            if attempt >= _TRIES and not any(patch.holds(here) for patch in patches):
                break
    finally:
        os.close(memory)
    return longest
