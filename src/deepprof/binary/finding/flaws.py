"""Functions whose XRay sleds would mislead: the entry's is in a loop, or the returns have none."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from deepprof.binary.elf import Records
from deepprof.binary.families import Family
from deepprof.binary.finding.subject import Found, Subject
from deepprof.binary.image import among
from deepprof.binary.sites import EXITS, Form, SiteKind, make_sites

_LINE = 64


class Loop(NamedTuple):
    """A branch back to its function's entry sled."""

    function: int
    address: int
    compiled: bytes
    past_sled: bytes


def _site(loop: Loop) -> tuple[int, int]:
    """Its address, and its dp_sled's extent: 0 if no one store of two bytes can make the change."""
    differing = [at for at, byte in enumerate(loop.compiled) if byte != loop.past_sled[at]]
    first = min(differing[0], len(loop.compiled) - 2)
    address, both = loop.address + first, loop.compiled[first:][:2] + loop.past_sled[first:][:2]
    is_torn = differing[-1] > first + 1 or (len(differing) > 1 and address % _LINE == _LINE - 1)
    return address, 0 if is_torn else int.from_bytes(both, "little")


def mended(
    subject: Subject,
    sleds: Records,
    sites: Records,
    loops: Iterable[Loop],
    returns: Callable[[int, int], bool],
) -> Found:
    """With a site for each loop. What that cannot help is left to probes. `returns` says whether
    the code between two addresses has a return."""
    rows = [(loop.function, *_site(loop)) for loop in loops]
    functions, addresses, extents = np.array(rows, np.int64).reshape(-1, 3).T
    looping = make_sites(
        addresses, function=functions, extent=extents, kind=SiteKind.DETOUR, form=Form.LOOP
    )
    leaving = sites["function"][np.isin(sites["kind"], EXITS)]
    endless = sites["function"][~among(sites["function"], leaving)]
    starts, ends = subject.holders(endless)
    spans = zip(endless.tolist(), starts.tolist(), ends.tolist(), strict=True)
    returning = (at for at, start, end in spans if start and returns(at, end))
    # In a file with no exit sled at all, the others may well leave by jumps.
    unfit = endless.tolist() if not len(leaving) and any(returning) else list(returning)
    sleds = sleds.copy()
    sleds["family"][np.isin(sleds["function"], unfit)] = Family.XRAY_ENTRY
    sleds["family"][np.isin(sleds["function"], functions[extents == 0])] = Family.ENTRY_ONLY
    return Found(sleds, np.concatenate([sites, looping[extents != 0]]))
