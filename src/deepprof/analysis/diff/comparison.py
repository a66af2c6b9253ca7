"""What changed between old runs and new ones, by path and per invocation."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from deepprof.analysis.diff.change_list import ChangeList
from deepprof.analysis.diff.effects import Effects
from deepprof.analysis.diff.findings import Diff, RootDiff, RootTimes, Verdict, shortened
from deepprof.analysis.diff.noise import Measured, difference
from deepprof.analysis.diff.pairing import Pairing
from deepprof.analysis.diff.path_statistics import Floats
from deepprof.analysis.diff.sides import Sides, side_by_side
from deepprof.analysis.naming import Names
from deepprof.analysis.ratios import Interval
from deepprof.analysis.summary import RootSummary, Spread, root_summaries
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
_FAR_OUT = 0.1


class Comparison(NamedTuple):
    diff: Diff
    effects: Effects
    tops: list[int]
    """The path of each of the diff's roots."""


def _summaries(sides: Sides, runs: range) -> dict[int, list[RootSummary]]:
    """For each root, from those of the runs in which it has a finished tree."""
    found = defaultdict[int, list[RootSummary]](list)
    for run in runs:
        place, summaries = sides.pairing.places[run], root_summaries(sides.profiles[run])
        # Where two match each other, the larger one stands for both.
        called = {int(place[r.node]): r for r in reversed(summaries) if r.node is not None}
        for node, root in called.items():
            found[node] += [root] * bool(sides.runs[run].calls[node])
    return {node: own for node, own in found.items() if own}


def _times(runs: Sequence[RootSummary]) -> RootTimes:
    """The median run's."""
    spread = Spread(*(round(ns) for ns in np.median([root.spread for root in runs], axis=0)))
    return RootTimes.of(sum(r.invocations for r in runs), sum(r.recorded for r in runs), spread)


def _uncompared(sides: Sides, names: Names, root: int) -> str:
    places = [("old", n + 1) for n in range(sides.old_runs)]
    places += [("new", n + 1) for n in range(len(sides.runs) - sides.old_runs)]
    lacking = [
        f"{side} run {n}"
        for (side, n), run in zip(places, sides.runs, strict=True)
        if not run.calls[root]
    ]
    return (
        f"{names[int(sides.pairing.label[root])]} is not compared, since it has no finished "
        f"invocation in {', '.join(lacking)}: leave out those files, or record for longer"
    )


def _names(pairing: Pairing, names: Names, roots: Sequence[int]) -> list[str]:
    shown = [names.exact(int(pairing.label[root])) for root in sorted(roots)[:MOST_ROOTS]]
    return shown + [f"… {len(roots) - MOST_ROOTS:,} more"] * (len(roots) > MOST_ROOTS)


def _nothing_in_common(old: list[str], new: list[str]) -> DeepprofError:
    none = ["no finished invocation"]
    return DeepprofError(
        "the profiles have no root in common",
        *listing("the old one has", old or none),
        *listing("the new one has", new or none),
        "record both with the same --root, and make sure that it is called and returns",
    )


def _interval(sides: Sides, totals: Floats) -> Interval:
    value, reach = map(float, difference(sides, np.log(np.maximum(totals, 1))))
    return Interval(*(math.expm1(min(x, 50)) for x in (value, value - reach, value + reach)))


def _with_interval(found: RootDiff, effects: Effects, noise: Measured, root: int) -> RootDiff:
    own = effects.pairing.root == root
    evened_ns, measured_ns = (
        noise.totals(lambda values: values[own].sum(), evened) for evened in (True, False)
    )
    evened, measured = (_interval(effects.sides, ns) for ns in (evened_ns, measured_ns))
    # Where most functions have changed, they are no control for the others.
    best, totals = (
        (evened, evened_ns) if measured.includes(evened.value) else (measured, measured_ns)
    )
    verdict = Verdict.SLOWER if best.value > 0 else Verdict.FASTER
    unchanged = best.includes(0) or abs(best.value) < _SMALLEST_CHANGE
    before, after = (side.mean() for side in np.split(totals, [effects.sides.old_runs]))
    return replace(
        found,
        untrimmed=float(after / max(before, 1) - 1),
        verdict=Verdict.UNCHANGED if unchanged else verdict,
        change=best.value,
        change_ns=round(best.value * found.base_ns),
        excused=measured.value - best.value,
        low=best.low,
        high=best.high,
        measured=measured,
    )


