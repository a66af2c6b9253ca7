"""Probes on AArch64: only on sleds. arch/aarch64/hooks.S is the other half."""

import struct
from collections.abc import Mapping, Sequence
from functools import partial

from deepprof.binary.elf import Records
from deepprof.binary.finding.aarch64_plt import BRANCH
from deepprof.binary.finding.aarch64_xray import SKIP, SLED_BYTES
from deepprof.binary.image import Image
from deepprof.binary.probes.entries import Entry
from deepprof.binary.probes.placement import Placement, Stub, Wanted

_CALLING = struct.Struct("<4IiI")
CALLING_BYTES = _CALLING.size
_PUSH_LINK, _POP_LINK, _CALL_X16 = 0xA9BF7BF0, 0xA8C17BF0, 0xD63F0200
_PAGE_TO_X16, _LOAD_X16 = 0x90000010, 0xF9400210
_NO_SLED = "on AArch64 only functions with XRay sleds can be probed"


def calling(at: int, probe: int, hook: int) -> bytes:
    """All three are offsets from the start of the stubs, which is on a page's boundary."""
    pages = -((at + 4) >> 12)
    page = _PAGE_TO_X16 | (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5
    load = _LOAD_X16 | hook // 8 << 10
    return _CALLING.pack(_PUSH_LINK, page, load, _CALL_X16, probe - at - 16, _POP_LINK)


def returning(site: int, at: int) -> Stub:
    return Stub(struct.pack("<I", BRANCH | (site - at) // 4 % 2**26), [at])


def place(
    image: Image, entries: Sequence[Entry], sleds: Records, wanted: Wanted
) -> list[Placement]:
    places: Mapping[int, int] = dict(sleds[["function", "address"]].tolist())
    return [
        Placement(
            site,
            original=struct.pack("<I", SKIP),
            moved=partial(returning, site + SLED_BYTES) if wanted.counts else None,
        )
        if (site := places.get(entry.address))
        else Placement(reason=_NO_SLED)
        for entry in entries
    ]
