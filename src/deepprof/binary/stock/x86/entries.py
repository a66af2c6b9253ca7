"""Probes at the entries of x86-64 functions."""

from collections.abc import Mapping

import numpy as np

from deepprof.binary.graph import held_pointers
from deepprof.binary.sites import SiteKind
from deepprof.binary.stock.assembly import Entry, Way
from deepprof.binary.stock.parts import UNDESCRIBED
from deepprof.binary.stock.x86 import red_zone
from deepprof.binary.stock.x86.flow import ENDS, taken_addresses
from deepprof.binary.stock.x86.placer import Placer
from deepprof.binary.stock.x86.windows import Window, is_movable, stack_taken, takes_flags

_NO_ROOM = "there is no room for a jump at its start"
_INHERITS = "it goes on with another function's stack"


def _place_each(placer: Placer, excepted: Mapping[int, str]) -> None:
    parts, chooser = placer.parts, placer.chooser
    chosen = parts.is_function & ~np.isin(parts.starts, placer.sledded)
    rows = np.stack([parts.starts, placer.firsts, parts.ends], axis=1)[chosen]
    for start, first, end in rows.tolist():
        run = placer.opening(first, end)
        if start in excepted:
            placer.refusals[start] = excepted[start]
        elif takes_flags(run):
            placer.refusals[start] = "it takes the processor's flags from its caller"
        elif run and (window := chooser.narrow(run) or chooser.wide(run, is_entry=True)):
            placer.add_entry(window, Entry(start, first, end - first))
        else:
            placer.refusals[start] = _NO_ROOM


def _place_loops(placer: Placer) -> None:
    """A jump back to the entry must not count. With a frame to make again, it is a call."""
    back = placer.is_jump & (placer.flow.targets == placer.firsts[placer.owners])
    for index, function in placer.of_probed(back):
        if function in placer.entries:
            window, entry = placer.entries[function]
            is_call = entry.address == function and stack_taken(window.instructions[0])
            if not is_call and not placer.add_way(index, Way(SiteKind.DETOUR, function)):
                placer.refuse(function, "it loops back to its first instruction")


def _copy_of(placer: Placer, first: int, end: int) -> Window | None:
    """All of a tiny function, so that its tail call is in the trampoline too."""
    run = placer.opening(first, end)
    is_whole = run and run[-1].next_ip == end and run[-1].flow_control in ENDS
    if not (is_whole and placer.room.is_whole(run)) or any(one.flow_control for one in run[:-1]):
        run = run[:1]
    return Window(run, 0) if run and all(map(is_movable, run)) else None


def _redirect_callers(placer: Placer) -> None:
    """Of the functions that have no room, if all of their callers are known."""
    parts, flow = placer.parts, placer.flow
    cramped = np.array([at for at, why in placer.refusals.items() if why == _NO_ROOM], np.int64)
    if not len(cramped):
        return
    taken = np.concatenate([taken_addresses(placer.image), *held_pointers(placer.subject)])
    cramped = cramped[~np.isin(cramped, taken[placer.image.is_code(taken)])]
    rows = np.stack([parts.starts, placer.firsts, parts.ends], axis=1)[parts.holding(cramped)]
    for start, first, end in rows.tolist():
        if window := _copy_of(placer, first, end):
            placer.add_entry(window, Entry(start, first, end - first))
            del placer.refusals[start]
    is_loop = placer.is_jump & (flow.targets == placer.functions)
    for index in np.flatnonzero(np.isin(flow.targets, cramped) & ~is_loop).tolist():
        target, caller = int(flow.targets[index]), int(placer.functions[index])
        way = Way(SiteKind.DETOUR, 0, target, is_redirected=True)
        if placer.is_jump[index] and caller in placer.entries:
            way = way._replace(kind=SiteKind.TAIL_SLEDDED, function=caller)
        if target in placer.entries and not placer.add_way(index, way):
            placer.refuse(target, _NO_ROOM)


def place_entries(placer: Placer, excepted: Mapping[int, str]) -> None:
    """`excepted` says why each of those must not have one."""
    _place_each(placer, dict.fromkeys(red_zone.inheriting(placer), _INHERITS) | dict(excepted))
    placer.refusals |= dict.fromkeys(
        placer.parts.missing(placer.subject, placer.called), UNDESCRIBED
    )
    _place_loops(placer)
    _redirect_callers(placer)
    placer.drop_needless()
