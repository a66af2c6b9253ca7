"""The ways from an AArch64 file into library functions.

Only a branch may be replaced while other cores run it, so the sites are the calls of a PLT entry,
and not the entry itself.
"""

import numpy as np

from deepprof.binary import library_calls
from deepprof.binary.elf import Records
from deepprof.binary.finding.subject import Subject
from deepprof.binary.image import Addresses
from deepprof.binary.sites import Form, make_sites

BRANCH, _LINK = 0x14000000, 0x80000000
_LANDING_PAD = 0xD503245F
_ADRP_X16, _ADRP_MASK = 0x90000010, 0x9F00001F
_LOAD_X17, _LOAD_MASK = 0xF9400211, 0xFFC003FF
# Each with its mask, and the bits of its distance: b.cond, cbz and cbnz, tbz and tbnz.
CONDITIONAL = (
    (0x54000000, 0xFF000000, 19),
    (0x34000000, 0x7E000000, 19),
    (0x36000000, 0x7E000000, 14),
)


def _signed(value: Addresses, bits: int) -> Addresses:
    return np.asarray((value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1))


def branch_targets(addresses: Addresses, words: Addresses) -> Addresses:
    """Of `b` and `bl`; 0 for other instructions."""
    is_branch = words & 0xFC000000 & ~_LINK == BRANCH
    return np.asarray((addresses + 4 * _signed(words, 26)) * is_branch)


def jump_targets(addresses: Addresses, words: Addresses) -> Addresses:
    """0 for any other instruction."""
    targets = branch_targets(addresses, words) * (words >> 31 == 0)
    for code, mask, bits in CONDITIONAL:
        distances = _signed(words >> 5, bits)
        targets = np.where(words & mask == code, addresses + 4 * distances, targets)
    return np.asarray(targets)


def _instructions(address: int, code: bytes) -> tuple[Addresses, Addresses]:
    words = np.frombuffer(code, "<u4", len(code) // 4).astype(np.int64)
    return address % 2**62 + 4 * np.arange(len(words)), words


def entries(subject: Subject) -> dict[int, str]:
    """The function that each leads to."""
    section = subject.elf.section(".plt")
    at, words = _instructions(section.address if section else 0, subject.elf.contents(section))
    following, padded = np.roll(words, -1), np.roll(words, 1) == _LANDING_PAD
    loads = (words & _ADRP_MASK == _ADRP_X16) & (following & _LOAD_MASK == _LOAD_X17)
    pages = (at >> 12) + _signed(words >> 3 & ~3 | words >> 29 & 3, 21)
    slots = (pages << 12) + 8 * (following >> 10 & 0xFFF)
    pairs = zip((at - 4 * padded)[loads].tolist(), slots[loads].tolist(), strict=True)
    return {entry: subject.slots[slot] for entry, slot in pairs if slot in subject.slots}


def watched(subject: Subject) -> Records:
    names = {name: at for at, name in entries(subject).items() if name in library_calls.WATCHED}
    kinds = {at: library_calls.WATCHED[name] for name, at in names.items()}
    found = [make_sites([])]
    for address, code, _ in subject.image.code:
        words = np.frombuffer(code, "<u4", len(code) // 4)
        places = np.flatnonzero(words & np.uint32(0x7C000000) == BRANCH)
        at, branches = address + 4 * places, words[places].astype(np.int64)
        # Constants may share the segment, and read as anything.
        targets = branch_targets(at, branches) * subject.elf.is_in_code_section(at)
        sites = make_sites(at, form=Form.IMPORT, extent=branches, target=targets)
        sites = sites[np.isin(targets, list(kinds))]
        sites["kind"] = [kinds[target] for target in sites["target"].tolist()]
        found.append(sites)
    return np.concatenate(found)
