"""How the machine's speed differed between two runs, with the functions as each other's control."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from deepprof.analysis.samples import Marks, Sample, sums_by
from deepprof.analysis.summary import Spread
from deepprof.profile import tree
from deepprof.profile.model import Profile

MOST_EXCUSED = 1.75
# A neighbour on the same core can halve the speed of a loop that keeps all its units busy.
_MOST_EXCUSED_IN_RERUN, _UNEVENNESS_IN_RERUN = 2.5, 0.4
_OVERLAP = 1.25
_SMALLEST_CONTROL, _MANY_CONTROLS = 0.01, 5
_FEWEST_REACHED = 3


class Machine(NamedTuple):
    factor: float = 1.0
    """New CPU time over old, for the same work."""
    unevenness: float = 0.0
    """How far the functions typically lie from that, as a logarithm; or may, in a rerun."""
    unexcused: float = 1.0
    """The factor that they share, if it is too large to be the machine's."""


class Rerun(NamedTuple):
    """Evidence that only the machine differed."""

    same_code: bool
    """One build ran one command twice."""
    overlapping: bool
    """And each run often saw the other's typical time."""

    @classmethod
    def of(cls, old: Profile, new: Profile, spreads: Iterable[tuple[Spread, Spread]]) -> "Rerun":
        old_ids, new_ids = ({module.build_id for module in side.modules} for side in (old, new))
        same = old_ids == new_ids and all(old_ids or [""]) and old.run.command == new.run.command
        near = (max(a.p50_ns, b.p50_ns) <= _OVERLAP * min(a.p90_ns, b.p90_ns) for a, b in spreads)
        return cls(same, same and all(near))


def machine(label: tree.Integers, old: Sample, new: Sample, steady: Marks, rerun: Rerun) -> Machine:
    """`steady` are the paths whose counts did not change.

    A function has one vote however long it takes and however many paths it is on, so that a change
    to it cannot pass for the machine. Times are raw, since each run has a correction of its own,
    and leave out waiting and tails.
    """
    calls = np.minimum(old.calls, new.calls) * steady
    calls *= np.minimum(old.reached, new.reached) >= np.minimum(_FEWEST_REACHED, old.invocations)
    before, after = (
        sums_by(label, calls * (s.own_ns - np.maximum(s.blocked_ns, s.tail_ns) + s.hooks_ns), 0)
        for s in (old, new)
    )
    large = (before > _SMALLEST_CONTROL * before.sum()) & (after > 0)
    votes = list(after[large] / before[large])
    if before[~large].sum() > _SMALLEST_CONTROL * before.sum() and after[~large].any():
        votes.append(after[~large].sum() / before[~large].sum())
    if len(votes) < (1 if rerun.overlapping else 2):
        return Machine()
    logs = np.sort(np.log(votes))
    middle = float(np.clip(0, logs[(len(logs) - 1) // 2], logs[len(logs) // 2]))
    surely = rerun.overlapping or (rerun.same_code and len(votes) >= _MANY_CONTROLS)
    if abs(middle) > np.log(_MOST_EXCUSED_IN_RERUN if surely else MOST_EXCUSED):
        return Machine(unexcused=float(np.exp(middle)))
    unevenness = float(np.sort(np.abs(logs - middle))[(len(logs) - 1) // 2])
    return Machine(float(np.exp(middle)), max(unevenness, _UNEVENNESS_IN_RERUN * rerun.overlapping))
