"""Which x86-64 instructions get probes: each function's entry, and each jump that leaves it.

Nothing else tells a tail call from a return and a new call, since the stack looks the same.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
from iced_x86 import Code, FlowControl, Instruction, Register
from numpy.typing import NDArray

from deepprof.binary import library_calls
from deepprof.binary.finding import x86_plt
from deepprof.binary.finding.subject import Subject
from deepprof.binary.finding.x86_gcc import past_endbr
from deepprof.binary.graph import held_pointers
from deepprof.binary.image import Addresses
from deepprof.binary.sites import Leaving, SiteKind
from deepprof.binary.stock.assembly import Entry, Way, tail_closure
from deepprof.binary.stock.design import Design, Scope
from deepprof.binary.stock.parts import Frameless, Parts, in_plt
from deepprof.binary.stock.x86_flow import (
    ENDS,
    JUMPS,
    Room,
    decoded,
    loads_of,
    sweep,
    taken_addresses,
)
from deepprof.binary.stock.x86_trampolines import Assembler
from deepprof.binary.stock.x86_windows import (
    Chooser,
    Window,
    is_movable,
    stack_taken,
    takes_flags,
)

_OPENING_INSTRUCTIONS, _OPENING_BYTES = 8, 48
_ADDS_TABLE = re.compile(rb"[\x48-\x4f]\x01[\xc0-\xff]")
_BY_SLOT_BYTES, _IMPORT_SPACING = 6, 8
_NO_ROOM = "there is no room for a jump at its start"


class _Placer:
    """An `index` is that of one of the flow's instructions."""

    def __init__(
        self, subject: Subject, parts: Parts, scope: Scope, sledded: Addresses, frameless: Frameless
    ) -> None:
        self._subject, self._image, self._frameless = subject, subject.image, frameless
        self._flow = flow = sweep(self._image, parts)
        self._is_jump = np.isin(flow.kinds, JUMPS)
        self.parts, owners = parts.with_cold_parts(
            flow.addresses[self._is_jump], flow.targets[self._is_jump]
        )
        self._holders = parts.holding(flow.addresses)
        self._owners = owners[self._holders]
        self._functions = parts.starts[self._owners]
        self._firsts = past_endbr(subject, parts.starts)
        self._room = Room(subject, parts, flow, sledded)
        self._chooser, self._sledded = Chooser(self._room, scope.wide), sledded
        self.entries: dict[int, tuple[Window, Entry]] = {}
        self.refusals: dict[int, str] = {}
        self.ways: dict[int, Way] = {}
        self.windows: list[Window] = []
        """Those of the ways that are in no entry's."""
        self.calls: list[Instruction] = []
        """Those that are redirected where they are."""
        self.missed: set[str] = set()
        self._redirected: set[int] = set()
        self._placed: set[int] = set()

    def _note(self, window: Window) -> None:
        self._placed.update(one.ip for one in window.instructions if one.flow_control)

    def _opening(self, first: int, end: int) -> list[Instruction]:
        instructions = decoded(self._image, first, min(end, first + _OPENING_BYTES))
        return list(itertools.islice(instructions, _OPENING_INSTRUCTIONS))

    def place_entries(self, excepted: Mapping[int, str]) -> None:
        parts = self.parts
        chosen = parts.is_function & ~np.isin(parts.starts, self._sledded)
        rows = np.stack([parts.starts, self._firsts, parts.ends], axis=1)[chosen]
        for start, first, end in rows.tolist():
            run = self._opening(first, end)
            if start in excepted:
                self.refusals[start] = excepted[start]
            elif takes_flags(run):
                self.refusals[start] = "it takes the processor's flags from its caller"
            elif run and (
                window := self._chooser.narrow(run) or self._chooser.wide(run, is_entry=True)
            ):
                self.entries[start] = window, Entry(start, first, end - first)
                self._note(window)
            else:
                self.refusals[start] = _NO_ROOM

    def _leading_to(self, index: int) -> list[Instruction]:
        """It, and a few before it."""
        start, end = self.parts.starts[self._holders[index]], self._flow.ends[index]
        start = max(start, self._flow.addresses[index - 2] if index > 1 else 0)
        return list(decoded(self._image, int(start), int(end)))[-_OPENING_INSTRUCTIONS:]

    def _place(self, index: int, way: Way) -> bool:
        one = self._flow.instructions[index]
        is_call = one.flow_control in (FlowControl.CALL, FlowControl.INDIRECT_CALL)
        if one.ip in self._placed:
            pass
        elif not self._flow.is_readable[self._holders[index]]:
            return False
        elif is_call and way.target and len(one) <= _BY_SLOT_BYTES:
            self.calls.append(one)
            self._room.use(one.ip, one.next_ip)
        elif window := self._chooser.narrow([one]) or self._chooser.up_to(self._leading_to(index)):
            self.windows.append(window)
            self._note(window)
        else:
            return False
        self.ways[one.ip] = way
        return True

    def _refuse(self, function: int, reason: str) -> None:
        """What has been placed for it stays, and does no more than the instructions did."""
        window, _ = self.entries.pop(function)
        self.refusals[function] = reason
        self._placed -= {one.ip for one in window.instructions}
        self._redirected.discard(function)

    def _of_probed(self, chosen: NDArray[np.bool_]) -> list[tuple[int, int]]:
        """The indices of these, with their functions, if those have probes."""
        chosen = chosen & np.isin(self._functions, list(self.entries))
        indices, functions = np.flatnonzero(chosen), self._functions[chosen]
        return list(zip(indices.tolist(), functions.tolist(), strict=True))

    def place_loops(self) -> None:
        """A jump back to the entry must not count. With a frame to make again, it is a call."""
        back = self._is_jump & (self._flow.targets == self._firsts[self._owners])
        for index, function in self._of_probed(back):
            if function in self.entries:
                window, entry = self.entries[function]
                is_call = entry.address == function and stack_taken(window.instructions[:1])
                if not is_call and not self._place(index, Way(SiteKind.DETOUR, function)):
                    self._refuse(function, "it loops back to its first instruction")

    def _copy_of(self, first: int, end: int) -> Window | None:
        """All of a tiny function, so that its tail call is in the trampoline too."""
        run = self._opening(first, end)
        is_whole = run and run[-1].next_ip == end and self._room.is_whole(run)
        if (
            not is_whole
            or any(one.flow_control for one in run[:-1])
            or run[-1].flow_control not in ENDS
        ):
            run = run[:1]
        return Window(run, 0) if run and all(map(is_movable, run)) else None

    def redirect_callers(self) -> None:
        """Of the functions that have no room, if all of their callers are known."""
        cramped = np.array([at for at, why in self.refusals.items() if why == _NO_ROOM], np.int64)
        if len(cramped):
            taken = np.concatenate([taken_addresses(self._image), *held_pointers(self._subject)])
            cramped = cramped[~np.isin(cramped, taken)]
        for part in self.parts.holding(cramped).tolist():
            start, first, end = (
                int(column[part]) for column in (self.parts.starts, self._firsts, self.parts.ends)
            )
            if window := self._copy_of(first, end):
                self.entries[start] = window, Entry(start, first, end - first)
                self._redirected.add(start)
                self._note(window)
                del self.refusals[start]
        flow = self._flow
        is_loop = self._is_jump & (flow.targets == self._functions)
        for index in np.flatnonzero(
            np.isin(flow.targets, list(self._redirected)) & ~is_loop
        ).tolist():
            target, caller = int(flow.targets[index]), int(self._functions[index])
            way = Way(SiteKind.DETOUR, 0, target, True)
            if self._is_jump[index] and caller in self.entries:
                way = Way(SiteKind.TAIL_SLEDDED, caller, target, True)
            if target in self._redirected and not self._place(index, way):
                self._refuse(target, _NO_ROOM)

    def drop_needless(self) -> None:
        """The ways of functions that have been refused since."""
        self.ways = {
            at: way
            for at, way in self.ways.items()
            if (way.target or way.function) not in self.refusals
        }
        for at, way in self.ways.items():
            if way.function in self.refusals:
                self.ways[at] = way._replace(kind=SiteKind.DETOUR, function=0)
        for window in self.windows:
            if window.instructions[-1].ip not in self.ways:
                self._placed -= {one.ip for one in window.instructions}
        self.windows = [one for one in self.windows if one.instructions[-1].ip in self.ways]
        self.calls = [call for call in self.calls if call.ip in self.ways]

    def _is_switch(self, one: Instruction) -> bool:
        return bool(
            (one.memory_index and not one.memory_base)
            or (one.op0_register and _ADDS_TABLE.fullmatch(self._image.code_at(one.ip - 3, 3)))
        )

    def _uses_red_zone(self, index: int) -> bool:
        """A hook's call would overwrite what it keeps under the stack pointer."""
        part = self._owners[index]
        return any(
            one.memory_base == Register.RSP and one.memory_displacement >= 2**63
            for one in decoded(
                self._image, int(self.parts.starts[part]), int(self.parts.ends[part])
            )
        )

    def _note_unseen(self, function: int) -> None:
        window, entry = self.entries[function]
        self.entries[function] = window, entry._replace(leaving=Leaving.JUMP)

    def _place_tail(self, index: int, way: Way) -> None:
        is_unsafe = way.kind == SiteKind.TAIL_BRANCH and self._uses_red_zone(index)
        if is_unsafe or not self._place(index, way):
            self._note_unseen(way.function)

    def place_tails(self, counted: Mapping[int, int]) -> None:
        """`counted` gives the import behind a PLT entry or a slot of the GOT, if it is in trees."""
        flow, parts = self._flow, self.parts
        to_plt = in_plt(self._subject, flow.targets)
        leaves = np.isin(flow.targets, parts.starts[parts.is_function]) | to_plt
        in_trees = {*self.entries, *self._sledded.tolist(), *counted}
        for index, function in self._of_probed(self._is_jump & leaves):
            one = flow.instructions[index]
            if (target := one.near_branch_target) in in_trees:
                way = Way(SiteKind.TAIL_SLEDDED, function, target)
            else:
                way = Way(SiteKind.TAIL if to_plt[index] else SiteKind.TAIL_BRANCH, function)
            if one.ip not in self.ways and target not in self._redirected:
                self._place_tail(index, way)
        for index, function in self._of_probed(flow.kinds == FlowControl.INDIRECT_BRANCH):
            one = flow.instructions[index]
            slot = one.ip_rel_memory_address if one.is_ip_rel_memory_operand else 0
            if slot in counted:
                self._place_tail(index, Way(SiteKind.TAIL_SLEDDED, function, counted[slot], True))
            elif slot in self._subject.slots:
                self._place_tail(index, Way(SiteKind.TAIL, function))
            elif self._is_switch(one) or (frameless := self._frameless(one.ip)) is False:
                continue
            elif frameless or one.ip == self.entries[function][1].address:
                self._place_tail(index, Way(SiteKind.TAIL_BRANCH, function))
            else:
                self._note_unseen(function)

    def place_returns(self, root: int) -> None:
        """With all of those seen, the root's return address can be left alone."""
        functions = tail_closure(root, self.ways.values())
        if not all(
            f in self.entries and self.entries[f][1].leaving < Leaving.JUMP for f in functions
        ):
            return
        own = np.isin(self._functions, list(functions))
        if not self._flow.is_readable[self._holders[own]].all() or self._leaves_oddly(own):
            return
        for index, function in self._of_probed(own & (self._flow.kinds == FlowControl.RETURN)):
            one = self._flow.instructions[index]
            is_placed = one.ip in self.ways
            if not is_placed and not (
                one.code == Code.RETNQ and self._place(index, Way(SiteKind.EXIT, function))
            ):
                return
        window, entry = self.entries[root]
        self.entries[root] = window, entry._replace(leaving=Leaving.SEEN_RETURN)
        # A tail call would divert the return address, by which these find their caller.
        plt = {one.address: one.name for one in x86_plt.entries(self._subject)}
        for index in np.flatnonzero(own & np.isin(self._flow.kinds, (*JUMPS, *ENDS))).tolist():
            one = self._flow.instructions[index]
            name = plt.get(one.near_branch_target) or self._subject.slots.get(
                one.ip_rel_memory_address
            )
            if name in library_calls.ASKS_FOR_CALLER:
                self.ways.pop(one.ip, None)

    def _leaves_oddly(self, own: NDArray[np.bool_]) -> bool:
        """By a jump into another function's body, or by running on into the next."""
        flow, parts = self._flow, self.parts
        held = np.unique(self._holders[own])
        strays = own & self._is_jump & ~np.isin(parts.holding(flow.targets), held)
        return not (
            all(at in self.ways for at in flow.addresses[strays].tolist())
            and np.isin(parts.ends[held], flow.ends[own]).all()
        )

    def _slot_of(self, one: Instruction) -> int:
        slot = one.ip_rel_memory_address if one.is_ip_rel_memory_operand else 0
        return slot if slot in self._subject.slots else 0

    @cached_property
    def slots_used(self) -> dict[int, list[int]]:
        """By the indices that may call an import, or jump to one, with no PLT. A function that calls
        one many times may keep its address in a register."""
        flow, image = self._flow, self._image
        loads = loads_of(image, np.array(list(self._subject.slots), np.int64))
        held = defaultdict[tuple[int, int], list[int]](list)
        for at, part in zip(loads.tolist(), self.parts.holding(loads).tolist(), strict=True):
            load = next(iter(decoded(image, at, at + _OPENING_BYTES)))
            held[part, load.op0_register].append(load.ip_rel_memory_address)
        indirect = np.isin(flow.kinds, (FlowControl.INDIRECT_CALL, FlowControl.INDIRECT_BRANCH))
        indirect &= (self.parts.is_function | self.parts.is_cold)[self._holders]
        used = {}
        for index, part in zip(
            np.flatnonzero(indirect).tolist(), self._holders[indirect].tolist(), strict=True
        ):
            one = flow.instructions[index]
            slot = self._slot_of(one)
            if slots := [slot] if slot else held.get((part, one.op0_register)):
                used[index] = sorted(set(slots))
        return used

    def redirect_imports(self, counted: Mapping[int, int]) -> None:
        for index, slots in self.slots_used.items():
            one, slots = self._flow.instructions[index], [s for s in slots if s in counted]
            if not slots or (one.ip in self.ways and self._slot_of(one)):
                continue
            if self._slot_of(one):
                way = Way(SiteKind.DETOUR, 0, counted[slots[0]], True)
            else:
                way = self.ways.get(one.ip, Way(SiteKind.DETOUR, 0))
                way = way._replace(held=tuple((slot, counted[slot]) for slot in slots))
            if not self._place(index, way):
                self.missed.update(self._subject.slots[slot] for slot in slots)


