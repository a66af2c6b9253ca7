"""Which paths are called more or less often, for each call of their caller, beyond chance."""

from typing import NamedTuple

import numpy as np

from deepprof.analysis.diff.noise import STANDARD_ERRORS, difference
from deepprof.analysis.diff.path_statistics import Floats, Mask, Sample, ratio, subtree_sums
from deepprof.analysis.diff.sides import Sides
from deepprof.model import tree

# A count that is not the same in every call may depend on timing, and so drift with the machine:
# most of all that of a rare path, or of one that waits.
_DRIFT, _RARE_DRIFT, _WAITING_DRIFT = 1.05, 1.5, 2.0
_RARE, _POLLS = 0.1, 10
# With fewer calls of the caller, a whole number of calls for each is no sign of a rule.
_FEWEST_CALLERS = 5
_LOG_UNIT = 2.0**-32


class CountChanges(NamedTuple):
    """For each path."""

    differs: Mask
    """Both sides have its caller, and they call it at different rates."""
    certain: Mask
    """And that is not chance."""
    growth: Floats
    """The factor by which the certain changes, at it and above it, multiply its calls.

    For a path that only one side has, it is that of the nearest caller that both have.
    """


def _call_ns(parent: tree.Integers, side: Sample, own_ns: Floats, at: tree.Integers) -> Floats:
    """A call of each path in `at`, with all under it."""
    return ratio(subtree_sums(parent, own_ns * side.calls)[at], side.calls[at])


def _beyond_chance(old: Sample, new: Sample, at: tree.Integers, callers: tree.Integers) -> Mask:
    """Poisson's test, widened for calls that come in clumps."""
    before, after = old.calls[callers], new.calls[callers]
    pooled = (old.calls[at] + new.calls[at]) / (before + after)
    clump = np.maximum.reduce(
        [s.calls[at] * (s.clumping[at] - s.clumping[callers]) for s in (old, new)], initial=1
    )
    variance = pooled * clump * (1 / before + 1 / after)
    gap = new.calls[at] / after - old.calls[at] / before
    return np.asarray(gap**2 > STANDARD_ERRORS**2 * variance)


def _certain(parent: tree.Integers, old: Sample, new: Sample, at: tree.Integers) -> Mask:
    callers, both = parent[at], np.concatenate([at, parent[at]])
    before, after = (side.calls[at] / side.calls[callers] for side in (old, new))
    low, high = np.minimum(before, after), np.maximum(before, after)
    (old_ns, old_caller_ns), (new_ns, new_caller_ns) = (
        np.split(_call_ns(parent, side, side.own_ns + side.hooks_ns, both), 2)
        for side in (old, new)
    )
    blocked_ns = sum(_call_ns(parent, side, side.blocked_ns, at) for side in (old, new))
    drift = np.where(low < _RARE, _RARE_DRIFT, _DRIFT)
    drift[2 * blocked_ns > old_ns + new_ns] = _WAITING_DRIFT

    whole = (before % 1 == 0) & (after % 1 == 0)
    enough = np.minimum(old.calls[callers], new.calls[callers]) >= _FEWEST_CALLERS
    clear = (whole & (high >= _RARE_DRIFT * low)) | _beyond_chance(old, new, at, callers)
    # A loop that polls until a deadline makes more calls on a faster machine, in the same time.
    expected = (after - before) * old_ns
    fills_time = (low >= _POLLS) & (2 * np.abs(new_caller_ns - old_caller_ns) < np.abs(expected))
    return np.asarray((whole & enough) | (clear & (high > drift * low) & ~fills_time))


def _in_every_run(sides: Sides, at: tree.Integers) -> Mask:
    callers = sides.pairing.parent[at]
    rates = np.array([ratio(run.calls[at], run.calls[callers]) for run in sides.runs])
    old, new = rates[: sides.old_runs], rates[sides.old_runs :]
    apart = (old.max(axis=0) < new.min(axis=0)) | (new.max(axis=0) < old.min(axis=0))
    value, reach = difference(sides, rates)
    return np.asarray(apart & (np.abs(value) > reach))


def count_changes(sides: Sides) -> CountChanges:
    parent, old, new = sides.pairing.parent, sides.before, sides.after
    before, after = old.calls[parent], new.calls[parent]
    differs = (parent >= 0) & (before > 0) & (after > 0) & (old.calls * after != new.calls * before)
    certain, growth = np.zeros_like(differs), np.ones(len(parent))
    if differs.any():
        at, several = np.flatnonzero(differs), min(sides.run_counts) > 1
        certain[at] = _in_every_run(sides, at) if several else _certain(parent, old, new, at)
        steps = np.flatnonzero(certain & (old.calls > 0) & (new.calls > 0))
        growth[steps] = (new.calls * before)[steps] / (old.calls * after)[steps]
        growth = np.exp(tree.path_sums(parent, np.log(growth) / _LOG_UNIT) * _LOG_UNIT)
    return CountChanges(differs, certain, growth)
