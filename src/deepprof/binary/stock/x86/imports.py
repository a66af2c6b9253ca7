"""Counting an x86-64 module's calls into others. Each import is a function with a probe: its PLT
entry, or else a trampoline that its calls are redirected to."""

import itertools
from collections import defaultdict

import numpy as np
from iced_x86 import FlowControl

from deepprof.binary import library_calls
from deepprof.binary.finding import x86_plt
from deepprof.binary.finding.x86_gcc import past_endbr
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
        self._plt = [one for one in x86_plt.entries(subject) if scope.counts(one.name)]
        self._used = _slots_used(placer) if scope.library_calls else {}
        by_slot = {one.jump + BY_SLOT_BYTES + one.displacement: one.address for one in self._plt}
        others = sorted({*itertools.chain(*self._used.values())} - by_slot.keys())
        # Each of those needs an address too. No function lies among the file's headers.
        spare = range(image.pieces[0].address + _SPACING, int(image.starts[0]), _SPACING)
        others = [slot for slot in others if scope.counts(subject.slots[slot])]
        self._without_plt = dict(zip(others, spare, strict=False))
        by_slot |= self._without_plt
        self.names = {address: subject.slots[slot] for slot, address in by_slot.items()}
        self.counted = by_slot | {one.address: one.address for one in self._plt}
        """What stands for each, by its slot and by its PLT entry."""

    def redirect(self) -> set[str]:
        """Gives those that some call will reach unseen."""
        placer, missed = self._placer, set[str]()
        for index, slots in self._used.items():
            one = placer.flow.instructions[index]
            held = tuple((slot, self.counted[slot]) for slot in slots if slot in self.counted)
            if not held or (one.ip in placer.ways and not one.op0_register):
                continue
            if one.op0_register:
                way = placer.ways.get(one.ip, Way(SiteKind.DETOUR, 0))._replace(held=held)
            else:
                way = Way(SiteKind.DETOUR, 0, held[0][1], is_redirected=True)
            if not placer.add_way(index, way):
                missed.update(self.names[address] for _, address in held)
        return missed

    def assemble(self, assembler: Assembler) -> None:
        starts = np.array([one.address for one in self._plt], np.int64)
        firsts = past_endbr(self._placer.subject, starts).tolist()
        for one, first in zip(self._plt, firsts, strict=True):
            jump = self._placer.opening(first, one.jump + BY_SLOT_BYTES)[0]
            entry = Entry(one.address, first, len(jump), Leaving.LIBRARY)
            assembler.add(Window([jump], first), entry, library_calls.WATCHED.get(one.name))
        for slot, address in self._without_plt.items():
            assembler.add_import(Entry(address, address, 1, Leaving.LIBRARY), slot)
