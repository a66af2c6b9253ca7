"""All that the page shows: facts, which go as JSON, and tables of numbers."""

import shlex
from collections import defaultdict
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from deepprof.analysis.certainty import Basis, basis_of
from deepprof.analysis.explain.bands import Bands
from deepprof.analysis.explain.causes import explain
from deepprof.analysis.explain.findings import Cause, Group, RootExplanation
from deepprof.analysis.inside import label
from deepprof.analysis.naming import Names, short_name
from deepprof.analysis.requests import key_summaries
from deepprof.analysis.summary import RootSummary, root_summaries
from deepprof.export.html.branches import Branch, with_branches
from deepprof.export.html.packing import Columns
from deepprof.export.html.paths import Paths
from deepprof.export.html.timelines import timelines
from deepprof.model import tree
from deepprof.model.profile import ALL_BANDS, Function, Profile
from deepprof.text import counted, duration, printable, to_the_second

Facts = dict[str, Any]


def _range_of(group: Group | None, found: RootExplanation) -> tuple[int, int] | None:
    """The first and the last of the recorded bands that make up the group."""
    bands = found.bands
    if group is None:
        return None
    if found.untraced:
        held = [n for n, band in enumerate(bands) if group.from_ns <= band.mean_ns < group.below_ns]
        return (held[0], held[-1]) if held else None
    first = min(range(len(bands)), key=lambda place: abs(bands[place].from_ns - group.from_ns))
    reached = np.cumsum([band.invocations for band in bands[first:]])
    return first, min(first + int(np.searchsorted(reached, group.invocations)), len(bands) - 1)


def _cause(profile: Profile, cause: Cause, paths: Paths) -> Facts:
    """A cause without counts may lie below its node, on a path that only samples saw."""
    return {
        "node": int(paths.place[cause.node]),
        "function": int(profile.tables.nodes["function"][cause.node]),
        "sampled": cause.slow_calls is None,
        "names": [printable(name) for name in cause.names],
        "origin": cause.origin,
        "kind": cause.kind,
        "excess_ns": cause.excess_ns,
        "share": float(cause.share),
        "detail": printable(cause.detail),
        "inside": [
            {
                "name": printable(part.name),
                "label": printable(label(part.name, part.kind)),
                "self_ns": part.self_ns,
            }
            for part in cause.inside
        ],
        "meanwhile": [
            {
                "path": printable(other.path).split(";"),
                "thread_name": printable(other.thread_name),
                "share": float(other.share),
            }
            for other in cause.meanwhile
        ],
    }


def _explanation(profile: Profile, found: RootExplanation, paths: Paths) -> Facts:
    return {
        "summary": printable(found.summary),
        "slow": _range_of(found.slow, found),
        "typical": _range_of(found.typical, found),
        "excess_ns": found.excess_ns,
        "preempted_share": float(found.preempted_share),
        "unsampled_share": float(found.unsampled_share),
        "alike_share": float(found.alike_share),
        "notes": [printable(note) for note in found.notes],
        "causes": [_cause(profile, cause, paths) for cause in found.causes],
    }


def _root(root: RootSummary, found: RootExplanation, bands: Bands, paths: Paths) -> Facts:
    numbers = bands.of_root(found.node)[0].tolist()
    return {
        "node": int(paths.place[found.node]),
        "invocations": root.invocations,
        "timed": root.timed,
        "recorded": root.recorded,
        "overhead": 1 - root.total_ns / root.raw_total_ns if root.raw_total_ns else 0,
        "spread": root.spread._asdict(),
        "bands": [asdict(band) | {"band": n} for n, band in zip(numbers, found.bands, strict=True)],
    }


def _heading(profile: Profile) -> Facts:
    run, processes = profile.run, profile.processes
    where = counted(sum(process.threads for process in processes), "thread")
    if (count := len({(process.part, process.pid) for process in processes})) > 1:
        where += f" of {count:,} processes"
    figures = [
        f"merged from {counted(len(profile.parts), 'run')}" * bool(profile.parts),
        f"{duration(run.duration_ns)} on {run.host}",
        to_the_second(run.started),
        f"{counted(int(profile.tables.nodes['calls'].sum()), 'call')} in {where}",
        run.ending or "still running" * (not profile.parts),
    ]
    return {
        "command": printable(shlex.join(run.command)),
        "figures": [printable(figure) for figure in figures if figure],
        "corrected": bool(run.costs.timed_ns or profile.tables.nodes["overhead_ns"].any()),
        "cost_measured": run.costs.scale_measured,
        "sampled": basis_of(profile) is Basis.SAMPLES,
    }


