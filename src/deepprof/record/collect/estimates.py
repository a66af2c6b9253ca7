"""The times of one thread's calls that were only counted, and the hooks' share of all its times."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from deepprof.model import tree
from deepprof.model.profile import Costs, Table

Floats = NDArray[np.float64]
_LONGEST_NS = 2.0**52


def hook_costs(pair_ns: float) -> Costs:
    """From what two readings of the clock take."""
    return Costs(1.3 * pair_ns, 0.6 * pair_ns, 0.25 * pair_ns, 0.9 * pair_ns)


def _whole(ns: Floats) -> tree.Integers:
    return tree.integers(np.clip(ns, 0, _LONGEST_NS))


class PerCall(NamedTuple):
    """For each node, the mean over its calls."""

    estimated_ns: Floats
    hooks_ns: Floats
    """What its own hooks add to its caller's time."""
    inside_ns: Floats
    """The part of that which lies in its own time too."""


def estimate(nodes: Table, raw: Table, costs: Costs) -> PerCall:
    """Adds the untimed calls to `total_ns`, and fills in `untimed` and `overhead_ns`."""
    parent, calls, is_timed = nodes["parent"], nodes["calls"], raw["timed"] != 0
    timed = np.minimum(raw["timed_calls"].astype(np.float64) + (raw["opened"] != 0), calls)
    timed[parent < 0] = calls[parent < 0]
    untimed = calls - timed
    measured = nodes["total_ns"] * is_timed
    each_ns = measured / np.maximum(timed, 1) - costs.timed_inside_ns + costs.counted_ns / 2
    wanted = measured + _whole(untimed * each_ns * is_timed)
    nodes["total_ns"] = tree.fitted(parent, measured, wanted)
    nodes["untimed"] = untimed * is_timed

    hooks = timed * costs.timed_ns + untimed * costs.counted_ns
    inside = timed * costs.timed_inside_ns + untimed * costs.counted_ns / 2
    inside[parent < 0] = calls[parent < 0] * costs.root_inside_ns
    below = tree.subtree_sums(parent, _whole(hooks)) - _whole(hooks)
    nodes["overhead_ns"] = below + _whole(inside)
    each = 1 / np.maximum(calls, 1)
    return PerCall(
        (nodes["total_ns"] - measured) * (untimed > 0) * each, hooks * each, inside * each
    )


def estimate_cells(cells: Table, parent: NDArray[Any], per_call: PerCall) -> None:
    """The same for the bands' trees, with each node's calls taken to be timed alike in all."""
    node, calls = cells["node"], cells["calls"]
    cells["total_ns"] += _whole(calls * per_call.estimated_ns[node])
    place, sizes = tree.preorder(parent)
    key = tree.integers(cells["band"]) * (len(parent) + 1) + place[node]
    order = np.argsort(key)
    running = np.append(0, np.cumsum((calls * per_call.hooks_ns[node])[order]))
    first, end = (np.searchsorted(key[order], key + step) for step in (1, sizes[node]))
    cells["overhead_ns"] = _whole(running[end] - running[first] + calls * per_call.inside_ns[node])
