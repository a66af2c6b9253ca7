"""How far two runs of the same code may lie apart: measured if there are several a side, and
otherwise assumed to be large."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from deepprof.analysis.diff.machine import slowness, votes
from deepprof.analysis.diff.path_statistics import Floats, Mask, Sample, ratio, sums_by, trimmed_off
from deepprof.analysis.diff.sides import Sides
from deepprof.analysis.ratios import students_t

Adding = Callable[[Floats], Floats]
"""From a value for each path, a sum for each set of paths."""

STANDARD_ERRORS = 3.5
# One run a side: how much slower the machine may make all code, or a function beyond that, or any
# code of one and the same build, or a wait.
MOST_EXCUSED, _DRIFT, _DRIFT_OF_ONE_BUILD, _WAITING_DRIFT = 1.75, 1.4, 2.5, 2.5
# So few calls cannot show that one of them met a pause of a virtual machine.
_FEWEST_REACHED, _PAUSE_NS = 3, 10e6
# Several runs: how far a path's change must exceed its interval, as there are many to choose from.
_MANY_PATHS = 1.5
# A function within this share of the others' speed stays one of the controls.
_SAME_SPEED = 0.05


class Noise(Protocol):
    machine: float
    """New CPU time over old, as far as that is put down to the machine."""
    gap_ns: Floats
    """For each path, the change of its self time in an invocation, less the machine's part."""
    smallest: float
    """The share of a root's time below which no change is reported."""

    def beyond(self, add: Adding) -> Mask:
        """Which sets of paths have changed by more than noise."""


def _of_one_build(sides: Sides) -> bool:
    kinds = {
        (frozenset(module.build_id for module in side.modules), tuple(side.run.command))
        for side in sides.profiles
    }
    return len(kinds) == 1 and all(kinds.pop()[0] or [""])


class Assumed:
    smallest = 0.08

    def __init__(self, sides: Sides, rate: Floats, steady: Mask) -> None:
        """`rate` is each path's calls in an invocation, and 0 if only one side has it."""
        old, new, root = sides.before, sides.after, sides.pairing.root
        same = _of_one_build(sides)
        factor = math.exp(np.diff(slowness(votes(sides.pairing.label, (old, new), steady)))[0])
        most = _DRIFT_OF_ONE_BUILD if same else MOST_EXCUSED
        self.machine = factor if 1 / most <= factor <= most else 1.0
        # Some code is not touched by what slows the rest, so anything up to the factor is excused.
        plain = new.own_ns - old.own_ns
        scaled = plain - (new.own_ns - new.blocked_ns) * (1 - 1 / self.machine)
        gap = np.clip(0, np.minimum(plain, scaled), np.maximum(plain, scaled))
        self.gap_ns, self._variance = gap * rate, (old.variance + new.variance) * rate**2

        def of_root(values: Floats) -> Floats:
            return sums_by(root, values, len(root))[root]

        lesser = old.own_ns + np.minimum(gap, 0)
        running = ((_DRIFT_OF_ONE_BUILD if same else _DRIFT) - 1) * lesser
        # A program waits now at one place, now at another, and for threads that are pre-empted.
        blocked = np.minimum(*(of_root(side.blocked_ns * side.rate) for side in (old, new)))
        before, after = (ratio(side.preempted_ns, side.calls)[root] for side in (old, new))
        waiting = (_WAITING_DRIFT - 1) * blocked + np.where(gap > 0, after, before)
        waited = np.clip(ratio((new.blocked_ns - old.blocked_ns) * gap, gap**2), 0, 1)
        hooks = np.maximum(old.hooks_ns, new.hooks_ns)
        self._drift_ns = (running * (1 - waited) + hooks) * rate + waiting * waited
        few = np.where(gap > 0, new.reached, old.reached) < _FEWEST_REACHED
        self._lone_ns = np.abs(self.gap_ns) * few
        self._pause_ns = _PAUSE_NS / max(min(s.invocations.max(initial=1) for s in (old, new)), 1)

    def beyond(self, add: Adding) -> Mask:
        size = np.abs(add(self.gap_ns)) - np.minimum(add(self._lone_ns), self._pause_ns)
        chance = STANDARD_ERRORS * np.sqrt(np.maximum(add(self._variance), 0))
        return np.asarray(size > np.maximum(add(self._drift_ns), chance))


class Difference(NamedTuple):
    """New less old, and half the width of its 95% confidence interval."""

    value: Floats
    reach: Floats


def _trimmed(values: Floats) -> tuple[Floats, Floats, int]:
    """Yuen's: the mean of the middle rows of each column, its variance, and how many they are."""
    ordered, cut = np.sort(values, axis=0), trimmed_off(len(values))
    kept = ordered[cut : len(values) - cut]
    squares = np.clip(ordered, kept[0], kept[-1]).var(axis=0) * len(values)
    return kept.mean(axis=0), squares / (len(kept) * (len(kept) - 1)), len(kept)


def difference(sides: Sides, values: Floats) -> Difference:
    """Of values with a row for each run. Runs that took turns are compared in pairs."""
    old, new = values[: sides.old_runs], values[sides.old_runs :]
    if sides.took_turns:
        value, variance, count = _trimmed(new - old)
        return Difference(value, students_t(count - 1) * np.sqrt(variance))
    (before, one, old_count), (after, other, new_count) = _trimmed(old), _trimmed(new)
    freedom = min(old_count, new_count) - 1
    return Difference(after - before, students_t(freedom) * np.sqrt(one + other))


class Measured:
    smallest = 0.01

    def __init__(self, sides: Sides, rate: Floats, steady: Mask) -> None:
        self._sides, runs = sides, sides.runs
        cast = votes(sides.pairing.label, runs, steady)
        # Even a median leans towards a function that has changed, so those are left out.
        value, reach = difference(sides, cast - slowness(cast)[:, None])
        factors = np.exp(slowness(cast[:, np.abs(value) <= np.maximum(reach, _SAME_SPEED)]))
        shared = difference(sides, np.log(factors))
        # A speed that the functions share is the machine's only if it comes and goes on both sides.
        if abs(shared.value) > shared.reach:
            factors = np.ones(len(runs))
        self._factors = factors / np.median(factors[: sides.old_runs])
        self.machine = math.exp(difference(sides, np.log(factors)).value)
        means = (sides.before,) * sides.run_counts[0] + (sides.after,) * sides.run_counts[1]
        self._times = rate * np.array(
            [
                np.where(run.calls > 0, self._evened(run, factor), mean.own_ns)
                for run, factor, mean in zip(runs, self._factors, means, strict=True)
            ]
        )
        self.gap_ns = difference(sides, self._times).value

    @staticmethod
    def _evened(run: Sample, factor: float) -> Floats:
        return run.blocked_ns + (run.own_ns - run.blocked_ns) / factor

    def of_sets(self, add: Adding) -> Difference:
        return difference(self._sides, np.array([add(row) for row in self._times]))

    def beyond(self, add: Adding) -> Mask:
        value, reach = self.of_sets(add)
        return np.asarray(np.abs(value) > _MANY_PATHS * reach)

    def totals(self, add: Adding, evened: bool) -> Floats:
        """For each run, the time in an invocation, with its own counts."""
        factors = self._factors if evened else np.ones(len(self._factors))
        each = zip(self._sides.runs, factors.tolist(), strict=True)
        return np.array([add(run.rate * self._evened(run, factor)) for run, factor in each])
