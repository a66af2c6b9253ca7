"""A module's plan: its sleds as the runtime wants them, each with its kind and its role."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from deepprof.binary.elf import Records
from deepprof.binary.families import Ability
from deepprof.binary.library_calls import ASKS_FOR_CALLER
from deepprof.binary.module import Module
from deepprof.binary.sites import EVENTS, EXITS, NAMING, Form, Leaving, SiteKind
from deepprof.binary.sleds import SledKind
from deepprof.errors import DeepprofError
from deepprof.record.plan import trampolines
from deepprof.record.plan.needs import graph_of, needs
from deepprof.record.shared.layout import ffi, runtime, struct


class Choices(NamedTuple):
    """Functions of one module, by their addresses."""

    roots: Collection[int]
    excluded: Collection[int]
    first_points: Mapping[int, int]
    at_entry: Collection[int]
    """Those that have a handler there."""
    at_exit: Collection[int]
    conditional: Collection[int] = ()
    """Roots that only a point has made so, which may not apply to every call."""
    subjects: Collection[int] = ()
    """Roots that have a dp_subject."""


def plan_base(module: Module) -> int:
    return int(module.sites["address"][0])


def _tail_callees(sites: Records, chosen: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The chosen sites, and those of every function that their tail calls lead to."""
    while True:
        more = chosen | np.isin(sites["function"], sites["target"][chosen & (sites["target"] != 0)])
        if more.sum() == chosen.sum():
            return chosen
        chosen = more


