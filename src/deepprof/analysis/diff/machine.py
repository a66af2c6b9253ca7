"""How the machine's speed differed between two runs, with the functions as each other's control."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from deepprof.analysis.diff.path_statistics import Floats, Mask, Sample, sums_by
from deepprof.analysis.summary import Spread
from deepprof.model import tree
from deepprof.model.profile import Profile

MOST_EXCUSED = 1.75
# A neighbour on the same core can halve the speed of a loop that keeps all its units busy.
_MOST_EXCUSED_IN_RERUN, _UNEVENNESS_IN_RERUN = 2.5, 0.4
_OVERLAP = 1.25
_SMALLEST_CONTROL, _MANY_CONTROLS = 0.01, 5
_FEWEST_REACHED = 3
# Functions with this share of the time refute a change of speed if they made under half of it.
_WITNESS_SHARE, _UNMOVED = 0.2, 0.5
# What slows a machine comes and goes, and so scatters the calls of a run. Two runs that scatter
# less than this saw it at much the same speed.
_QUIET_SCATTER, _FEWEST_QUIET = 0.015, 20
MOST_EXCUSED_IF_QUIET = 1.2


class Machine(NamedTuple):
    factor: float = 1.0
    """New CPU time over old, for the same work."""
    unevenness: float = 0.0
    """How far the functions typically lie from that, as a logarithm; or may, in a rerun."""
    unexcused: float = 1.0
    """The factor that they share, if it is too large to be the machine's."""
    quiet: bool = False
    """Two builds ran on one host, and neither run shows a sign of disturbance."""


class Rerun(NamedTuple):
    """Evidence of whether only the machine differed."""

    same_code: bool
    """One build ran one command twice."""
    overlapping: bool
    """And each run often saw the other's typical time."""
    rebuilt: bool
    """Two builds ran on one host."""

    @classmethod
    def of(cls, old: Profile, new: Profile, spreads: Iterable[tuple[Spread, Spread]]) -> "Rerun":
        old_ids, new_ids = ({module.build_id for module in side.modules} for side in (old, new))
        known = all(old_ids or [""]) and all(new_ids or [""])
        same = known and old_ids == new_ids and old.run.command == new.run.command
        rebuilt = known and old_ids != new_ids and old.run.host == new.run.host
        near = (max(a.p50_ns, b.p50_ns) <= _OVERLAP * min(a.p90_ns, b.p90_ns) for a, b in spreads)
        return cls(same, same and all(near), rebuilt)


def _is_quiet(side: Sample, calls: Floats) -> bool:
    running = calls @ np.maximum(side.usual_ns - side.blocked_ns, 0)
    enough = calls * (side.invocations >= _FEWEST_QUIET) @ side.usual_ns
    return bool(
        calls @ side.scatter_ns < _QUIET_SCATTER * running and 2 * enough > calls @ side.usual_ns
    )


def _borne_out(middle: float, logs: Floats, weights: Floats) -> float:
    """`middle`; or, if much of the time did not follow it, as much as that did. As logarithms."""
    if not middle:
        return middle
    order = np.argsort(logs / middle)
    witness = order[np.searchsorted(np.cumsum(weights[order]), _WITNESS_SHARE * weights.sum())]
    followed = float(logs[witness] / middle)
    return middle * max(followed, 0) if followed < _UNMOVED else middle


def machine(label: tree.Integers, old: Sample, new: Sample, steady: Mask, rerun: Rerun) -> Machine:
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
    usual = (sums_by(label, calls * (s.usual_ns + s.hooks_ns), 0) for s in (old, new))
    before, after, usual_before, usual_after = (
        np.append(ns[large], ns[~large].sum()) for ns in (before, after, *usual)
    )
    votes = (before > _SMALLEST_CONTROL * before.sum()) & (after > 0)
    quiet = rerun.rebuilt and _is_quiet(old, calls) and _is_quiet(new, calls)
    if votes.sum() < (1 if rerun.overlapping else 2):
        return Machine(quiet=quiet)
    before, after = before[votes], after[votes]
    logs = np.log(after / before)
    low, high = np.sort(logs)[[(len(logs) - 1) // 2, len(logs) // 2]]
    middle = float(np.clip(0, low, high))
    unevenness = float(np.sort(np.abs(logs - middle))[(len(logs) - 1) // 2])
    if not rerun.same_code:
        # A stall can spoil a mean, so a function has moved if either that or its usual calls have.
        usual_logs = np.log(np.maximum(usual_after, 1) / np.maximum(usual_before, 1))[votes]
        moves = (np.maximum if middle > 0 else np.minimum)(logs, usual_logs)
        # The shares are the faster run's, so that it does not matter which profile comes first.
        middle = _borne_out(middle, moves, before if middle > 0 else after)
    surely = rerun.overlapping or (rerun.same_code and len(logs) >= _MANY_CONTROLS)
    most = _MOST_EXCUSED_IN_RERUN if surely else MOST_EXCUSED_IF_QUIET if quiet else MOST_EXCUSED
    if abs(middle) > np.log(most):
        return Machine(unexcused=float(np.exp(middle)), quiet=quiet)
    unevenness = max(unevenness, _UNEVENNESS_IN_RERUN * rerun.overlapping)
    return Machine(float(np.exp(middle)), unevenness, quiet=quiet)
