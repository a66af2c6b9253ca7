"""Finding a file's sleds, and the sites to patch: one finder for each family and architecture."""

from collections.abc import Callable

import numpy as np

from deepprof.binary.elf import Records
from deepprof.binary.families import Family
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
from deepprof.binary.sites import HANDING_OVER, SITE, Form, SiteKind
from deepprof.binary.sleds import read_sleds
from deepprof.binary.stock.design import Design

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


def _sorted(sleds: Records, sites: Records) -> Found:
    return Found(*(rows[np.argsort(rows["address"], kind="stable")] for rows in (sleds, sites)))


def with_probes(subject: Subject, compiled: Found, design: Design) -> Found:
    """A probe takes the place of an entry sled that has no exits."""
    probes, jumps = design.sites.copy(), design.jumps
    if not len(probes) and not len(compiled.sites):
        watched = _WATCHED[subject.elf.machine](subject)
        return _sorted(compiled.sleds, watched[np.isin(watched["kind"], HANDING_OVER)])
    if not len(probes):
        return compiled
    places = np.stack([jumps["site"], np.where(jumps["pad"], jumps["pad"], jumps["site"])])
    places = np.where(places, places - probes["address"], 0)
    probes["lead"], probes["length"] = -places.min(axis=0).clip(max=0), places.max(axis=0).clip(0)
    entries = Found.of_sites(probes[probes["kind"] == SiteKind.ENTRY], Family.PROBE).sleds
    entries["xray_id"] += compiled.sleds["xray_id"].max(initial=0)
    sleds, sites = (rows[~np.isin(rows["function"], entries["function"])] for rows in compiled)
    sites = sites if len(compiled.sites) else _WATCHED[subject.elf.machine](subject)
    sites = sites[(sites["form"] != Form.IMPORT) | ~np.isin(sites["target"], entries["function"])]
    return _sorted(np.concatenate([sleds, entries]), np.concatenate([sites, probes]))


def find_sleds(subject: Subject) -> Found:
    """Both sorted by address. The entries' extents are left to the caller."""
    machine = subject.elf.machine
    if subject.elf.is_rewritten:
        return NOTHING
    if machine not in _FINDERS:
        return Found(read_sleds(subject.elf), np.zeros(0, SITE))
    found = NOTHING
    for finder in _FINDERS[machine]:
        if len((more := finder(subject)).sleds):
            found = _joined(found, more) if len(found.sleds) else more
    sleds, sites = found
    if len(sites):
        sites = np.concatenate([_WATCHED[machine](subject), sites])
    return _sorted(sleds, sites)
