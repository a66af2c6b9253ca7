"""What a finder is given, and what it gives back."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from deepprof.binary.elf import RELOCATION, SHT_DYNSYM, SHT_RELA, ElfFile, Records, string_at
from deepprof.binary.families import Family
from deepprof.binary.image import Addresses, Image
from deepprof.binary.sites import SITE, SiteKind
from deepprof.binary.sleds import SLED, SledKind
from deepprof.binary.symbols import Symbols, read_symbols

# GLOB_DAT and JUMP_SLOT
_SLOT_RELOCATIONS = {"x86_64": (6, 7), "aarch64": (1025, 1026)}


class Subject:
    """An open file. Most have no sleds, so nothing is read before it is needed."""

    def __init__(self, elf: ElfFile) -> None:
        self.elf = elf

    @cached_property
    def symbols(self) -> Symbols:
        return read_symbols(self.elf)

    @cached_property
    def image(self) -> Image:
        return Image(self.elf, self.symbols)

    @cached_property
    def _dynamic_symbols(self) -> tuple[Records, bytes]:
        return self.elf.symbols(SHT_DYNSYM)

    @cached_property
    def slots(self) -> dict[int, str]:
        """The imported function behind each slot of the GOT."""
        (symbols, strings), slots = self._dynamic_symbols, {}
        for section in filter(None, map(self.elf.section, (".rela.plt", ".rela.dyn"))):
            if section.type != SHT_RELA:
                continue
            table = self.elf.table(section, RELOCATION)
            table = table[np.isin(table["type"], _SLOT_RELOCATIONS[self.elf.machine])]
            table = table[table["symbol"] < len(symbols)]
            table = table[symbols["section"][table["symbol"]] == 0]
            names = symbols["name"][table["symbol"]].tolist()
            for address, name in zip(table["address"].tolist(), names, strict=True):
                slots[address] = string_at(strings, name, 256)
        return slots

    def imports(self, name: str) -> bool:
        return f"{name}\0".encode() in self._dynamic_symbols[1] and name in self.slots.values()

    def holders(self, addresses: Addresses) -> tuple[Addresses, Addresses]:
        """Where the function that holds each address starts and ends; from 0 if none does."""
        starts = np.concatenate([[0], self.image.starts, [2**62]])
        after = np.searchsorted(starts[1:-1], addresses, "right") + 1
        begins, symbols = starts[after - 1], self.symbols
        # Without unwind tables, a stripped file's other functions lie between its symbols.
        first = np.searchsorted(symbols.addresses, begins)
        sizes = np.append(symbols.sizes, 0)[first] * (
            np.append(symbols.addresses, -1)[first] == begins
        )
        ends = np.where(sizes > 0, np.minimum(begins + sizes, starts[after]), starts[after])
        return begins * (addresses < ends), ends


class Found(NamedTuple):
    sleds: Records
    sites: Records
    """Those of the sleds that can be patched, and whatever else the family needs."""

    @classmethod
    def of_sites(cls, sites: Records, family: Family) -> "Found":
        """For a family that has no map. Its functions are numbered in the order of the file."""
        own = sites[sites["function"] != 0]
        sleds = np.zeros(len(own), SLED)
        sleds["address"], sleds["function"] = own["address"], own["function"]
        sleds["kind"] = np.select(
            [own["kind"] == SiteKind.ENTRY, own["kind"] == SiteKind.EXIT],
            [SledKind.ENTRY, SledKind.EXIT],
            SledKind.TAIL,
        )
        sleds["xray_id"] = np.unique(own["function"], return_inverse=True)[1] + 1
        sleds["family"] = family
        return cls(sleds, sites)


NOTHING = Found(np.zeros(0, SLED), np.zeros(0, SITE))
Finder = Callable[[Subject], Found]


def words_in(code: NDArray[np.uint8], at: int) -> Addresses:
    """The signed 32 bits at one place in each row."""
    return np.ascontiguousarray(code[:, at : at + 4]).view("<i4")[:, 0].astype(np.int64)
