"""XRay's sleds on x86-64, found by their bytes.

gold's --gc-sections drops the map unless XRay's runtime, which refers to it, is in the same file.
"""

import re

import numpy as np

from deepprof.binary.elf import Records
from deepprof.binary.finding.subject import Subject
from deepprof.binary.finding.x86_gcc import past_endbr
from deepprof.binary.sleds import SLED, SledKind

_GOLD = ".note.gnu.gold-version"
# The nops of padding have no displacement. These have one of 512.
_SLED = re.compile(rb"(?:\xeb\x09|\xc3\x2e)\x66\x0f\x1f\x84\x00\x00\x02\x00\x00")
_RETURN = 0xC3


def sleds_in_code(subject: Subject) -> Records:
    """Sorted. Events are not among them, and an entry that logs its argument is a plain one."""
    if not subject.elf.section(_GOLD):
        return np.zeros(0, SLED)
    pieces = subject.image.code
    found = [at + match.start() for at, code, _ in pieces for match in _SLED.finditer(code)]
    sleds = np.zeros(len(found), SLED)
    sleds["address"] = found
    sleds["function"] = subject.holders(sleds["address"])[0]
    returns = subject.image.code_rows(sleds["address"], 1)[:, 0] == _RETURN
    first = sleds["address"] == past_endbr(subject, sleds["function"])
    sleds["kind"] = np.select([returns, first], [SledKind.EXIT, SledKind.ENTRY], SledKind.TAIL)
    sleds = sleds[np.isin(sleds["function"], sleds["function"][first & ~returns])]
    sleds["xray_id"] = np.unique(sleds["function"], return_inverse=True)[1] + 1
    return sleds
