"""How fast the machine was in each run, with the functions as each other's control."""

from collections.abc import Sequence

import numpy as np

from deepprof.analysis.diff.path_statistics import Floats, Mask, Sample, sums_by
from deepprof.model import tree

_SMALLEST_CONTROL, _FEWEST_CONTROLS = 0.01, 2


def votes(label: tree.Integers, runs: Sequence[Sample], steady: Mask) -> Floats:
    """For each run and function: the logarithm of its CPU time over its usual one.

    A function has one vote however long it takes and however many paths it is on, so that a change
    to it cannot pass for the machine. The small ones have one together. Times are raw, since each
    run has a correction of its own. `steady` are the paths whose counts did not change.
    """
    calls = np.min([run.calls for run in runs], axis=0) * steady
    times = np.array(
        [sums_by(label, calls * (r.own_ns - r.blocked_ns + r.hooks_ns), 0) for r in runs]
    )
    least = _SMALLEST_CONTROL * times[0].sum()
    large = times[0] > least
    times = np.column_stack([times[:, large], times[:, ~large].sum(axis=1)])
    logs = np.log(times[:, (times[0] > least) & (times > 0).all(axis=0)])
    return np.asarray(logs - np.median(logs, axis=0))


def slowness(votes: Floats) -> Floats:
    """Of each run, as a logarithm. Of two middle votes, the one that excuses less."""
    if (count := votes.shape[1]) < _FEWEST_CONTROLS:
        return np.zeros(len(votes))
    ordered = np.sort(votes, axis=1)
    return np.asarray(np.clip(0, ordered[:, (count - 1) // 2], ordered[:, count // 2]))
