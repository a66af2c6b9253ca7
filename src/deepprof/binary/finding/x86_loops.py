"""The branches that lead back to their own function's entry sled, on x86-64."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from deepprof.binary.elf import Records
from deepprof.binary.finding.flaws import Loop
from deepprof.binary.finding.subject import Subject
from deepprof.binary.image import Addresses
from deepprof.binary.sites import SiteKind

_SHORT_REACH = 128


def _decoded(subject: Subject, start: int, end: int) -> Iterator[Any]:
    import capstone  # most files never need it

    decoder = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    yield from decoder.disasm_lite(subject.image.code_at(start, end - start), start)


def returns(subject: Subject, start: int, end: int) -> bool:
    may = b"\xc3" in subject.image.code_at(start, end - start)
    return may and any(name == "ret" for _, _, name, _ in _decoded(subject, start, end))


def _candidates(subject: Subject, sleds: Addresses) -> Addresses:
    """Those that any bytes of their function read as a branch to."""
    rows = subject.image.code_rows(sleds, _SHORT_REACH)
    row, at = np.nonzero(rows[:, 1:] == (-2 - np.arange(_SHORT_REACH - 1)).astype(np.uint8))
    opcodes = rows[row, at]
    is_jump = (opcodes & 0xF0 == 0x70) | (opcodes == 0xEB)
    ends, targets = [(sleds[row] + at + 2)[is_jump]], [sleds[row][is_jump]]
    for start, data, _ in subject.image.code:
        code = np.frombuffer(data, np.uint8)
        at = np.flatnonzero(code[5:] == 0xFF)
        at = at[(code[at + 1] == 0xE9) | ((code[at] == 0x0F) & (code[at + 1] & 0xF0 == 0x80))]
        ends.append(start + at + 6)
        targets.append(ends[-1] + subject.image.words_at(ends[-1] - 4))
    found = np.concatenate(targets)
    return found[np.concatenate(ends) <= subject.holders(found)[1]]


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
