"""Finding whatever makes a profile less than whole and exact."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from deepprof.binary import diagnosis
from deepprof.binary.async_functions import Polling
from deepprof.binary.families import Ability, Family
from deepprof.binary.finding.x86_events import FIRST_SOUND_CLANG, is_event
from deepprof.binary.module import Module
from deepprof.binary.sites import EVENTS
from deepprof.binary.values.reading import OTHER_KEY
from deepprof.model import histogram
from deepprof.model.correction import true_ns
from deepprof.model.profile import Costs, Function, Tables, invocation_counts
from deepprof.model.warnings import SUMMED, warning
from deepprof.record.collect.decode import PAST_DEPTH, PAST_PATHS, hidden_calls_of
from deepprof.record.collect.functions import FunctionTable
from deepprof.record.plan.selection import Choice, Selection
from deepprof.record.shared.channel import LONG_NS
from deepprof.record.shared.layout import runtime
from deepprof.record.shared.options import Options
from deepprof.text import listing

# More than this takes over a tenth of a second to search; `doctor` does.
_SMALL_DWARF = 16_000
_MOST_NAMED = 3
_NOTABLE_SLOWDOWN, _FEWEST_COMPARED = 2, 20
# Each is a warning's code, and in capitals the name of a DP_FAULT.
_FAULTS = (
    "memory",
    "memory_limit",
    "patch_denied",
    "sleds_differ",
    "no_stubs",
    "no_answer",
    "module_limit",
    "no_loader_hook",
    "no_watcher",
    "hook_set_aside",
    "excluded_unseen",
    "no_unwinding",
    "return_unseen",
    "work_unfollowed",
    "work_lost",
    "poll_unjoined",
    "unbanded",
    "call_not_skipped",
    "foreign_thread",
    "shadow_stack",
)


def faults(header: Any, when_full: str = "memory_limit") -> Iterator[str]:
    is_denied = header.faults[runtime.DP_FAULT_PATCH_DENIED].count
    for code in _FAULTS:
        fault = header.faults[getattr(runtime, f"DP_FAULT_{code.upper()}")]
        # Where no code may be patched, the loader is no news.
        if not fault.count or (is_denied and code == "no_loader_hook"):
            continue
        error = f" ({os.strerror(fault.error)})" if 0 < fault.error < 256 else ""
        if code in SUMMED:
            yield warning(code, count=fault.count, error=error)
        elif code == "module_limit":
            yield warning(code, limit=runtime.DP_MAX_MODULES, error=error)
        else:
            yield warning(when_full if code == "memory_limit" else code, error=error)


def probe_faults(header: Any) -> Iterator[str]:
    return faults(header, when_full="coverage_memory_limit")


def oddities(tally: Counter[str], options: Options) -> Iterator[str]:
    limits = options.limits
    for key, code, arguments in (
        ("corrupt", "corrupt", {}),
        (PAST_DEPTH, "past_depth", {"limit": limits.depth}),
        (PAST_PATHS, "past_paths", {}),
        ("unfinished", "unfinished", {}),
        ("work unfinished", "work_unfinished", {}),
        ("interrupted", "interrupted", {}),
        ("guessed", "guessed", {}),
        ("cut short", "cut_short", {}),
        ("left running", "left_running", {}),
        ("lost track", "lost_track", {}),
        ("not kept", "not_kept", {"megabytes": limits.timeline_memory >> 20}),
    ):
        if tally[key]:
            yield warning(code, count=int(tally[key]), **arguments)


def _slowdown(tables: Tables, root: int) -> float:
    """Of a root's recorded invocations, against its untraced ones. 0 if they cannot tell."""
    rows = tables.histogram[tables.histogram["node"] == root]
    durations, untraced = histogram.middles(rows["bucket"]), rows["count"] - rows["recorded"]
    if min(rows["recorded"].sum(), untraced.sum()) < _FEWEST_COMPARED:
        return 0
    alone, raw = (histogram.percentile(durations, n, 0.5) for n in (untraced, rows["recorded"]))
    node = tables.nodes[root : root + 1]
    corrected = raw * true_ns(node)[0] / max(node["total_ns"][0], 1)
    return float(corrected / alone) if alone >= LONG_NS else 0


def hidden_by_sampling(tables: Tables, costs: Costs) -> Iterator[str]:
    """Where sampling may have hidden what the user is looking for."""
    nodes = tables.nodes
    if len(nodes) and not nodes["calls"].any():
        yield warning("none_sampled")
    if nodes["untimed"].any() and not costs.sample_ns:
        yield warning("no_samples")


def slowed_roots(tables: Tables, functions: Sequence[Function]) -> Iterator[str]:
    rows = tables.histogram
    for root in np.unique(rows["node"][rows["count"] > rows["recorded"]]).tolist():
        if (ratio := _slowdown(tables, root)) >= _NOTABLE_SLOWDOWN:
            name = functions[tables.nodes["function"][root]].name
            yield warning("recorded_slower", name=name, ratio=ratio)


def about_budget(tables: Tables, costs: Costs) -> Iterator[str]:
    if costs.spent_share > costs.budget_share:
        yield warning("over_budget", share=costs.spent_share, budget=costs.budget_share)
    if only_counted := int(tables.nodes["only_counted"].sum()):
        yield warning("only_counted", count=only_counted)


