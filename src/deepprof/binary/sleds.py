"""XRay's map of the sleds in an ELF file."""

import enum

import numpy as np

from deepprof.binary.elf import ElfFile, Records

MAP_SECTION = "xray_instr_map"
_FIRST_RELATIVE_VERSION = 2
_MAP_ENTRY = np.dtype(
    {
        "names": ["address", "function", "kind", "version"],
        "formats": ["<i8", "<i8", "u1", "u1"],
        "offsets": [0, 8, 16, 18],
        "itemsize": 32,
    }
)
SLED = np.dtype(
    [("address", "i8"), ("function", "i8"), ("kind", "u1"), ("xray_id", "i4"), ("family", "u1")]
)
"""Of any family. Functions without XRay's sleds are numbered after those with them."""


class SledKind(enum.IntEnum):
    """As the map numbers them."""

    ENTRY = 0
    EXIT = 1
    TAIL = 2
    ENTRY_WITH_ARGUMENTS = 3
    CUSTOM_EVENT = 4
    TYPED_EVENT = 5

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", "-")


ENTRIES = (SledKind.ENTRY, SledKind.ENTRY_WITH_ARGUMENTS)


def parse_map(data: bytes, address: int) -> Records:
    """The sleds of a map that is loaded at `address`: sorted, and each once."""
    entries = np.frombuffer(data, _MAP_ENTRY, len(data) // _MAP_ENTRY.itemsize)
    own = np.arange(len(entries), dtype=np.int64) * _MAP_ENTRY.itemsize + address % 2**62
    relative = entries["version"] >= _FIRST_RELATIVE_VERSION
    sleds = np.zeros(len(entries), SLED)
    sleds["address"] = entries["address"] + own * relative
    sleds["function"] = entries["function"] + (own + 8) * relative
    sleds["kind"] = entries["kind"]
    # XRay's own runtime numbers the functions from 1, in the order of the map.
    sleds["xray_id"] = np.cumsum(np.diff(sleds["function"], prepend=0) != 0)
    sleds = sleds[
        (sleds["function"] > 0)
        & (sleds["address"] >= sleds["function"])
        & (sleds["kind"] <= max(SledKind))
    ]
    return sleds[np.unique(sleds["address"], return_index=True)[1]]


def read_sleds(elf: ElfFile) -> Records:
    section = elf.section(MAP_SECTION)
    return parse_map(elf.contents(section), section.address if section else 0)
