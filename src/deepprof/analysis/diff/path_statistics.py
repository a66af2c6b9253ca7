"""What one profile says of each path, and how firmly: its bands are the sample."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from deepprof.analysis.diff.band_forest import band_forest
from deepprof.analysis.diff.pairing import Pairing
from deepprof.model import tree
from deepprof.model.profile import Tables

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

# A stall takes this many times a path's mean, and this share of all its time. So few of them
# could prove nothing, and would only hide what the other calls show.
_STALL_TIMES, _STALL_SHARE, _MOST_STALLS = 3, 0.02, 6
_TRIMMED = 0.2


class Sample(NamedTuple):
    """For each path of a pairing, over the invocations that finished with a tree."""

    invocations: Floats
    """Those of its root."""
    calls: Floats
    reached: Floats
    """The invocations that called it, at most."""
    clumping: Floats
    """The relative variance of `calls` that is due to some invocations making more than others."""
    own_ns: Floats
    """The self time of a call, without pre-emptions and `stalled_ns`."""
    stalled_ns: Floats
    """What the stalls that are left out would add to `own_ns`."""
    blocked_ns: Floats
    """The part of `own_ns` that is waiting."""
    hooks_ns: Floats
    """What the correction took from `own_ns`."""
    variance: Floats
    """Of `own_ns`, which is a mean."""
    preempted_ns: Floats
    """At a root: in all its invocations, anywhere."""

    @property
    def rate(self) -> Floats:
        return ratio(self.calls, self.invocations)


def ratio(above: NDArray[Any], below: NDArray[Any]) -> Floats:
    """0 where it is not defined."""
    return np.asarray(np.divide(above, below, out=np.zeros(len(above)), where=below > 0))


def sums_by(group: NDArray[Any], values: NDArray[Any], groups: int) -> Floats:
    return np.asarray(np.bincount(group, values, groups), np.float64)


def subtree_sums(parent: tree.Integers, values: Floats) -> Floats:
    """In fixed point, as the kernels take integers."""
    unit = max(float(np.abs(values).sum()), 1) / 2**60
    return tree.subtree_sums(parent, values / unit).astype(np.float64) * unit


class _Cells(NamedTuple):
    path: tree.Integers
    calls: Floats
    reached: Floats
    own_ns: Floats
    blocked_ns: Floats


def _stalls(cells: _Cells, mean_ns: Floats, all_calls: Floats) -> Mask:
    """The cells of the few calls that are far longer than all others of their path."""
    path, calls, reached, own, _ = cells
    long = own > _STALL_TIMES * mean_ns[path] * calls
    stalls = long & (own > _STALL_SHARE * mean_ns[path] * all_calls[path] * reached)
    if stalls.any():
        size = ratio(*(sums_by(path, values * stalls, 0) for values in (own, reached)))
        alike = long & (_STALL_TIMES * own > size[path] * reached)
        stalls &= (sums_by(path, reached * alike, 0) <= _MOST_STALLS)[path]
    return np.asarray(stalls)


def _add_spread(side: Sample, cells: _Cells, duration_ns: Floats, with_stalls: bool) -> None:
    """Fills in what only several cells of a path can show. `duration_ns` is each cell's band's."""
    stays = with_stalls | ~_stalls(cells, side.own_ns, side.calls)
    paths, path = np.unique(cells.path, return_inverse=True)
    calls, own = cells.calls * stays, cells.own_ns * stays

    def mean(values: Floats, over: Floats = calls) -> Floats:
        return ratio(sums_by(path, values, 0), sums_by(path, over, 0))

    own_ns = mean(own)
    side.stalled_ns[paths] = (side.own_ns[paths] - own_ns) * (not with_stalls)
    side.own_ns[paths] = own_ns
    side.blocked_ns[paths] = mean(cells.blocked_ns * stays)
    off = own - own_ns[path] * calls
    # All that a band has far above the mean may be one invocation's, which its duration bounds.
    lump = np.where(4 * off > own, np.minimum(off, duration_ns), ratio(off, cells.reached))
    side.variance[paths] = ratio(mean(off * lump), sums_by(path, calls, 0))


def sample(
    tables: Tables, pairing: Pairing, place: tree.Integers, with_waits: bool, with_stalls: bool
) -> Sample:
    waits, count = tables.waits if with_waits else tables.waits[:0], len(pairing.parent)
    rows, parent, running, blocked = band_forest(tables, waits)
    path, calls = place[rows["node"]], rows["calls"].astype(float)
    top = tree.nearest_marked(parent, parent < 0)
    cells = _Cells(
        path,
        calls,
        np.minimum(calls, calls[top]),
        (running + blocked).astype(float),
        blocked.astype(float),
    )
    all_calls = sums_by(path, calls, count)
    each = ratio(np.ones(count), all_calls)
    own_ns, invocations = sums_by(path, cells.own_ns, count) * each, all_calls[pairing.root]
    squares = sums_by(path, ratio(calls**2, cells.reached), count)
    hooks = sums_by(path, tree.self_time(parent, rows["overhead_ns"]), count)
    side = Sample(
        invocations=invocations,
        calls=all_calls,
        reached=sums_by(path, cells.reached, count),
        clumping=squares * each**2 - each[pairing.root],
        own_ns=own_ns,
        stalled_ns=np.zeros(count),
        blocked_ns=sums_by(path, cells.blocked_ns, count) * each,
        hooks_ns=np.maximum(hooks, 0) * each,
        variance=np.zeros(count),
        preempted_ns=sums_by(pairing.root[place[waits["node"]]], waits["preempted_ns"], count),
    )
    several = np.flatnonzero(np.bincount(path)[path] > 1)
    duration_ns = ratio(rows["total_ns"][top[several]], calls[top[several]])
    _add_spread(side, _Cells._make(column[several] for column in cells), duration_ns, with_stalls)
    return side


def trimmed_off(runs: int) -> int:
    """How many at each end do not count."""
    return int(_TRIMMED * runs)


def pooled(runs: Sequence[Sample], root: tree.Integers) -> Sample:
    """As if they were one run. Times leave out the runs in which the root was slowest or fastest,
    so a path that only those have takes none."""
    if len(runs) == 1:
        return runs[0]
    each = Sample._make(np.array(column) for column in zip(*runs, strict=True))
    sums = Sample._make(column.sum(axis=0) for column in each)
    totals = np.array([sums_by(root, run.rate * run.own_ns, len(root)) for run in runs])
    rank, cut = totals.argsort(axis=0).argsort(axis=0)[:, root], trimmed_off(len(runs))
    kept = each.calls * ((rank >= cut) & (rank < len(runs) - cut))

    def mean(column: Floats, calls: Floats = kept, power: int = 1) -> Floats:
        weights = calls / np.maximum(calls.sum(axis=0), 1)
        return np.asarray((column * weights**power).sum(axis=0))

    return sums._replace(
        own_ns=mean(each.own_ns),
        stalled_ns=mean(each.stalled_ns),
        blocked_ns=mean(each.blocked_ns),
        hooks_ns=mean(each.hooks_ns),
        variance=mean(each.variance, power=2),
        clumping=mean(each.clumping, each.calls, 2),
    )
