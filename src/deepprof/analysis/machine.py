"""How the machine's speed differed between two runs, with the functions as each other's control."""

from typing import NamedTuple

import numpy as np

from deepprof.analysis.samples import Marks, Sample, sums_by
from deepprof.profile import tree

MOST_EXCUSED = 1.75
_SMALLEST_CONTROL = 0.01
_FEWEST_REACHED = 3


class Machine(NamedTuple):
    factor: float = 1.0
    """New CPU time over old, for the same work."""
    unevenness: float = 0.0
    """How far the functions typically lie from that, as a logarithm."""
    unexcused: float = 1.0
    """The factor that they share, if it is too large to be the machine's."""


def machine(label: tree.Integers, old: Sample, new: Sample, steady: Marks) -> Machine:
    """`steady` are the paths whose counts did not change.

    A function has one vote however long it takes and however many paths it is on, so that a change
    to it cannot pass for the machine. Times are raw, since each run has a correction of its own.
    """
    calls = np.minimum(old.calls, new.calls) * steady
    calls *= np.minimum(old.reached, new.reached) >= np.minimum(_FEWEST_REACHED, old.invocations)
    before, after = (
        sums_by(label, calls * (side.own_ns - side.blocked_ns + side.hooks_ns), 0)
        for side in (old, new)
    )
    large = (before > _SMALLEST_CONTROL * before.sum()) & (after > 0)
    votes = list(after[large] / before[large])
    if before[~large].sum() > _SMALLEST_CONTROL * before.sum() and after[~large].any():
        votes.append(after[~large].sum() / before[~large].sum())
    if len(votes) < 2:
        return Machine()
    logs = np.sort(np.log(votes))
    middle = float(np.clip(0, logs[(len(logs) - 1) // 2], logs[len(logs) // 2]))
    if abs(middle) > np.log(MOST_EXCUSED):
        return Machine(unexcused=float(np.exp(middle)))
    distances = np.sort(np.abs(logs - middle))
    return Machine(float(np.exp(middle)), float(distances[(len(logs) - 1) // 2]))
