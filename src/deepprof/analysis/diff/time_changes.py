"""Which paths take more or less time for each call than chance and the machine can explain."""

from typing import NamedTuple

import numpy as np

from deepprof.analysis.diff.evidence import Evidence, Roots
from deepprof.analysis.diff.machine import MOST_EXCUSED, MOST_EXCUSED_IF_QUIET, Machine
from deepprof.analysis.diff.pairing import Pairing
from deepprof.analysis.diff.path_statistics import (
    Floats,
    Mask,
    Sample,
    ratio,
    subtree_sums,
    sums_by,
)
from deepprof.model import tree

# Between runs, the usual calls of the steadiest code may drift by this share of their time. Code
# whose calls differ within a run drifts more, and so does any code when other functions have moved.
_DRIFT, _PER_SCATTER, _PER_UNEVENNESS = 0.25, 2.0, 1.0
_QUIET_DRIFT = MOST_EXCUSED_IF_QUIET - 1
# A mean drifts further, and most where it waits for something else. Interrupts make a tail.
_MEAN_DRIFT, _WAITING_DRIFT, _TAIL_DRIFT = MOST_EXCUSED - 1, 1.5, 0.25
# A drastic change: to four times the time, of a call that is long enough to be timed every time.
_DRASTIC_TIMES, _DRASTIC_NS = 3, 500
# A change must exceed the hooks' own cost, which is taken to be at least this for a call.
_LEAST_HOOKS_NS = 10
# So few calls cannot show that one of them met a pause of the virtual machine.
_FEWEST_REACHED, _PAUSE_NS = 3, 10e6


class TimeChanges(NamedTuple):
    """For each path."""

    gap_ns: Floats
    """The change of its self time in an invocation, less the machine's part."""
    owner: tree.Integers
    """The path at which its change is reported, or -1 if that may be noise."""


def _gap(old_ns: Floats, new_ns: Floats, waiting: Floats, factor: float) -> Floats:
    """Some code is not touched by what slows the rest, so anything up to `factor` is excused."""
    plain = new_ns - old_ns
    scaled = new_ns * (waiting + (1 - waiting) / factor) - old_ns
    return np.asarray(np.clip(0, np.minimum(plain, scaled), np.maximum(plain, scaled)))


def _hooks_ns(parent: tree.Integers, old: Sample, new: Sample) -> Floats:
    calls = np.maximum(old.calls + new.calls, 1)
    hooked = 1 + sums_by(parent + 1, calls, len(parent) + 1)[1:] / calls
    return np.maximum(np.maximum(old.hooks_ns, new.hooks_ns), _LEAST_HOOKS_NS * hooked)


def _mean_drift(pairing: Pairing, old: Sample, new: Sample, rate: Floats, gap: Floats) -> Floats:
    """In an invocation. It depends on whether the gap is in waiting, in a tail or in all calls."""
    lesser, tail = old.own_ns + np.minimum(gap, 0), np.minimum(old.tail_ns, new.tail_ns)
    waited, in_tail = (
        np.clip(ratio(change * gap, gap**2), 0, 1)
        for change in (new.blocked_ns - old.blocked_ns, new.tail_ns - old.tail_ns)
    )
    running = _MEAN_DRIFT * (lesser + in_tail * (tail - lesser)) + _TAIL_DRIFT * in_tail * lesser
    # A program that waits for another thread or a disk does so now at one place, now at another.
    blocked = np.minimum(
        *(sums_by(pairing.root, s.blocked_ns * s.rate, len(rate))[pairing.root] for s in (old, new))
    )
    # And a thread that is pre-empted may hold a lock.
    before, after = (ratio(s.preempted_ns, s.calls)[pairing.root] for s in (old, new))
    waiting = _WAITING_DRIFT * blocked + np.where(gap > 0, after, before)
    return running * rate * (1 - waited) + waiting * waited


def _evidence(pairing: Pairing, old: Sample, new: Sample, rate: Floats, at: Machine) -> Evidence:
    waiting = ratio(new.blocked_ns, new.own_ns)
    gap = _gap(old.own_ns, new.own_ns, waiting, at.factor)
    usual_gap = _gap(old.usual_ns, new.usual_ns, waiting, at.factor)
    lesser, usual = old.own_ns + np.minimum(gap, 0), old.usual_ns + np.minimum(usual_gap, 0)

    doubt = _hooks_ns(pairing.parent, old, new) / min(at.factor, 1)
    # A pause can only have added to the slower side.
    few = np.where(gap > 0, new.reached, old.reached) < _FEWEST_REACHED
    scatter = np.minimum(ratio(old.scatter_ns, old.usual_ns), ratio(new.scatter_ns, new.usual_ns))
    least = _QUIET_DRIFT if at.quiet else _DRIFT
    share = least + _PER_SCATTER * scatter + _PER_UNEVENNESS * at.unevenness * (1 - waiting)
    drift = _mean_drift(pairing, old, new, rate, gap)
    return Evidence(
        gap_ns=gap * rate,
        drift_ns=drift + doubt * rate,
        variance=(old.variance + new.variance) * rate**2,
        usual_gap_ns=usual_gap * rate,
        usual_drift_ns=(np.minimum(share, _MEAN_DRIFT) * usual + doubt) * rate,
        lone_ns=np.abs(gap) * rate * few,
        drastic_ns=(_DRASTIC_TIMES * lesser + _DRASTIC_NS) * rate,
    )


def _by_function(
    pairing: Pairing, evidence: Evidence, roots: Roots, among: Mask, owner: tree.Integers
) -> None:
    """A function on many paths may be too small to tell on each. Its largest path stands for it."""
    tops = np.cumsum(pairing.parent < 0) - 1
    group = tops[pairing.root] * len(pairing.functions) + pairing.label
    if group.max() > 4 * len(group):
        group = np.unique(group, return_inverse=True)[1]
    count = int(group.max()) + 1
    root = np.zeros(count, np.int64)
    root[group] = pairing.root
    holds = evidence.holds_for_sums(
        lambda values: sums_by(group, values * among, count), root, roots
    )
    paths = np.flatnonzero(holds[group] & among)
    paths = paths[np.argsort(np.abs(evidence.gap_ns[paths]))]
    largest = np.zeros(count, np.int64)
    np.maximum.at(largest, group[paths], np.arange(len(paths)))
    owner[paths] = paths[largest[group[paths]]]


def time_changes(
    pairing: Pairing, old: Sample, new: Sample, rate: Floats, root_ns: Floats, at: Machine
) -> TimeChanges:
    """`rate` is the calls in an invocation, and 0 for a path that only one side has."""
    parent, shared = pairing.parent, rate > 0
    roots = Roots(root_ns, _PAUSE_NS / np.maximum(np.minimum(old.calls, new.calls), 1))
    evidence = _evidence(pairing, old, new, rate, at)
    alone = evidence.holds_for_sums(lambda values: values, pairing.root, roots)
    owner = np.where(alone, np.arange(len(parent)), -1)
    _by_function(pairing, evidence, roots, shared & (owner < 0), owner)

    rest = shared & (owner < 0)
    holds = evidence.holds_for_sums(
        lambda values: subtree_sums(parent, values * rest), pairing.root, roots
    )
    if holds.any():
        nearest = tree.nearest_marked(parent, holds)
        owner = np.where(rest & holds[nearest], nearest, owner)
    return TimeChanges(evidence.gap_ns, owner)
