"""The nops of `-fpatchable-function-entry=N,M` on x86-64. M of the N lie before the function."""

import re

import numpy as np

from deepprof.binary.families import Family
from deepprof.binary.finding.subject import NOTHING, Found, Subject
from deepprof.binary.finding.x86_gcc import SHORT_BYTES, past_endbr
from deepprof.binary.image import PATCHABLE_SECTION, Addresses, distinct
from deepprof.binary.sites import Form, SiteKind, make_sites

_RELATIVE = 8
_NOP, _LONGEST_NOP = 0x90, 15
# gcc writes five nops, and clang one.
_NOPS = re.compile(rb"\x90{5}|[\x2e\x66]*\x0f\x1f(?:\x44..|\x80....|\x84.....)", re.DOTALL)


def _listed(subject: Subject) -> Addresses:
    """Not every linker fills in a word that the loader will relocate."""
    relocations, found = subject.image.relocations, []
    relocations = relocations[relocations["type"] == _RELATIVE]
    for section in subject.elf.sections:
        if section.name == PATCHABLE_SECTION:
            found.append(np.frombuffer(subject.elf.contents(section), "<i8", section.size // 8))
            inside = relocations["address"] - np.uint64(section.address) < section.size
            found.append(relocations["addend"][inside])
    listed = np.concatenate(found)
    return distinct(listed[listed > 0])


def find(subject: Subject) -> Found:
    if not subject.elf.section(PATCHABLE_SECTION):
        return NOTHING
    starts = subject.image.starts
    first = past_endbr(subject, starts)
    chosen = distinct(np.searchsorted(first, _listed(subject)))
    chosen = chosen[chosen < len(starts)]
    nops = [_NOPS.match(subject.image.code_at(at, _LONGEST_NOP)) for at in first[chosen].tolist()]
    lengths = np.array([match.end() if match else 0 for match in nops], np.int64)
    sites = make_sites(first[chosen], function=starts[chosen], form=Form.SHORT, length=lengths)
    sites["kind"] = SiteKind.ENTRY
    sites["form"][[bool(match and match[0][0] == _NOP) for match in nops]] = Form.NOPS
    return Found.of_sites(sites[lengths >= SHORT_BYTES], Family.ENTRY_ONLY)
