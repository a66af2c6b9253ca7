"""Counting an x86-64 module's calls into others. Each import is a function with a probe: its PLT
entry, or else a trampoline that its calls are redirected to. Those that leave frames without a
return are watched in that way even if they are not counted."""

import itertools
from collections import defaultdict

import numpy as np
from iced_x86 import FlowControl

from deepprof.binary import library_calls
from deepprof.binary.finding import x86_plt
from deepprof.binary.finding.x86_gcc import past_endbr
from deepprof.binary.names import demangle
from deepprof.binary.sites import Leaving, SiteKind
from deepprof.binary.stock.assembly import Entry, Way
from deepprof.binary.stock.design import Scope
from deepprof.binary.stock.x86.flow import loads_of, slot_of
from deepprof.binary.stock.x86.placer import BY_SLOT_BYTES, Placer
from deepprof.binary.stock.x86.trampolines import Assembler
from deepprof.binary.stock.x86.windows import Window

_SPACING = 8


def _slots_used(placer: Placer) -> dict[int, list[int]]:
    """By the indices that may call an import, or jump to one, with no PLT. A function that calls
    one many times may keep its address in a register."""
    flow, parts = placer.flow, placer.parts
    loads = loads_of(placer.image, np.array(list(placer.subject.slots), np.int64))
    held = defaultdict[tuple[int, int], list[int]](list)
    for at, part in zip(loads.tolist(), parts.holding(loads).tolist(), strict=True):
        load = placer.opening(at, 2**62)[0]
        held[part, load.op0_register].append(load.ip_rel_memory_address)
    indirect = np.isin(flow.kinds, (FlowControl.INDIRECT_CALL, FlowControl.INDIRECT_BRANCH))
    used = {}
    for index in np.flatnonzero(indirect & (parts.is_function | parts.is_cold)[placer.holders]):
        one = flow.instructions[index]
        slot = slot_of(placer.subject, one)
        if slots := [slot] if slot else held.get((placer.holders[index], one.op0_register)):
            used[int(index)] = sorted(set(slots))
    return used


class Imports:
    def __init__(self, placer: Placer, scope: Scope) -> None:
        self._placer, subject, image = placer, placer.subject, placer.image
        plt = x86_plt.entries(subject)
        self._plt = [one for one in plt if scope.counts(one.name)]
        bare = set(subject.slots.values()) - {one.name for one in plt}
        self._used = (
            _slots_used(placer)
            if scope.library_calls or bare & library_calls.WATCHED.keys()
            else {}
        )
        by_slot = {one.jump + BY_SLOT_BYTES + one.displacement: one.address for one in self._plt}
        others = sorted({*itertools.chain(*self._used.values())} - by_slot.keys())
        watched = {slot for slot in others if subject.slots[slot] in library_calls.WATCHED}
        others = [slot for slot in others if slot in watched or scope.counts(subject.slots[slot])]
        # Each of those needs an address too. No function lies among the file's headers.
        spare = range(image.pieces[0].address + _SPACING, int(image.starts[0]), _SPACING)
        self._without_plt = dict(zip(others, spare, strict=False))
        self._standing = by_slot | self._without_plt
        counted = {s: at for s, at in self._standing.items() if scope.counts(subject.slots[s])}
        self.names = {address: subject.slots[slot] for slot, address in counted.items()}
        self.counted = counted | {one.address: one.address for one in self._plt}
        """What stands for each, by its slot and by its PLT entry."""

    def redirect(self) -> set[str]:
        """Gives those that some call will reach unseen."""
        placer, missed = self._placer, set[str]()
        for index, slots in self._used.items():
            one = placer.flow.instructions[index]
            held = tuple((slot, self._standing[slot]) for slot in slots if slot in self._standing)
            if not held:
                continue
            if one.op0_register:
                way = placer.ways.get(one.ip, Way(SiteKind.DETOUR, 0))._replace(held=held)
            else:
                way = placer.ways.get(one.ip, Way(SiteKind.DETOUR, 0))
                way = way._replace(target=held[0][1], is_redirected=True)
            if not placer.add_way(index, way):
                missed.update(demangle(self.names[at]).short for _, at in held if at in self.names)
        return missed

    def assemble(self, assembler: Assembler) -> None:
        starts = np.array([one.address for one in self._plt], np.int64)
        firsts = past_endbr(self._placer.subject, starts).tolist()
        for one, first in zip(self._plt, firsts, strict=True):
            jump = self._placer.opening(first, one.jump + BY_SLOT_BYTES)[0]
            entry = Entry(one.address, first, len(jump), Leaving.LIBRARY)
            assembler.add(Window([jump], first), entry, library_calls.WATCHED.get(one.name))
        for slot, address in self._without_plt.items():
            watched = library_calls.WATCHED.get(self._placer.subject.slots[slot])
            assembler.add_import(address, slot, address in self.names, watched)
