"""XRay's sleds on AArch64. Those whose bytes are wrong get no site, and nor do events."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from deepprof.binary import library_calls
from deepprof.binary.elf import Records
from deepprof.binary.finding import aarch64_plt
from deepprof.binary.finding.flaws import Loop, mended
from deepprof.binary.finding.subject import NOTHING, Found, Subject, words_in
from deepprof.binary.sites import SiteKind, make_sites
from deepprof.binary.sleds import ENTRIES, SledKind, read_sleds

SLED_BYTES = 32
SKIP = aarch64_plt.BRANCH | SLED_BYTES // 4
_RETURN, _RETURN_MASK = 0xD65F0000, 0xFFFFF000  # also the forms that authenticate
_BRANCHES_MASK = 0x1C000000


def _returns(subject: Subject, start: int, end: int) -> bool:
    code = subject.image.code_at(start, end - start)
    return bool((np.frombuffer(code, "<u4", len(code) // 4) & _RETURN_MASK == _RETURN).any())


def _loops(subject: Subject, sites: Records) -> Iterator[Loop]:
    """A call of itself by a jump has a sled before it, and is none."""
    is_entry = sites["kind"] == SiteKind.ENTRY
    entries = dict(sites[["function", "address"]][is_entry].tolist())
    for start, data, _ in subject.image.code:
        code = np.frombuffer(data, "<u4", len(data) // 4)
        branches = np.flatnonzero(code & _BRANCHES_MASK == aarch64_plt.BRANCH)
        at, words = start + 4 * branches, code[branches].astype(np.int64)
        targets = aarch64_plt.jump_targets(at, words)
        functions = subject.holders(at)[0]
        back = (targets >= functions) & (targets < functions + SLED_BYTES)
        back &= ~np.isin(at - SLED_BYTES, sites["address"][~is_entry])
        rows = np.stack([at, words, targets, functions], axis=1)[back]
        for address, word, target, function in rows.tolist():
            if target <= entries.get(function, -1) < address:
                further = (entries[function] + SLED_BYTES - target) // 4
                past = word + (further if word >> 26 == aarch64_plt.BRANCH >> 26 else further << 5)
                yield Loop(function, address, *(one.to_bytes(4, "little") for one in (word, past)))


def find(subject: Subject) -> Found:
    sleds = read_sleds(subject.elf)
    if not len(sleds):
        return NOTHING
    addresses = sleds["address"]
    code = subject.image.code_rows(addresses, SLED_BYTES + 4)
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
    sites = sites[entry | leaves]
    return mended(subject, sleds, sites, _loops(subject, sites), partial(_returns, subject))
