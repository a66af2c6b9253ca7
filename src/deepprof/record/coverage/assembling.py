"""A module's probes, laid out as the runtime wants them."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from deepprof.binary.elf import Records
from deepprof.binary.probes.machines import Machine
from deepprof.binary.probes.placement import Placement
from deepprof.record.shared.layout import ffi, runtime, struct

_WORD = 8
_PAGE_COUNTERS = runtime.DP_PAGE // _WORD
_SHARDS = 1 << runtime.DP_SHARD_BITS
_STUB_ALIGNMENT = 16


class Assembled(NamedTuple):
    probes: Records
    code: bytes
    fixups: bytes

    @property
    def counter_bytes(self) -> int:
        return int(-(-len(self.probes) // _PAGE_COUNTERS) * _SHARDS * runtime.DP_PAGE)

    def as_plan(self, counters_at: int) -> bytes:
        body = self.code + self.probes.tobytes() + self.fixups
        digest = int.from_bytes(hashlib.blake2b(body, digest_size=_WORD).digest())
        sizes = [self.counter_bytes, len(self.code), len(self.probes), len(self.fixups) // 4]
        head = ffi.new("struct dp_probe_plan *", [digest, counters_at, *sizes])
        return bytes(ffi.buffer(head)) + body

    def counted(self, counters: bytes) -> tuple[NDArray[np.uint64], NDArray[np.bool_]]:
        """For each probe: the sum of its shards, and whether some process went without it."""
        words = np.frombuffer(counters, "<u8").reshape(-1, _SHARDS, _PAGE_COUNTERS)
        missed = np.uint64(1 << runtime.DP_MISSED_BIT)
        sums = words.sum(axis=1, dtype=np.uint64).ravel()[: len(self.probes)]
        return sums % np.uint64(2**61), words[:, 0].ravel()[: len(self.probes)] >= missed


def assemble(placements: Sequence[Placement], machine: Machine) -> Assembled:
    """Of placements that have a site."""
    code, fixups, starts = bytearray(_WORD * runtime.DP_PROBE_HOOKS), [], []
    for placement in placements:
        code.extend(bytes(-len(code) % _STUB_ALIGNMENT))
        starts.append(len(code))
        at = len(code) + machine.calling_bytes
        stub = placement.moved(at) if placement.moved else machine.returning(placement.site, at)
        code.extend(bytes(machine.calling_bytes) + stub.code)
        fixups += stub.fixups
    code.extend(bytes(-len(code) % runtime.DP_PAGE))

    probes, numbers = np.zeros(len(placements), struct("dp_probe")), np.arange(len(placements))
    for number, (start, placement) in enumerate(zip(starts, placements, strict=True)):
        hook = runtime.DP_HOOK_COUNT if placement.moved else runtime.DP_HOOK_FIRST_HIT
        calling = machine.calling(start, len(code) + number * probes.itemsize, hook * _WORD)
        code[start : start + len(calling)] = calling
    room = probes["original"].shape[1]
    originals = b"".join(placement.original.ljust(room, b"\0") for placement in placements)
    probes["site"], probes["stub"] = [placement.site for placement in placements], starts
    pages, places = divmod(numbers, _PAGE_COUNTERS)
    probes["counter"] = pages * _SHARDS * runtime.DP_PAGE + places * _WORD
    probes["original"] = np.frombuffer(originals, np.uint8).reshape(-1, room)
    probes["checked"] = [len(placement.original) for placement in placements]
    probes["needs_stop"] = [bool(placement.pauses) for placement in placements]
    return Assembled(probes, bytes(code), np.array(fixups, "<u4").tobytes())
