"""What changed between two profiles, by path and per invocation, as docs/compare.md explains."""

from collections.abc import Sequence

import numpy as np

from deepprof.analysis.diff.change_list import ChangeList
from deepprof.analysis.diff.effects import Effects
from deepprof.analysis.diff.findings import Diff, RootDiff, RootTimes, Verdict
from deepprof.analysis.diff.machine import Machine, Rerun
from deepprof.analysis.diff.pairing import Pairing
from deepprof.analysis.diff.path_statistics import Sample
from deepprof.analysis.diff.sides import side_by_side
from deepprof.analysis.naming import distinct_names
from deepprof.analysis.summary import RootSummary, root_summaries
from deepprof.errors import DeepprofError
from deepprof.model import tree
from deepprof.model.profile import Profile
from deepprof.text import counted, listing

__all__ = ["Diff", "diff"]

MOST_ROOTS = 50
_SMALLEST_CHANGE = 0.01
_LEAST_WAITS_SEEN = 0.5
_NOTABLE_MACHINE = 1.05
_FEW_INVOCATIONS = 10


def _summaries(profile: Profile, place: tree.Integers, side: Sample) -> dict[int, RootSummary]:
    """Of the roots that have a finished tree. Where two match each other, the larger one's."""
    called = [(int(place[r.node]), r) for r in root_summaries(profile) if r.node is not None]
    return {node: root for node, root in reversed(called) if side.calls[node]}


def _names(pairing: Pairing, roots: Sequence[int]) -> list[str]:
    names = distinct_names(pairing.functions, pairing.label[pairing.parent < 0].tolist())
    shown = [names[int(pairing.label[root])] for root in sorted(roots)[:MOST_ROOTS]]
    return shown + [f"… {len(roots) - MOST_ROOTS:,} more"] * (len(roots) > MOST_ROOTS)


def _nothing_in_common(old: list[str], new: list[str]) -> DeepprofError:
    none = ["no finished invocation"]
    return DeepprofError(
        "the profiles have no root in common",
        *listing("the old one has", old or none),
        *listing("the new one has", new or none),
        "record both with the same --root, and make sure that it is called and returns",
    )


def _root(
    effects: Effects, changes: ChangeList, root: int, old: RootSummary, new: RootSummary
) -> RootDiff:
    change_ns, base_ns = float(effects.change_ns[root]), float(effects.base_ns[root])
    change = change_ns / max(base_ns, 1)
    verdict = Verdict.SLOWER if change > 0 else Verdict.FASTER
    return RootDiff(
        changes.name(root),
        verdict if abs(change) >= _SMALLEST_CHANGE else Verdict.UNCHANGED,
        change,
        round(change_ns),
        round(base_ns),
        float(effects.excused_ns[root]) / max(base_ns, 1),
        RootTimes.of(old.invocations, old.recorded, old.spread),
        RootTimes.of(new.invocations, new.recorded, new.spread),
        changes.causes(root),
        *changes.counts(root),
    )


def _machine_notes(machine: Machine) -> list[str]:
    factor = machine.factor * machine.unexcused
    size = max(factor, 1 / factor)
    shared = f"the code as a whole ran {size:.2f}x {'slower' if factor > 1 else 'faster'}"
    if machine.unexcused != 1:
        why = " between two undisturbed runs" * machine.quiet
        return [f"{shared}; that is too much to put down to the machine{why}, so it counts"]
    excuse = "that is put down to the machine, though a change to all the code could do it too"
    return [f"{shared}, with the same counts; {excuse}"] * (size >= _NOTABLE_MACHINE)


def _notes(old: Profile, new: Profile, roots: list[RootDiff], with_waits: bool) -> list[str]:
    notes = []
    if old.run.host != new.run.host:
        notes.append("the profiles come from different hosts: trust the counts over the times")
    if not with_waits:
        notes.append(
            "a profile lacks context switches, so pre-emptions count as time on both sides"
        )
    fewest = min(side.recorded for root in roots for side in (root.old, root.new))
    if fewest < _FEW_INVOCATIONS:
        notes.append(f"a root has only {counted(fewest, 'invocation')} to judge the noise by")
    if any(s.recorded < s.invocations for root in roots for s in (root.old, root.new)):
        notes.append("paths are compared over the recorded invocations, which are a sample")
    for word, side in (("old", old), ("new", new)):
        if side.warnings:
            notes.append(f"the {word} profile has warnings, which deepprof report shows")
    return notes


def diff(old: Profile, new: Profile) -> Diff:
    with_waits = min(old.run.waits_seen, new.run.waits_seen) >= _LEAST_WAITS_SEEN
    sides = side_by_side(old, new, with_waits)
    pairing = sides.pairing
    old_roots = _summaries(sides.old, pairing.old_place, sides.before)
    new_roots = _summaries(sides.new, pairing.new_place, sides.after)
    only_old = _names(pairing, list(old_roots.keys() - new_roots))
    only_new = _names(pairing, list(new_roots.keys() - old_roots))
    common = tree.integers(sorted(old_roots.keys() & new_roots))
    if not len(common):
        raise _nothing_in_common(only_old, only_new)

    spreads = ((old_roots[root].spread, new_roots[root].spread) for root in common.tolist())
    effects = Effects(sides, Rerun.of(old, new, spreads))
    changes, base_ns = ChangeList(effects), effects.base_ns[common]
    worst_first = common[
        np.lexsort((-base_ns, -effects.change_ns[common] / np.maximum(base_ns, 1)))
    ]
    roots = [
        _root(effects, changes, root, old_roots[root], new_roots[root])
        for root in worst_first[:MOST_ROOTS].tolist()
    ]
    notes = sides.notes + _machine_notes(effects.machine) + _notes(old, new, roots, with_waits)
    return Diff(roots, len(common) - len(roots), only_old, only_new, effects.machine.factor, notes)
