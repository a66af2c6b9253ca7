"""Finding a file's sleds, and the sites to patch: one finder for each family and architecture."""

from collections.abc import Callable

import numpy as np

from deepprof.binary.elf import Records
from deepprof.binary.finding import (
    aarch64_plt,
    aarch64_xray,
    x86_gcc,
    x86_named,
    x86_patchable,
    x86_plt,
    x86_xray,
)
from deepprof.binary.finding.subject import NOTHING, Finder, Found, Subject
from deepprof.binary.sites import SITE
from deepprof.binary.sleds import read_sleds

# A function that has sleds of two families keeps the first.
_FINDERS: dict[str, tuple[Finder, ...]] = {
    "x86_64": (x86_xray.find, x86_gcc.find, x86_patchable.find, x86_named.find),
    "aarch64": (aarch64_xray.find,),
}
_WATCHED: dict[str, Callable[[Subject], Records]] = {
    "x86_64": x86_plt.watched,
    "aarch64": aarch64_plt.watched,
}


def _joined(known: Found, more: Found) -> Found:
    sleds, sites = (rows[~np.isin(rows["function"], known.sleds["function"])] for rows in more)
    sleds["xray_id"] += known.sleds["xray_id"].max(initial=0)
    return Found(np.concatenate([known.sleds, sleds]), np.concatenate([known.sites, sites]))


def find_sleds(subject: Subject) -> Found:
    """Both sorted by address. The entries' extents are left to the caller."""
    machine = subject.elf.machine
    if machine not in _FINDERS:
        return Found(read_sleds(subject.elf), np.zeros(0, SITE))
    found = NOTHING
    for finder in _FINDERS[machine]:
        if len((more := finder(subject)).sleds):
            found = _joined(found, more) if len(found.sleds) else more
    sleds, sites = found
    if len(sites):
        sites = np.concatenate([_WATCHED[machine](subject), sites])
    return Found(*(rows[np.argsort(rows["address"], kind="stable")] for rows in (sleds, sites)))
