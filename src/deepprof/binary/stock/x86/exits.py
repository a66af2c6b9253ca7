"""Probes on the jumps that leave x86-64 functions, and on a root's returns.

Nothing else tells a tail call from a return and a new call, since the stack looks the same.
"""

from collections.abc import Mapping

import numpy as np
from iced_x86 import Code, FlowControl
from numpy.typing import NDArray

from deepprof.binary import library_calls
from deepprof.binary.finding import x86_plt
from deepprof.binary.image import Addresses
from deepprof.binary.library_calls import ASKS_FOR_CALLER
from deepprof.binary.sites import Leaving, SiteKind
from deepprof.binary.stock.assembly import Way, tail_closure
from deepprof.binary.stock.design import Scope
from deepprof.binary.stock.parts import Frameless, in_plt
from deepprof.binary.stock.x86 import red_zone
from deepprof.binary.stock.x86.flow import slot_of
from deepprof.binary.stock.x86.placer import Placer


def _is_switch(placer: Placer, index: int) -> bool:
    """By a table of offsets, or else by one of addresses that begins with one of its own."""
    one, image = placer.flow.instructions[index], placer.image
    if one.op0_register:
        before = placer.leading_to(index)[:-1]
        loads = any(i.code == Code.MOVSXD_R64_RM32 and i.memory_index_scale == 4 for i in before)
        return loads and any(i.code == Code.ADD_RM64_R64 for i in before)
    if one.memory_base or not one.memory_index:
        return False
    case = image.words_at(np.array([one.memory_displacement % 2**32]))
    return bool(image.is_code(case)[0] and not image.is_start(case)[0])


def _has_labels(placer: Placer, index: int) -> bool:
    """Whether data may point into its function, as for a computed goto."""
    own, parts = placer.owners[index], placer.parts
    is_split = own != placer.holders[index]
    return is_split or placer.room.is_pointed_into(int(parts.starts[own]), int(parts.ends[own]))


def _set_leaving(placer: Placer, function: int, leaving: Leaving) -> None:
    window, entry = placer.entries[function]
    placer.entries[function] = window, entry._replace(leaving=leaving)


def _place_tail(placer: Placer, index: int, way: Way) -> None:
    is_unsafe = way.kind == SiteKind.TAIL_BRANCH and red_zone.is_used_by(
        placer, placer.owners[index]
    )
    if is_unsafe or not placer.add_way(index, way):
        _set_leaving(placer, way.function, Leaving.JUMP)


def _dead_ends(placer: Placer, scope: Scope) -> set[int]:
    """The PLT entries of functions that never call back, so that a jump to them changes no tree."""
    if "malloc" in scope.probed_elsewhere:
        return set()
    return {
        one.address
        for one in x86_plt.entries(placer.subject)
        if one.name not in scope.probed_elsewhere and library_calls.never_calls_back(one.name)
    }


def place_tails(
    placer: Placer, scope: Scope, counted: Mapping[int, int], frameless: Frameless
) -> None:
    """`counted` gives the import behind a PLT entry or a slot of the GOT, if it is in trees. A jump
    that may stay in its function, or go to odd code, is a TAIL_BRANCH, which keeps the flags."""
    flow, parts = placer.flow, placer.parts
    to_plt = in_plt(placer.subject, flow.targets)
    leaves = np.isin(flow.targets, parts.starts[parts.is_function]) | to_plt
    leaves &= ~np.isin(flow.targets, list(_dead_ends(placer, scope) - counted.keys()))
    in_trees = {*placer.entries, *placer.sledded.tolist(), *counted}
    for index, function in placer.of_probed(placer.is_jump & leaves):
        one = flow.instructions[index]
        if (target := one.near_branch_target) in in_trees:
            way = Way(SiteKind.TAIL_SLEDDED, function, target)
        else:
            way = Way(SiteKind.TAIL if to_plt[index] else SiteKind.TAIL_BRANCH, function)
        is_own_loop = target == function and not placer.entries[function][0].site
        if one.ip not in placer.ways and not is_own_loop:
            _place_tail(placer, index, way)
    for index, function in placer.of_probed(flow.kinds == FlowControl.INDIRECT_BRANCH):
        one = flow.instructions[index]
        if (slot := slot_of(placer.subject, one)) in counted:
            _place_tail(placer, index, Way(SiteKind.TAIL_SLEDDED, function, counted[slot], True))
        elif slot:
            _place_tail(placer, index, Way(SiteKind.TAIL, function))
        elif (has_no_frame := frameless(one.ip)) is False or _is_switch(placer, index):
            continue
        elif has_no_frame and not _has_labels(placer, index):
            _place_tail(placer, index, Way(SiteKind.TAIL, function))
        elif has_no_frame or one.ip == placer.entries[function][1].address:
            _place_tail(placer, index, Way(SiteKind.TAIL_BRANCH, function))
        else:
            _set_leaving(placer, function, Leaving.JUMP)


def _leaves_oddly(placer: Placer, own: NDArray[np.bool_]) -> bool:
    """By a jump into another function's body, or by running on into the next."""
    flow, parts = placer.flow, placer.parts
    held = np.unique(placer.holders[own])
    jumps = np.flatnonzero(own & placer.is_jump)
    strays = jumps[~np.isin(parts.holding(flow.targets[jumps]), held)]
    return not (
        all(at in placer.ways for at in flow.addresses[strays].tolist())
        and np.isin(parts.ends[held], flow.ends[own]).all()
        and flow.is_readable[held].all()
    )


def _jumps_to_askers(placer: Placer) -> Addresses:
    """The tail calls of library functions that look at their return address."""
    flow, subject = placer.flow, placer.subject
    entries = [one.address for one in x86_plt.entries(subject) if one.name in ASKS_FOR_CALLER]
    found = placer.is_jump & np.isin(flow.targets, entries)
    for index in np.flatnonzero(flow.kinds == FlowControl.INDIRECT_BRANCH).tolist():
        found[index] = (
            subject.slots.get(slot_of(subject, flow.instructions[index])) in ASKS_FOR_CALLER
        )
    return np.flatnonzero(found)


def jumping_to_askers(placer: Placer) -> set[int]:
    return set(placer.functions[_jumps_to_askers(placer)].tolist())


def place_returns(placer: Placer, root: int) -> None:
    """With all of those seen, the root's return address can be left alone."""
    flow, functions = placer.flow, tail_closure(root, placer.ways.values())
    entries = [placer.entries.get(function) for function in functions]
    own = np.isin(placer.functions, list(functions))
    if not all(one and one[1].leaving < Leaving.JUMP for one in entries):
        return
    for index, function in placer.of_probed(
        own & placer.is_jump & in_plt(placer.subject, flow.targets)
    ):
        if flow.instructions[index].ip not in placer.ways:
            placer.add_way(index, Way(SiteKind.TAIL, function))
    if _leaves_oddly(placer, own):
        return
    for index, function in placer.of_probed(own & (flow.kinds == FlowControl.RETURN)):
        one, way = flow.instructions[index], Way(SiteKind.EXIT, function)
        if not (one.ip in placer.ways or (one.code == Code.RETNQ and placer.add_way(index, way))):
            return
    _set_leaving(placer, root, Leaving.SEEN_RETURN)
    for index in _jumps_to_askers(placer).tolist():  # their hooks would divert the return address
        if own[index]:
            placer.ways.pop(flow.instructions[index].ip, None)
    placer.drop_needless()
