"""Turning the sleds of an x86-64 file into sites, by looking at the code around them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from deepprof.binary import library_calls
from deepprof.binary.elf import RELOCATION, SHT_DYNSYM, SHT_RELA, ElfFile, Records, string_at
from deepprof.binary.event_sleds import event_sites
from deepprof.binary.sites import SITE, SiteKind
from deepprof.binary.sleds import ENTRIES, SledKind

_SLED_BYTES = 11
_JUMP_SLOT, _GLOB_DAT = 7, 6
_PLT_JUMP = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?\xf2?(\xff\x25)(....)", re.DOTALL)
_PLT_ALIGNMENT = 8


class _PltEntry(NamedTuple):
    address: int
    jump: int
    displacement: int
    name: str


def _imported_slots(elf: ElfFile) -> dict[int, str]:
    """The imported function behind each slot of the GOT."""
    symbols, strings = elf.symbols(SHT_DYNSYM)
    slots = {}
    for section in filter(None, map(elf.section, (".rela.plt", ".rela.dyn"))):
        table = elf.table(section, RELOCATION) if section.type == SHT_RELA else None
        if table is None:
            continue
        table = table[np.isin(table["type"], (_JUMP_SLOT, _GLOB_DAT))]
        table = table[table["symbol"] < len(symbols)]
        table = table[symbols["section"][table["symbol"]] == 0]
        names = symbols["name"][table["symbol"]].tolist()
        for address, name in zip(table["address"].tolist(), names, strict=True):
            slots[address] = string_at(strings, name, 256)
    return slots


def _plt_entries(elf: ElfFile) -> Iterator[_PltEntry]:
    slots = _imported_slots(elf)
    for section in filter(None, map(elf.section, (".plt", ".plt.sec", ".plt.got"))):
        code = elf.contents(section)
        for offset in range(0, len(code) if section.address < 2**62 else 0, _PLT_ALIGNMENT):
            if jump := _PLT_JUMP.match(code, offset):
                displacement = int.from_bytes(jump[2], "little", signed=True)
                if name := slots.get(section.address + jump.end() + displacement):
                    yield _PltEntry(
                        section.address + offset,
                        section.address + jump.start(1),
                        displacement,
                        name,
                    )


def _watched(plt: list[_PltEntry]) -> Records:
    kinds = (
        dict.fromkeys(library_calls.NOTICED, SiteKind.NOTICE)
        | dict.fromkeys(library_calls.CATCHES, SiteKind.CATCH)
        | dict.fromkeys(library_calls.LONGJMPS, SiteKind.LONGJMP)
        | dict.fromkeys(library_calls.FATAL, SiteKind.FATAL)
    )
    once = {entry.name: entry for entry in plt if entry.name in kinds}.values()
    return np.array([(e.jump, 0, kinds[e.name], e.displacement % 2**32, 0) for e in once], SITE)


def _tails(
    after: NDArray[np.int64],
    code: NDArray[np.uint8],
    sledded: NDArray[np.int64],
    plt: list[_PltEntry],
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Kinds and targets. `code` holds the jump at each address in `after`."""
    near, short = code[:, 0] == 0xE9, code[:, 0] == 0xEB
    distance = np.ascontiguousarray(code[:, 1:5]).view("<i4")[:, 0].astype(np.int64)
    target = after + np.where(near, distance + 5, code[:, 1].view("i1").astype(np.int64) + 2)
    targets = set(target.tolist())
    callable_ = [
        e.address
        for e in plt
        if e.address in targets and library_calls.can_be_called_instead(e.name)
    ]
    kinds = np.select(
        [
            (near | short) & np.isin(target, sledded),
            near & np.isin(target, callable_),
            (code[:, 0] & 0xF0 == 0x70) | ((code[:, 0] == 0x0F) & (code[:, 1] & 0xF0 == 0x80)),
        ],
        [SiteKind.TAIL_SLEDDED, SiteKind.TAIL_LIBRARY, SiteKind.TAIL_BRANCH],
        SiteKind.TAIL,
    )
    return kinds, target * (kinds == SiteKind.TAIL_SLEDDED)


def find_sites(elf: ElfFile, sleds: Records) -> Records:
    """Sorted by address, without the entries' extents. Sleds whose bytes are wrong are left out."""
    code = elf.code_at(sleds["address"], _SLED_BYTES + 5)
    skips = (code[:, 0] == 0xEB) & (code[:, 1] == 0x09) & (sleds["address"] % 2 == 0)
    apart = np.diff(sleds["address"], append=np.iinfo(np.int64).max) >= _SLED_BYTES
    entry = np.isin(sleds["kind"], ENTRIES) & skips & apart
    sledded = sleds["function"][entry]
    usable = np.isin(sleds["function"], sledded) & apart
    leave = usable & (sleds["kind"] == SledKind.EXIT) & (code[:, 0] == 0xC3)
    tail = usable & (sleds["kind"] == SledKind.TAIL) & skips

    plt = list(_plt_entries(elf))
    sites = np.zeros(len(sleds), SITE)
    sites["address"], sites["function"] = sleds["address"], sleds["function"]
    sites["kind"][entry], sites["kind"][leave] = SiteKind.ENTRY, SiteKind.EXIT
    sites["kind"][tail], sites["target"][tail] = _tails(
        sleds["address"][tail] + _SLED_BYTES, code[tail, _SLED_BYTES:], sledded, plt
    )
    sites = sites[entry | leave | tail]
    if len(sites):
        sites = np.concatenate([_watched(plt), sites, event_sites(elf, sleds[usable])])
    return sites[np.argsort(sites["address"], kind="stable")]
