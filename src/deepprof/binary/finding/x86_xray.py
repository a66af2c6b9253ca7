"""XRay's sleds on x86-64. Those whose bytes are wrong get no site."""

from functools import partial

import numpy as np

from deepprof.binary.finding import x86_loops, x86_plt
from deepprof.binary.finding.flaws import mended
from deepprof.binary.finding.subject import NOTHING, Found, Subject
from deepprof.binary.finding.x86_events import event_sites
from deepprof.binary.finding.x86_unmapped import sleds_in_code
from deepprof.binary.image import among
from deepprof.binary.sites import SiteKind, make_sites
from deepprof.binary.sleds import ENTRIES, SledKind, read_sleds

SLED_BYTES = 11


def find(subject: Subject) -> Found:
    sleds = read_sleds(subject.elf)
    if not len(sleds) and not len(sleds := sleds_in_code(subject)):
        return NOTHING
    code = subject.image.code_rows(sleds["address"], SLED_BYTES + 5)
    skips = (code[:, 0] == 0xEB) & (code[:, 1] == 0x09) & (sleds["address"] % 2 == 0)
    apart = np.diff(sleds["address"], append=np.iinfo(np.int64).max) >= SLED_BYTES
    entry = np.isin(sleds["kind"], ENTRIES) & skips & apart
    sledded = sleds["function"][entry]
    usable = among(sleds["function"], sledded) & apart
    leave = usable & (sleds["kind"] == SledKind.EXIT) & (code[:, 0] == 0xC3)
    tail = usable & (sleds["kind"] == SledKind.TAIL) & skips

    sites = make_sites(sleds["address"], function=sleds["function"], length=SLED_BYTES)
    sites["kind"][entry], sites["kind"][leave] = SiteKind.ENTRY, SiteKind.EXIT
    sites["kind"][tail], sites["target"][tail] = x86_plt.tails(
        subject, sleds["address"][tail] + SLED_BYTES, code[tail, SLED_BYTES:], sledded
    )
    events = event_sites(subject, sleds[usable])
    sites = sites[entry | leave | tail]
    loops, returns = x86_loops.loops(subject, sites), partial(x86_loops.returns, subject)
    return mended(subject, sleds, np.concatenate([sites, events]), loops, returns)
