"""The branches that lead back to their own function's entry sled, on x86-64."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from deepprof.binary.elf import Records
from deepprof.binary.finding.flaws import Loop
from deepprof.binary.finding.subject import Subject
from deepprof.binary.image import Addresses, among
from deepprof.binary.probes.x86_arrivals import branches_in
from deepprof.binary.sites import SiteKind


def _decoded(subject: Subject, start: int, end: int) -> Iterator[Any]:
    import capstone  # most files never need it

    decoder = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    yield from decoder.disasm_lite(subject.image.code_at(start, end - start), start)


def returns(subject: Subject, start: int, end: int) -> bool:
    may = b"\xc3" in subject.image.code_at(start, end - start)
    return may and any(name == "ret" for _, _, name, _ in _decoded(subject, start, end))


def _candidates(subject: Subject, sleds: Addresses) -> Addresses:
    """Those that any bytes of their function read as a branch to."""
    found = [np.zeros(0, np.int64)]
    for ends, targets, how in branches_in(subject.image):
        if how == "jump":
            back = np.flatnonzero(targets < ends)
            back = back[among(targets[back], sleds)]
            found.append(targets[back][ends[back] <= subject.holders(targets[back])[1]])
    return np.concatenate(found)


def loops(subject: Subject, sites: Records) -> Iterator[Loop]:
    """A call of itself by a jump has a sled before it, and is none. A loop may begin at the nop
    that brings the sled to an even address."""
    is_entry = sites["kind"] == SiteKind.ENTRY
    sleds, functions = sites["address"][is_entry], sites["function"][is_entry]
    heads = _candidates(subject, np.concatenate([sleds, sleds[sleds > functions] - 1]))
    entries = sites[is_entry][np.isin(sleds, heads) | np.isin(sleds - 1, heads)]
    others = sites[~is_entry & np.isin(sites["function"], entries["function"])]
    calls = set((others["address"] + others["length"]).tolist())
    starts, ends = subject.holders(entries["address"])
    for (function, sled, length), end in zip(
        entries[["function", "address", "length"]][starts != 0].tolist(),
        ends[starts != 0].tolist(),
        strict=True,
    ):
        own_heads = hex(sled), hex(max(sled - 1, function))
        for at, size, name, target in _decoded(subject, sled + length, end):
            if name.startswith("j") and target in own_heads and at not in calls:
                code, width = subject.image.code_at(at, size), 4 if size > 4 else 1
                distance = (sled + length - at - size).to_bytes(width, "little", signed=True)
                yield Loop(function, at, code, code[:-width] + distance)
