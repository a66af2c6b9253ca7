"""What each function needs switched on before it goes on, as format.h's dp_plan describes it."""

import contextlib

import numpy as np
from numpy.typing import ArrayLike

from deepprof.binary.families import Ability
from deepprof.binary.finding.subject import Subject
from deepprof.binary.graph import CallGraph, call_graph
from deepprof.binary.image import Addresses, among
from deepprof.binary.module import Module
from deepprof.binary.sites import Form, Leaving, SiteKind
from deepprof.errors import DeepprofError
from deepprof.record.shared.layout import runtime


def graph_of(module: Module) -> CallGraph | None:
    """None also if the file has been replaced."""
    with contextlib.suppress(OSError, DeepprofError), module.open() as elf:
        if elf.identity == module.identity:
            subject = Subject(elf)
            subject.symbols = module.symbols
            return call_graph(subject, module.sites)
    return None


def needs(module: Module, graph: CallGraph) -> tuple[Addresses, Addresses]:
    """Where each part's needs begin, with one more for the end; and the needs."""
    sites, starts, count = module.sites, graph.starts, len(module.sites)
    own = np.flatnonzero(sites["function"] != 0)
    own = own[~np.isin(sites["function"][own], module.functions_without(Ability.TREES))]
    own = own[(sites["form"][own] != Form.NAMED) & (sites["leaving"][own] != Leaving.LIBRARY)]
    imports = np.flatnonzero(sites["leaving"] == Leaving.LIBRARY)
    holders = np.searchsorted(starts, sites["function"][own])
    is_entry = sites["kind"][own] == SiteKind.ENTRY
    # A function with an entry sled has that sled's number. The runtime is told of its first call.
    number = count + np.arange(len(starts))
    number[holders[is_entry]] = own[is_entry]
    seen, anywhere = number < count, count + len(starts)
    # A wide probe may turn out not to go in.
    design = module.design
    unsure = np.isin(starts, design.sites["function"][design.jumps["pauses"] != 0])
    arriving = np.where(seen & ~unsure, number, count + number)

    symbols = module.symbols
    sized = among(starts, symbols.addresses[symbols.sizes > 0])
    sized |= among(starts, design.sites["function"])
    at_start, callees = graph.at_start != 0, graph.callees
    # Only its own cold part jumps into a function. But one of unknown size may hold others.
    real = at_start | ~(seen & sized)[callees]
    # A callee that needs only its own exits gets them at once, which saves patching a second time.
    calls = np.isin(np.arange(len(starts)), np.append(graph.callers[real], graph.switching))
    # Code that nothing is seen to lead to must have some other way in.
    unexplained = np.setdiff1d(graph.callers, callees[at_start])
    unexplained = unexplained[~seen[unexplained]]
    # The runtime notes in one byte that all the functions in a few bytes have been reached.
    entries = own[is_entry]
    cells = (sites["address"][entries] - sites["address"][0]) >> runtime.DP_ALLOWANCE_SHIFT
    alike = np.flatnonzero(np.diff(cells) == 0)
    pairs: list[tuple[ArrayLike, ArrayLike]] = [
        (number[holders], own),
        (
            number[graph.callers[real]],
            np.where(at_start & calls[callees], arriving[callees], count + number[callees])[real],
        ),
        (number[graph.switching], runtime.DP_EVERY_SLED),
        (anywhere, np.flatnonzero(sites["function"] == 0)),
        (anywhere, np.append(imports, count + imports)),
        (entries[alike], count + entries[alike + 1]),
        (entries[alike + 1], count + entries[alike]),
        (anywhere, arriving[graph.taken]),
        (anywhere, arriving[unexplained]),
        (anywhere, np.full(int(graph.imports_switch), runtime.DP_EVERY_SLED)),
    ]
    parts, needed = (
        np.concatenate(column)
        for column in zip(*(np.broadcast_arrays(*p) for p in pairs), strict=True)
    )
    order = np.argsort(parts, kind="stable")
    return np.searchsorted(parts[order], np.arange(anywhere + 2)), needed[order]
