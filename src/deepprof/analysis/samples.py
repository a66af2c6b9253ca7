"""What one profile says of each path, and how firmly: its bands are the sample."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from deepprof.analysis.pairing import Pairing
from deepprof.profile import histogram, tree
from deepprof.profile.correction import true_ns
from deepprof.profile.merge import by_node_and
from deepprof.profile.model import Table, Tables

Floats = NDArray[np.float64]
Marks = NDArray[np.bool_]

# A stall takes this many times a path's mean, and this share of all its time. So few of them
# could prove nothing, and would only hide what the other calls show.
_STALL_TIMES, _STALL_SHARE, _MOST_STALLS = 3, 0.02, 6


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
    """The self time of a call, without pre-emptions and stalls."""
    blocked_ns: Floats
    """The part of `own_ns` that is waiting."""
    hooks_ns: Floats
    """What the correction took from `own_ns`."""
    variance: Floats
    """Of `own_ns`, which is a mean."""
    calm_ns: Floats
    """The self time of the calls that take no longer than the mean. Noise only ever adds time."""
    scatter_ns: Floats
    """How far those calls lie from `calm_ns`, on average."""

    @property
    def rate(self) -> Floats:
        return ratio(self.calls, self.invocations)


def ratio(above: NDArray[Any], below: NDArray[Any]) -> Floats:
    """0 where it is not defined."""
    return np.divide(above, below, out=np.zeros(len(above)), where=below > 0)


def sums_by(group: NDArray[Any], values: NDArray[Any], groups: int) -> Floats:
    return np.asarray(np.bincount(group, values, groups), np.float64)


def subtree_sums(parent: tree.Integers, values: Floats) -> Floats:
    """In fixed point, as the kernels take integers."""
    unit = float(np.abs(values).sum()) / 2**60
    return tree.subtree_sums(parent, values / unit) * unit if unit > 1e-300 else 0 * values


def _key(node: NDArray[Any], band: NDArray[Any]) -> tree.Integers:
    return tree.integers(node) * histogram.BANDS + band


def _find(keys: tree.Integers, wanted: tree.Integers) -> tree.Integers:
    """Places in the sorted `keys`, or -1."""
    at = np.searchsorted(keys, wanted)
    return np.where(np.append(keys, -1)[at] == wanted, at, -1)


def _forest(tables: Tables) -> tuple[Table, tree.Integers, tree.Integers]:
    """The cells as one forest, with a tree for each band: their keys and their parents."""
    cells = tables.cells
    keys = _key(cells["node"], cells["band"])
    if (np.diff(keys) <= 0).any():
        cells = by_node_and(cells, "band")
        keys = _key(cells["node"], cells["band"])
    callers = tree.integers(tables.nodes["parent"])[cells["node"]]
    return cells, keys, np.where(callers < 0, -1, _find(keys, _key(callers, cells["band"])))


def _own_times(
    tables: Tables, cells: Table, keys: tree.Integers, parent: tree.Integers, waits: Table
) -> tuple[tree.Integers, tree.Integers]:
    """For each cell, the self time on the CPU and the self time blocked."""
    running, blocked = true_ns(cells), np.zeros(len(cells), np.int64)
    if len(waits):
        at = _find(keys, _key(waits["node"], waits["band"])) + 1
        blocked, preempted = (
            tree.sums_by(at, waits[column], len(cells) + 1)[1:]
            for column in ("blocked_ns", "preempted_ns")
        )
        running -= tree.subtree_sums(parent, blocked + preempted)
    running = np.maximum(running, 0)
    # A call that was only counted has an estimate, which knows nothing of a slow callee.
    measured = running * (tables.nodes["untimed"] == 0)[cells["node"]]
    return tree.self_time(parent, tree.fitted(parent, measured, running)), blocked


def sample(tables: Tables, pairing: Pairing, place: tree.Integers, with_waits: bool) -> Sample:
    cells, keys, parent = _forest(tables)
    path, calls = place[cells["node"]], cells["calls"].astype(float)

    def total(values: NDArray[Any]) -> Floats:
        return sums_by(path, values, len(pairing.parent))

    running, blocked = _own_times(
        tables, cells, keys, parent, tables.waits[: None if with_waits else 0]
    )
    own = (running + blocked).astype(float)
    reached = np.minimum(calls, calls[tree.nearest_marked(parent, parent < 0)])
    all_calls, all_reached, all_own = total(calls), total(reached), total(own)

    stalled = own > _STALL_TIMES * ratio(all_own, all_calls)[path] * calls
    stalled &= own > _STALL_SHARE * all_own[path] * reached
    kept_calls, kept = all_calls, calls
    if stalled.any():
        stays = ~stalled | (total(reached * stalled) > _MOST_STALLS)[path]
        own, blocked, kept = own * stays, blocked * stays, calls * stays
        all_own, kept_calls = total(own), total(kept)
    each, weight = ratio(np.ones(len(kept_calls)), kept_calls), 1 / np.maximum(reached, 1)
    mean = all_own * each
    off = own - mean[path] * kept
    calm = kept * (off <= 1e-9 * own)
    calm_calls = total(calm)
    calm_own = own * (calm > 0)
    calm_ns = ratio(total(calm_own), calm_calls)
    invocations = all_calls[pairing.root]
    hooks = total(tree.self_time(parent, cells["overhead_ns"]))
    return Sample(
        invocations=invocations,
        calls=all_calls,
        reached=all_reached,
        clumping=ratio(total(calls**2 * weight), all_calls**2) - 1 / np.maximum(invocations, 1),
        own_ns=mean,
        blocked_ns=total(blocked) * each,
        hooks_ns=ratio(np.maximum(hooks, 0), all_calls),
        variance=total(off**2 * weight) * each**2,
        calm_ns=calm_ns,
        scatter_ns=ratio(total(np.abs(calm_own - calm_ns[path] * calm)), calm_calls),
    )