def _root(
    effects: Effects, changes: ChangeList, root: int, old: RootTimes, new: RootTimes
) -> RootDiff:
    change_ns, base_ns = float(effects.change_ns[root]), float(effects.base_ns[root])
    change, own = change_ns / max(base_ns, 1), effects.pairing.root == root
    verdict = Verdict.SLOWER if change > 0 else Verdict.FASTER
    found = RootDiff(
        changes.exact_name(root),
        verdict if abs(change) >= _SMALLEST_CHANGE else Verdict.UNCHANGED,
        change,
        round(change_ns),
        round(base_ns),
        float(effects.excused_ns[root]) / max(base_ns, 1),
        old,
        new,
        changes.causes(root),
        *changes.counts(root),
        old_calls=float(effects.old.calls[own].sum() / effects.old.calls[root]),
        new_calls=float(effects.new.calls[own].sum() / effects.new.calls[root]),
        most_multiplied=changes.most_multiplied(root),
        label=changes.name(root),
        stalled=float(effects.stalled_ns[own].sum()) / max(base_ns, 1),
        most_stalled=changes.most_stalled(root),
    )
    noise = effects.noise
    return _with_interval(found, effects, noise, root) if isinstance(noise, Measured) else found


def _notes(effects: Effects, roots: list[RootDiff], with_waits: bool) -> list[str]:
    sides, factor, notes = effects.sides, effects.noise.machine, []
    if (size := max(factor, 1 / factor)) >= _NOTABLE_MACHINE:
        notes.append(
            f"the code as a whole ran {size:.2f}x {'slower' if factor > 1 else 'faster'}, with the "
            "same counts; that is put down to the machine, though a change to all the code could "
            "do it too"
        )
    if not isinstance(effects.noise, Measured):
        notes.append(
            "with one run on a side, noise is unknown, and only changed counts and large changes "
            "of time are found: give several runs a side with --vs"
        )
    elif not sides.took_turns:
        notes.append(
            "the runs did not take turns, so a slow spell of the machine may have hit one side"
        )
    notes += [
        f"a few runs of {root.label} lie far out, and are left out; with them it changed by "
        f"{root.untrimmed:+.0%}"
        for root in roots
        if root.untrimmed is not None and abs(root.untrimmed - root.change) > _FAR_OUT
    ]
    notes += [
        f"a few very long calls, above all of {shortened(root.most_stalled)}, are left out; they "
        f"would change {root.label} by a further {root.stalled:+.0%}, and it takes several runs a "
        "side to tell whether they recur"
        for root in roots
        if abs(root.stalled) >= _SMALLEST_CHANGE
    ]
    if len({profile.run.host for profile in sides.profiles}) > 1:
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
    words = ["old"] * sides.run_counts[0] + ["new"] * sides.run_counts[1]
    warned = [word for word, side in zip(words, sides.profiles, strict=True) if side.warnings]
    return notes + [
        f"the {word} profile has warnings, which deepprof report shows"
        for word in dict.fromkeys(warned)
    ]


def _refuse_repeats(runs: Sequence[Profile]) -> None:
    """They would make the noise look smaller than it is."""
    if any(
        one.run == other.run and np.array_equal(one.tables.nodes, other.tables.nodes)
        for one, other in itertools.combinations(runs, 2)
    ):
        raise DeepprofError("a run is given twice on one side", "name each file once")


def compare(old: Sequence[Profile], new: Sequence[Profile]) -> Comparison:
    if not (old and new):
        raise DeepprofError("a side has no profile", "give at least one for each")
    for side in (old, new):
        _refuse_repeats(side)
    with_waits = min(side.run.waits_seen for side in (*old, *new)) >= _LEAST_WAITS_SEEN
    sides = side_by_side(old, new, with_waits)
    old_roots = _summaries(sides, range(len(old)))
    new_roots = _summaries(sides, range(len(old), len(sides.runs)))
    names = Names(sides.pairing.functions)
    only_old = _names(sides.pairing, names, list(old_roots.keys() - new_roots))
    only_new = _names(sides.pairing, names, list(new_roots.keys() - old_roots))
    shared = sorted(old_roots.keys() & new_roots)
    whole = {top for top in shared if len(old_roots[top] + new_roots[top]) == len(sides.runs)}
    partial = [top for top in shared if top not in whole]
    uncompared = [_uncompared(sides, names, top) for top in partial[:MOST_ROOTS]]
    if not len(common := tree.integers(sorted(whole))):
        raise DeepprofError(*uncompared) if uncompared else _nothing_in_common(only_old, only_new)

    effects = Effects(sides)
    changes, base_ns = ChangeList(effects), effects.base_ns[common]
    change_ns = effects.change_ns + effects.excused_ns * isinstance(effects.noise, Measured)
    worst_first = common[np.lexsort((-base_ns, -change_ns[common] / np.maximum(base_ns, 1)))]
    tops = worst_first[:MOST_ROOTS].tolist()
    roots = [
        _root(effects, changes, top, _times(old_roots[top]), _times(new_roots[top])) for top in tops
    ]
    notes, machine = sides.notes + _notes(effects, roots, with_waits), effects.noise.machine
    left_out = len(common) - len(roots)
    notes += uncompared
    found = Diff(
        roots, left_out, only_old, only_new, machine, notes, len(old), len(new), uncompared
    )
    return Comparison(found, effects, tops)


def diff(old: Profile, new: Profile) -> Diff:
    return compare([old], [new]).diff
