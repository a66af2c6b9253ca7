"""Drawing a function that calls itself over and over as one node."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from deepprof.model import tree
from deepprof.model.profile import NODE, Table, table

_SHORTEST_FOLDED = 4
_LONG_CYCLE = 6
_COUNTS = ("calls", "untimed", "inferred", "samples", "other_ns")


class Folded(NamedTuple):
    nodes: Table
    place: tree.Integers
    """Where each node of the original tree has gone."""
    recursive: NDArray[np.bool_]
    outer: NDArray[np.bool_]
    """The original nodes whose time counts. That of the others lies within theirs."""


def unfolded(nodes: Table) -> Folded:
    return Folded(
        nodes, np.arange(len(nodes)), np.zeros(len(nodes), bool), np.ones(len(nodes), bool)
    )


def fold_recursion(nodes: Table) -> Folded:
    """The node has the calls of all levels, the time of the outermost, and the callees of all."""
    parent, function = nodes["parent"], nodes["function"]
    repeats = (parent >= 0) & (function == function[parent])
    depth = tree.depths(parent)
    levels = depth - depth[tree.nearest_marked(parent, ~repeats)] + 1
    repeats &= np.isin(function, function[levels >= _SHORTEST_FOLDED])
    return _folded(nodes, repeats, tree.nearest_marked(parent, ~repeats))


def fold_cycles(nodes: Table) -> Folded:
    """The same for any long recursion, through other functions too. What is called from within it
    hangs under the innermost function that was new on its path."""
    parent, function = nodes["parent"], nodes["function"]
    first, depth = tree.outermost_alike(parent, function), tree.depths(parent)
    repeats = (depth > depth[first]) & np.isin(
        function, function[depth - depth[first] >= _LONG_CYCLE]
    )
    return _folded(nodes, repeats, first)


def _folded(nodes: Table, repeats: NDArray[np.bool_], first: tree.Integers) -> Folded:
    """Each of `repeats` is joined to its `first`."""
    if not repeats.any():
        return unfolded(nodes)
    parent, function, stays = nodes["parent"], nodes["function"], ~repeats
    outer = np.append(tree.renumbering(stays)[tree.nearest_marked(parent, stays)], -1)
    place = tree.number_paths(outer[parent[stays]], function[stays])[outer[:-1]]
    place[repeats] = place[first[repeats]]
    count = int(place.max()) + 1
    folded = table(
        NODE,
        **{c: tree.sums_by(place, nodes[c], count) for c in _COUNTS},
        **{c: tree.sums_by(place, nodes[c] * stays, count) for c in ("total_ns", "overhead_ns")},
    )
    folded["function"][place] = function
    folded["parent"][place[stays]] = np.append(place, -1)[parent[stays]]
    return Folded(folded, place, tree.sums_by(place, repeats, count) > 0, stays)
