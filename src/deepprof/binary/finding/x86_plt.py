"""The ways from an x86-64 file into library functions."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from deepprof.binary import library_calls
from deepprof.binary.elf import Records
from deepprof.binary.finding.subject import Subject, words_in
from deepprof.binary.image import Addresses, among
from deepprof.binary.sites import Form, SiteKind, make_sites

# Before its jump, mold's entry puts the import's number in r11, for lazy binding.
_JUMP = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?(?:\x41\xbb....)?\xf2?(\xff\x25)(....)", re.DOTALL)
_ALIGNMENT = 8


class PltEntry(NamedTuple):
    address: int
    jump: int
    displacement: int
    name: str


def entries(subject: Subject) -> list[PltEntry]:
    elf, found = subject.elf, []
    for section in filter(None, map(elf.section, (".plt", ".plt.sec", ".plt.got"))):
        code, base = elf.contents(section), section.address
        for offset in range(0, len(code) if base < 2**62 else 0, _ALIGNMENT):
            if jump := _JUMP.match(code, offset):
                displacement = int.from_bytes(jump[2], "little", signed=True)
                if name := subject.slots.get(base + jump.end() + displacement):
                    found.append(PltEntry(base + offset, base + jump.start(1), displacement, name))
    return found


def sites_for(plt: list[PltEntry], kinds: Mapping[str, SiteKind]) -> Records:
    once = {entry.name: entry for entry in plt if entry.name in kinds}.values()
    return make_sites(
        [entry.jump for entry in once],
        kind=[kinds[entry.name] for entry in once],
        form=Form.IMPORT,
        extent=[entry.displacement % 2**32 for entry in once],
        target=[entry.address for entry in once],
    )


def watched(subject: Subject) -> Records:
    return sites_for(entries(subject), library_calls.WATCHED)


def jump_targets(after: Addresses, code: NDArray[np.uint8]) -> Addresses:
    """`code` holds the instruction at each address. 0 where that is no direct jump."""
    near, short = after + 5 + words_in(code, 1), after + 2 + code[:, 1].view("i1")
    return np.asarray(np.select([code[:, 0] == 0xE9, code[:, 0] == 0xEB], [near, short], 0))


def tails(
    subject: Subject, after: Addresses, code: NDArray[np.uint8], sledded: Addresses
) -> tuple[Addresses, Addresses]:
    """The kinds and targets of the sleds before these jumps."""
    target = jump_targets(after, code)
    callable_ = library_calls.callable_among(
        {entry.address: entry.name for entry in entries(subject)}, set(target.tolist())
    )
    kinds = np.select(
        [
            among(target, sledded),
            (code[:, 0] == 0xE9) & np.isin(target, callable_),
            (code[:, 0] & 0xF0 == 0x70) | ((code[:, 0] == 0x0F) & (code[:, 1] & 0xF0 == 0x80)),
        ],
        [SiteKind.TAIL_SLEDDED, SiteKind.TAIL_LIBRARY, SiteKind.TAIL_BRANCH],
        SiteKind.TAIL,
    )
    return kinds, target * (kinds == SiteKind.TAIL_SLEDDED)