def _tail_callers(sites: Records, chosen: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The sites of the chosen ones' functions, and of every one whose tail calls lead to those."""
    found, callers = np.unique(sites["function"][chosen]), sites["function"]
    while len(more := np.setdiff1d(callers[np.isin(sites["target"], found[found != 0])], found)):
        found = np.append(found, more)
    return np.isin(callers, found)


def _countable(sites: Records, root: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The sites of the roots that cannot come to a root again by jumps alone, and of the functions
    that those jump to."""
    unknown = np.isin(sites["kind"], (SiteKind.TAIL, SiteKind.TAIL_BRANCH))
    unknown |= np.isin(sites["target"], sites["function"][root]) | (sites["form"] == Form.NAMED)
    unknown |= sites["leaving"] == Leaving.JUMP
    return _tail_callees(sites, root & ~_tail_callers(sites, unknown))


def _asking(module: Module) -> NDArray[np.bool_]:
    """The sites of the functions whose return address a library function may look at."""
    named = [*zip(module.symbols.addresses.tolist(), module.symbols.names, strict=True)]
    named += module.design.library_calls.items()
    own = [at for at, name in named if name.partition("@")[0] in ASKS_FOR_CALLER]
    return _tail_callers(
        module.sites, np.isin(module.sites["function"], [*own, *module.design.asking])
    )


def _looked_up(functions: NDArray[np.int64], table: Mapping[int, int]) -> NDArray[np.int64]:
    keys, values = np.array(sorted([*table.items(), (2**62, 0)]), np.int64).T
    places = np.minimum(np.searchsorted(keys, functions), len(keys) - 1)
    return np.asarray(values[places] * (keys[places] == functions))


def _roles(module: Module, choices: Choices, root_alone: bool) -> NDArray[np.int64]:
    sites = module.sites
    entry, leave = sites["kind"] == SiteKind.ENTRY, np.isin(sites["kind"], EXITS)
    root, excluded, at_entry, at_exit = (
        np.isin(sites["function"], list(functions)) & ~np.isin(sites["kind"], EVENTS)
        for functions in (choices.roots, choices.excluded, choices.at_entry, choices.at_exit)
    )
    # A function with a probe sees to its exit at its entry.
    probe, detour = sites["form"] == Form.PROBE, sites["kind"] == SiteKind.DETOUR
    point = np.where(probe, entry & (at_entry | at_exit), (entry & at_entry) | (leave & at_exit))
    logging = module.sleds["address"][module.sleds["kind"] == SledKind.ENTRY_WITH_ARGUMENTS]
    # An invocation timed at the root alone runs with the other sleds off, and must still be seen to
    # end: in a function that it jumps to, or by an exception.
    watches = (sites["function"] == 0) & ~detour
    watches |= detour & np.isin(sites["target"], sites["target"][watches & probe])
    always = root | point | (watches & root.any() & root_alone)
    always |= detour & (at_entry | at_exit)
    # One that has no site of its own can be come to through any trampoline.
    jumps = module.design.jumps[sites["jump"][(root | point) & entry & probe]]
    always |= probe & (jumps["head_bytes"] == 0).any()
    always |= np.isin(sites["kind"], NAMING) & (root & (sites["form"] == Form.NAMED)).any()
    countable = np.zeros(len(sites), np.bool_)
    if root_alone:
        countable = (
            _countable(sites, root & ~np.isin(sites["function"], list(choices.subjects))) & entry
        )
        always |= _tail_callees(sites, root) & (leave | probe)
    return np.asarray(
        root * runtime.DP_ROLE_ROOT
        | excluded * runtime.DP_ROLE_EXCLUDED
        | always * runtime.DP_ROLE_ALWAYS_ON
        | np.isin(sites["function"], list(choices.conditional)) * runtime.DP_ROLE_CONDITIONAL
        | countable * runtime.DP_ROLE_COUNTABLE
        | (probe.any() and _asking(module)) * runtime.DP_ROLE_KEEPS_RETURN
        | point * runtime.DP_ROLE_POINT
        | np.isin(sites["address"], logging) * runtime.DP_ROLE_ARGUMENT
        | np.isin(
            sites["function"], [*module.functions_without(Ability.TREES), *module.design.refusals]
        )
        * runtime.DP_ROLE_POINT_ONLY
    )


def planned_sleds(module: Module, choices: Choices, root_alone: bool) -> Records:
    sites = module.sites
    if int(sites["address"][-1]) - plan_base(module) >= 2**31:
        raise DeepprofError(f"{module.path} has more than 2 GB of code, which is the limit")
    kinds = np.zeros(max(SiteKind) + 1, np.uint8)
    for kind in SiteKind:
        kinds[kind] = getattr(runtime, f"DP_SLED_{kind.name}")
    sleds = np.zeros(len(sites), struct("dp_sled"))
    sleds["offset"] = sites["address"] - plan_base(module)
    sleds["extent"] = sites["extent"]
    sleds["kind"] = kinds[sites["kind"]]
    forms = np.array([getattr(runtime, f"DP_FORM_{form.name}") for form in Form])
    sleds["form"], sleds["lead"], sleds["length"] = (
        forms[sites["form"]],
        sites["lead"],
        sites["length"],
    )
    sleds["leaving"] = sites["leaving"]
    sleds["leaving"][sites["form"] == Form.NAMED] = (
        Leaving.EXCEPTION * module.exceptions_skip_exit_hook
    )
    sleds["role"] = _roles(module, choices, root_alone)
    sleds["ordinal"] = _looked_up(sites["function"], choices.first_points)
    in_plt = sites["function"] == 0
    sleds["ordinal"][in_plt] = np.unique(sites["target"][in_plt], return_inverse=True)[1]

    entries, leave = np.flatnonzero(sites["kind"] == SiteKind.ENTRY), np.isin(sites["kind"], EXITS)
    entries = entries[np.argsort(sites["function"][entries], kind="stable")]
    own = entries[np.searchsorted(sites["function"][entries], sites["function"][leave])]
    sleds["extent"][leave] = sleds["offset"][own]
    return sleds


def as_plan(
    module: Module, sleds: Records, patch_all: bool, subjects: Sequence[bytes] = ()
) -> bytes:
    has_roots = bool((sleds["role"] & runtime.DP_ROLE_ALWAYS_ON).any())
    graph = None if patch_all or not len(module.sleds) else graph_of(module)
    firsts, needed = needs(module, graph) if graph else (np.zeros(1), np.zeros(0))
    counts = (len(sleds), has_roots, not len(module.compiled.sleds), len(firsts) - 1, len(needed))
    head = ffi.new("struct dp_plan *", [plan_base(module), *module.cold_parts, *counts])
    arrays = np.concatenate([firsts, needed, np.zeros(len(sleds) if graph else 0, np.int64)])
    body = sleds.tobytes() + arrays.astype("<u4").tobytes()
    body += bytes(-len(body) % 8)
    head.subjects_at, head.subject_count = ffi.sizeof(head[0]) + len(body), len(subjects)
    body += b"".join(subjects)
    if len(module.design.sites):
        head.trampolines_at = ffi.sizeof(head[0]) + len(body)
        body += trampolines.packed(module)
    return bytes(ffi.buffer(head)) + body