def design(
    subject: Subject,
    parts: Parts,
    scope: Scope,
    sledded: Addresses,
    frameless: Frameless,
    excepted: Mapping[int, str],
) -> Design:
    placer, image = _Placer(subject, parts, scope, sledded, frameless), subject.image
    plt = [one for one in x86_plt.entries(subject) if scope.counts(one.name)]
    counted = {one.jump + _BY_SLOT_BYTES + one.displacement: one.address for one in plt}
    # Each of the others needs an address. No function lies among the file's headers.
    slots = (
        sorted({*itertools.chain(*placer.slots_used.values())} - counted.keys())
        if scope.library_calls
        else []
    )
    spare = range(image.pieces[0].address + _IMPORT_SPACING, int(image.starts[0]), _IMPORT_SPACING)
    direct = dict(zip([s for s in slots if scope.counts(subject.slots[s])], spare, strict=False))
    names = {address: subject.slots[slot] for slot, address in (counted | direct).items()}
    counted |= direct | {one.address: one.address for one in plt}

    if scope.functions:
        placer.place_entries(excepted)
        placer.place_loops()
        placer.redirect_callers()
        placer.drop_needless()
        placer.place_tails(counted)
        for root in sorted(scope.roots):
            placer.place_returns(root)
        placer.drop_needless()
    if scope.library_calls:
        placer.redirect_imports(counted)

    assembler = Assembler(image, placer.ways, int(parts.starts[parts.is_function][0]))
    firsts = past_endbr(subject, np.array([one.address for one in plt], np.int64)).tolist()
    for one, first in zip(plt, firsts, strict=True):
        jump = next(iter(decoded(image, first, one.jump + _BY_SLOT_BYTES)))
        entry = Entry(one.address, first, len(jump), Leaving.LIBRARY)
        assembler.add(Window([jump], first), entry, library_calls.WATCHED.get(one.name))
    for slot, address in direct.items():
        assembler.add_import(Entry(address, address, 1, Leaving.LIBRARY), slot)
    for window, entry in placer.entries.values():
        assembler.add(window, entry)
    for window in placer.windows:
        assembler.add(window)
    for call in placer.calls:
        assembler.redirect_call(call)
    made = assembler.design()
    return replace(
        made,
        refusals=placer.refusals,
        library_calls=names,
        missed=placer.missed,
        cold=placer.parts.cold_range,
    )
