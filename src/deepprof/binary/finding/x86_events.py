"""Which of an x86-64 file's event sleds are safe to switch on.

Such a sled jumps over code that moves the event's arguments into place, and calls XRay's runtime.
"""

import re

import numpy as np
from numpy.typing import NDArray

from deepprof.binary.elf import ElfFile, Records
from deepprof.binary.sites import SiteKind, make_sites
from deepprof.binary.sleds import SledKind

# Earlier ones let a function keep data below the stack pointer, where the sled then pushes.
FIRST_SOUND_CLANG = 19
_KINDS = {
    SledKind.CUSTOM_EVENT: (SiteKind.CUSTOM_EVENT, 2),
    SledKind.TYPED_EVENT: (SiteKind.TYPED_EVENT, 3),
}
_LONGEST = 22
_SETUP = re.compile(
    rb"(?:[\x52\x56\x57]|\x0f\x1f\x40.)*((?:[\x48\x4c]\x89[\xc0-\xff])*)\xe8", re.DOTALL
)


def _call_offset(code: bytes, arguments: int) -> int | None:
    """None if the code is not as expected, or overwrites an argument before it has moved it."""
    setup = _SETUP.match(code, 2)
    if (
        code[:2] != bytes((0xEB, 5 * arguments + 5))
        or not setup
        or setup.end() != 4 * arguments + 3
    ):
        return None
    written = set()
    for prefix, _, operands in zip(*[iter(setup[1])] * 3, strict=True):
        if (operands >> 3 & 7 | (prefix & 4) << 1) in written:
            return None
        written.add(operands & 7)
    return setup.end() - 1


def is_event(sleds: Records) -> NDArray[np.bool_]:
    return np.isin(sleds["kind"], list(_KINDS))


def event_sites(elf: ElfFile, sleds: Records) -> Records:
    events = sleds[is_event(sleds) & (sleds["address"] % 2 == 0)]
    comment = elf.contents(elf.section(".comment")) if len(events) else b""
    if (
        min(map(int, re.findall(rb"clang version (\d{1,4})", comment)), default=0)
        < FIRST_SOUND_CLANG
    ):
        return make_sites([])
    sites = [make_sites([])]
    for sled, code in zip(events, elf.code_at(events["address"], _LONGEST), strict=True):
        kind, arguments = _KINDS[SledKind(sled["kind"])]
        if offset := _call_offset(code.tobytes(), arguments):
            sites.append(
                make_sites([sled["address"]], function=sled["function"], kind=kind, extent=offset)
            )
    return np.concatenate(sites)