def _without_invocations(profile: Profile, roots: list[Function]) -> list[str]:
    """A root's call under another root is a part of that one's invocation."""
    if not roots:
        return []
    nodes, names = profile.tables.nodes, Names(profile.functions)
    tops = nodes["function"][tree.nearest_marked(nodes["parent"], nodes["parent"] < 0)]
    notes, nested = [], defaultdict[str, list[str]](list)
    for root in roots:
        own = nodes["function"] == profile.functions.index(root)
        if calls := int(nodes["calls"][own].sum()):
            outer = " and ".join(names[top] for top in np.unique(tops[own]).tolist())
            nested[outer].append(f"{names.of(root)} ({counted(calls, 'call')})")
        else:
            notes.append(f"{names.of(root)} has no invocations")
    return notes + [
        f"{' and '.join(inner)} ran only inside {outer}: search for it there, or record it "
        "as the only root to see its own latency"
        for outer, inner in nested.items()
    ]


def _notes(profile: Profile, roots: list[RootSummary], paths: Paths, shown: int) -> list[str]:
    """What is not on the page."""
    tables = profile.tables
    notes = _without_invocations(profile, [root.function for root in roots if root.node is None])
    if paths.folded:
        notes.append(
            f"the smallest {paths.folded:,} of {len(tables.nodes):,} paths are folded into their "
            "parents, where they count as self time; deepprof report --all shows every path"
        )
    if shown < len(tables.timelines):
        notes.append(
            f"the page has room for {shown:,} of {len(tables.timelines):,} kept timelines; "
            "deepprof export --format chrome writes them all"
        )
    if len(tables.open_calls):
        notes.append(
            f"{counted(len(tables.open_calls), 'call')} had not returned; "
            "deepprof report lists them"
        )
    return [printable(note) for note in notes]


def _names(functions: list[Function], counted_ones: int, branches: dict[int, Branch]) -> Facts:
    """A hint is the end of a name, which a narrow frame loses first. The kind of a part of a self
    time, and what sets a branch apart from its root, count as hints too."""
    distinct = Names(functions)
    names, hints = [], []
    for number, function in enumerate(functions):
        bare = short_name(branches[number].of if number in branches else function)
        if number >= counted_ones:
            bare = bare.rpartition(" [")[0]
        names.append(printable(distinct[number]))
        hints.append(printable(distinct[number][len(bare) :]))
    return {"names": names, "hints": hints}


def contents(whole: Profile) -> tuple[Facts, dict[str, Columns]]:
    (profile, branches), keys = with_branches(whole), key_summaries(whole)
    explanation, bands, roots = explain(profile), Bands(profile), root_summaries(profile)
    tables = replace(bands.profile.tables, inside=bands.renumbered(profile.tables.inside))
    paths = Paths(replace(profile, tables=tables), [cause.node for cause in explanation.causes])
    kept, along = timelines(profile, paths.place)
    original = {int(paths.place[found.node]): found.node for found in explanation.roots}
    for timeline in kept:
        timeline["band"] = int(bands.number(original.get(timeline["root"], 0), timeline["band"]))
    summaries, functions = {root.node: root for root in roots}, paths.functions
    tops = {found.node: int(tables.nodes["function"][found.node]) for found in explanation.roots}
    ordered = sorted(explanation.roots, key=lambda found: tops[found.node] in branches)
    places = {
        branches.get(tops[found.node], summaries[found.node].function): place
        for place, found in enumerate(ordered)
    }

    def related(found: RootExplanation) -> Facts:
        """The other trees of the same root."""
        own = branches.get(tops[found.node])
        root = own.of if own else summaries[found.node].function
        return {
            "key": own.key if own else None,
            "is_work": bool(own and own.key is None),
            "whole": places[root],
            "work": places.get(Branch(root, None)),
            "keys": [
                asdict(one) | {"tree": places.get(Branch(root, one.key))}
                for one in keys.get(root, [])
            ],
        }

    facts = {
        "by": whole.by,
        "heading": _heading(whole),
        "warnings": ["\n".join(map(printable, text.split("\n"))) for text in profile.warnings],
        "notes": _notes(whole, roots, paths, len(kept)),
        "explanation_notes": [printable(note) for note in explanation.notes],
        "roots": [
            _root(summaries[found.node], found, bands, paths)
            | {"explanation": _explanation(profile, found, paths)}
            | related(found)
            for found in ordered
        ],
        "timelines": kept,
        "all_bands": ALL_BANDS,
        **_names(functions, len(profile.functions), branches),
        "signatures": [printable(function.signature) for function in functions],
        "files": [printable(function.file) for function in functions],
        "lines": [function.line for function in functions],
    }
    return facts, paths.tables() | along
