"""XRay's sleds on AArch64. Those whose bytes are wrong get no site, and nor do events."""

import numpy as np

from deepprof.binary import library_calls
from deepprof.binary.finding import aarch64_plt
from deepprof.binary.finding.subject import NOTHING, Found, Subject, words_in
from deepprof.binary.sites import SiteKind, make_sites
from deepprof.binary.sleds import ENTRIES, SledKind, read_sleds

SLED_BYTES = 32
SKIP = aarch64_plt.BRANCH | SLED_BYTES // 4
_RETURN, _RETURN_MASK = 0xD65F0000, 0xFFFFF000  # also the forms that authenticate


def find(subject: Subject) -> Found:
    sleds = read_sleds(subject.elf)
    if not len(sleds):
        return NOTHING
    addresses = sleds["address"]
    code = subject.elf.code_at(addresses, SLED_BYTES + 4)
    apart = np.diff(addresses, append=np.iinfo(np.int64).max) >= SLED_BYTES
    whole = (words_in(code, 0) == SKIP) & (addresses % 4 == 0) & apart
    entry = whole & np.isin(sleds["kind"], ENTRIES)
    sledded = sleds["function"][entry]
    leaves = np.isin(sleds["kind"], (SledKind.EXIT, SledKind.TAIL))
    leaves &= whole & np.isin(sleds["function"], sledded)

    # Before clang 20 the map calls a tail call an exit, so the next instruction decides.
    following = words_in(code, SLED_BYTES) % 2**32
    target = aarch64_plt.branch_targets(addresses + SLED_BYTES, following) * leaves
    callable_ = library_calls.callable_among(aarch64_plt.entries(subject), set(target.tolist()))
    sites = make_sites(addresses, function=sleds["function"], length=SLED_BYTES)
    sites["kind"] = np.select(
        [
            entry,
            following & _RETURN_MASK == _RETURN,
            np.isin(target, sledded),
            np.isin(target, callable_),
        ],
        [SiteKind.ENTRY, SiteKind.EXIT, SiteKind.TAIL_SLEDDED, SiteKind.TAIL_LIBRARY],
        SiteKind.TAIL,
    )
    sites["target"] = target * (sites["kind"] == SiteKind.TAIL_SLEDDED)
    return Found(sleds, sites[entry | leaves])
