"""Which of a module's code can lead to which: what has to be patched before a function goes on."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from deepprof.binary.elf import SHT_DYNSYM, Records
from deepprof.binary.finding.subject import Subject
from deepprof.binary.graph import aarch64, x86
from deepprof.binary.image import Addresses, distinct
from deepprof.binary.probes.x86_arrivals import switch_targets
from deepprof.binary.sites import Leaving

_SCANNERS = {"x86_64": x86.references, "aarch64": aarch64.references}
# Libraries' ways to another stack, where calls go on that began before the root did.
_SWITCHES_STACKS = re.compile(
    r"(swap|set|make)context|\w+_fcontext|\w*(swap|switch)_?(context|stack)\w*"
    r"|(a?co|coro|mco)_(switch|resume|transfer|yield)\w*|acosw"
)
_PADDING = 16
_WORDS_AT_ONCE = 1 << 22


class CallGraph(NamedTuple):
    """Its parts are the functions, with sleds or without, and their cold parts, by number."""

    starts: Addresses
    callers: Addresses
    callees: Addresses
    at_start: Addresses
    """For each of those pairs: 1 if it leads to the callee's start, or 0 if further in."""
    taken: Addresses
    """The parts that can be reached through a pointer, or from another module."""
    switching: Addresses
    """Those that may move to another stack."""
    imports_switch: bool


def _fixed_pointers(subject: Subject) -> Iterator[Addresses]:
    """In a file that is not relocated, any four bytes may be one."""
    starts = subject.image.starts
    low, size = np.uint32(starts[0] % 2**32), int(starts[-1] - starts[0])
    for _, data, _ in subject.image.pieces:
        words = np.ndarray(max(len(data) - 3, 0), "<u4", data, strides=(1,))
        for first in range(0, len(words), _WORDS_AT_ONCE):
            offsets = words[first : first + _WORDS_AT_ONCE] - low
            yield offsets[offsets <= size] + starts[0]


def held_pointers(subject: Subject) -> Iterator[Addresses]:
    """Whatever the file's data, its exports or its constants may point to."""
    elf = subject.elf
    exported, _ = elf.symbols(SHT_DYNSYM)
    yield exported["address"].astype(np.int64)
    yield (pointers := subject.image.pointers())
    # A relative vtable holds offsets from its own address, which a constant object points to.
    yield from switch_targets(subject.image, pointers[subject.image.words_at(pointers) != 0])
    if not elf.is_relocatable:
        yield from _fixed_pointers(subject)


def call_graph(subject: Subject, sites: Records) -> CallGraph | None:
    """None if the file does not say where its functions begin."""
    own = (sites["function"] != 0) & (sites["leaving"] != Leaving.LIBRARY)
    image, functions = subject.image, distinct(sites["function"][own])
    if not len(image.starts) or not image.is_start(functions).all():
        return None
    table = subject.elf.section(".got.plt") or subject.elf.section(".got")
    found = _SCANNERS[subject.elf.machine](image, table.address % 2**62 if table else 0)
    # What follows a symbol's end may be a function that nothing tells of.
    ends = subject.symbols.addresses + subject.symbols.sizes
    ends = ends[
        np.append(image.starts, 2**62)[np.searchsorted(image.starts, ends)] - ends >= _PADDING
    ]
    starts = distinct(np.concatenate([[0], image.starts, ends]))

    def parts(addresses: Addresses) -> Addresses:
        return np.asarray(np.searchsorted(starts, addresses, "right") - 1)

    callers, callees = parts(found.branches), parts(found.targets.clip(0))
    pairs = (callers << 32 | callees) << 1 | (starts[callees] == found.targets)
    pairs = distinct(pairs[callers != callees])
    pointers = np.concatenate([found.taken, *held_pointers(subject)])
    pointers = pointers[(pointers >= starts[1]) & (pointers <= starts[-1])]
    return CallGraph(
        starts,
        pairs >> 33,
        pairs >> 1 & 0xFFFFFFFF,
        pairs & 1,
        parts(distinct(pointers[image.is_start(pointers)])),
        distinct(parts(found.switches)),
        any(map(_SWITCHES_STACKS.fullmatch, subject.slots.values())),
    )