def unread(modules: Sequence[Module], options: Options) -> Iterator[str]:
    """What the program says, or was expected to, that is not in the profile."""
    for module in modules:
        left_off = is_event(module.sleds).sum() - np.isin(module.sites["kind"], EVENTS).sum()
        if left_off and module.machine != "x86_64":
            yield warning("events_unsupported", module=module.file_name)
        elif left_off:
            yield warning(
                "event_sleds_off",
                sleds=int(left_off),
                module=module.file_name,
                clang=FIRST_SOUND_CLANG,
            )
        if options.roots and Family.ENTRY_ONLY in module.families:
            yield warning(
                "entry_sleds_only",
                functions=len(module.functions_without(Ability.TREES)),
                module=module.file_name,
                advice=diagnosis.REBUILD,
            )
    if options.tag and not any(module.tag_section for module in modules):
        yield warning("no_tags")


def about_probes(selection: Selection) -> Iterator[str]:
    for module in selection.modules:
        if refusals := module.design.refusals:
            symbols = module.symbols_at(np.array(list(refusals)[:_MOST_NAMED])).tolist()
            lines = [
                f"{(module.name(symbol) if symbol >= 0 else module.unnamed(address)).short}: {why}"
                for symbol, (address, why) in zip(symbols, refusals.items(), strict=False)
            ]
            yield warning(
                "unprobed",
                functions=len(refusals),
                module=module.file_name,
                listing="\n".join(listing("such as" * (len(refusals) > len(lines)), lines)),
            )
        if nested := module.unseen_nested():
            names = "\n".join(listing("", [name.short for name in nested], _MOST_NAMED))
            yield warning("nested", functions=len(nested), module=module.file_name, listing=names)
        if missed := sorted(module.design.missed):
            names = "\n".join(listing("", missed, _MOST_NAMED))
            yield warning("library_calls_missed", module=module.file_name, listing=names)
    for glob in selection.probing.globs:
        if not any(selection.probing.fits(glob, module) for module in selection.modules):
            yield warning("module_missing", pattern=glob)


def about_subjects(selection: Selection, keyed: Mapping[str, Tables], header: Any) -> Iterator[str]:
    subjects = selection.subjects
    if OTHER_KEY in keyed and header.key_count >= runtime.DP_MAX_KEYS:
        count = int(invocation_counts(keyed[OTHER_KEY]).sum())
        yield warning("other_keys", count=count, limit=runtime.DP_MAX_KEYS)
    if not subjects.refusal:
        for error in list(subjects.failures.values())[:_MOST_NAMED]:
            yield warning("value_missing", diagnosis=str(error))
    for choice in selection.roots:
        for poller in choice.pollers.values():
            name = poller.function.name.short
            if poller.holds_more:
                yield warning("async_inlined", name=choice.pattern.text, host=name)
            if poller.polling == Polling.NONE:
                yield warning("async_unjoined", name=name)
    if unfinished := header.futures_unfinished:
        yield warning("futures_unfinished", count=unfinished)


def inferences(tables: Tables) -> Iterator[str]:
    nodes = tables.nodes
    if inferred := int(nodes["inferred"].sum()):
        yield warning("inferred", count=inferred)


def _inlined_too(choice: Choice) -> Iterator[str]:
    modules = [
        m
        for m in dict.fromkeys(match.module for match in choice.matches)
        if m.symbols.dwarf_bytes < _SMALL_DWARF
    ]
    if note := diagnosis.inlined_too(choice.pattern, modules):
        yield warning("root_inlined", diagnosis=note)


def _idle_root(choice: Choice, nested: int) -> str:
    if nested:
        return warning("root_nested", name=choice.pattern.text, calls=nested)
    if choice.is_left_out:
        return warning("root_missing", diagnosis=str(diagnosis.without_sled(choice.matches[0])))
    modules = list(dict.fromkeys(match.module for match in choice.matches))
    return warning(
        "root_never_called", diagnosis=str(diagnosis.never_called(choice.pattern, modules))
    )


def about_names(
    selection: Selection,
    functions: FunctionTable,
    tables: Tables,
    tally: Counter[str],
    faulted: bool,
    tag: str | None = None,
) -> Iterator[str]:
    """For each name that came to less than it promised, the reason."""
    nodes = tables.nodes
    for choice in selection.roots:
        numbers = [functions.of_match(match) for match in choice.matches]
        own = np.isin(nodes["function"], numbers)
        if choice.refusal or not choice.matches:
            yield warning("root_missing", diagnosis=str(selection.why_missing(choice)))
            continue
        if (own & (nodes["parent"] < 0)).any():
            yield from _inlined_too(choice)
        elif tag:
            yield warning("root_never_tagged", name=choice.pattern.text, tag=tag)
        elif not faulted:
            hidden = sum(tally[hidden_calls_of(number)] for number in numbers)
            yield _idle_root(choice, int(nodes["calls"][own].sum()) + hidden)
        if choice.without_sleds:
            yield warning(
                "root_without_sleds",
                name=choice.pattern.text,
                functions=len(choice.without_sleds),
                example=choice.without_sleds[0].name.signature,
                flags=diagnosis.flags_like(choice.without_sleds[0].module),
            )
    for choice in selection.excludes:
        if choice.refusal or not (choice.matches or choice.without_sleds):
            yield warning("exclude_missing", diagnosis=str(selection.why_missing(choice)))
