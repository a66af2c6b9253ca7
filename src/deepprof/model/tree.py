"""Trees as arrays: `parent` holds each node's parent, which comes before it, or -1 for a root."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepprof.model.kernels import kernel

Integers = NDArray[np.int64]


def integers(values: Any) -> Integers:
    """A fresh, flat copy, as kernels need."""
    return np.array(values, np.int64)


@kernel
def _number_paths(parent: Any, label: Any, slots: Any, path: Any) -> None:
    mask, count = len(slots) - 1, 0
    for node in range(len(parent)):
        above = path[parent[node]] if parent[node] >= 0 else -1
        mixed = (above + 1) * 1_000_000_007 + label[node] * 998_244_353
        slot = (mixed ^ (mixed >> 23)) & mask
        while slots[slot] >= 0:
            other = slots[slot]
            if label[other] == label[node] and above == (
                path[parent[other]] if parent[other] >= 0 else -1
            ):
                break
            slot = (slot + 1) & mask
        if slots[slot] < 0:
            slots[slot] = node
            path[node] = count
            count += 1
        else:
            path[node] = path[slots[slot]]


def number_paths(parent: NDArray[Any], label: NDArray[Any]) -> Integers:
    """Gives nodes with the same labels all the way up the same number, in order of appearance."""
    slots = np.full(2 << len(parent).bit_length(), -1, np.int64)
    path = np.zeros(len(parent), np.int64)
    _number_paths(integers(parent), integers(label), slots, path)
    return path


@kernel
def _add_downward(parent: Any, values: Any) -> None:
    for node in range(len(parent)):
        if parent[node] >= 0:
            values[node] += values[parent[node]]


def path_sums(parent: NDArray[Any], values: NDArray[Any]) -> Integers:
    """Each node's value plus its ancestors'."""
    sums = integers(values)
    _add_downward(integers(parent), sums)
    return sums


def depths(parent: NDArray[Any]) -> Integers:
    return path_sums(parent, parent >= 0)


@kernel
def _inherit(parent: Any, values: Any) -> None:
    for node in range(len(parent)):
        if values[node] < 0:
            values[node] = values[parent[node]]


def nearest_marked(parent: NDArray[Any], marked: NDArray[np.bool_]) -> Integers:
    """Each node itself if it is marked or a root, else its closest ancestor that is."""
    nearest = integers(np.where(marked | (parent < 0), np.arange(len(parent)), -1))
    _inherit(integers(parent), nearest)
    return nearest


@kernel
def _add_upward(parent: Any, values: Any) -> None:
    for node in range(len(parent) - 1, -1, -1):
        if parent[node] >= 0:
            values[parent[node]] += values[node]


def subtree_sums(parent: NDArray[Any], values: NDArray[Any]) -> Integers:
    """Each node's value plus its descendants'."""
    sums = integers(values)
    _add_upward(integers(parent), sums)
    return sums


def sums_by(group: NDArray[Any], values: NDArray[Any], groups: int) -> Integers:
    sums = np.zeros(groups, np.int64)
    np.add.at(sums, group, integers(values))
    return sums


def rows_of(keys: Integers, wanted: Integers) -> Integers:
    """Where each lies among the sorted keys, or -1."""
    found = np.searchsorted(keys, wanted)
    return np.where(np.append(keys, -1)[found] == wanted, found, -1)


def self_time(parent: NDArray[Any], total: NDArray[Any]) -> Integers:
    """Each node's total time less its children's."""
    return integers(total) - sums_by(parent + 1, total, len(parent) + 1)[1:]


@kernel
def _raise_upward(parent: Any, total: Any, below: Any) -> None:
    for node in range(len(parent) - 1, -1, -1):
        total[node] = max(total[node], below[node])
        if parent[node] >= 0:
            below[parent[node]] += total[node]


def covering_children(parent: NDArray[Any], total: NDArray[Any]) -> Integers:
    """Totals, raised where they fall short of the sum of the children's."""
    raised = integers(total)
    if (self_time(parent, raised) < 0).any():
        _raise_upward(integers(parent), raised, np.zeros_like(raised))
    return raised


@kernel
def _share_out(parent: Any, total: Any, extra: Any, least_below: Any, extra_below: Any) -> None:
    for node in range(len(parent)):
        above = parent[node]
        if extra[node] and above >= 0:
            room = (total[above] - least_below[above]) / extra_below[above]
            total[node] += int(extra[node] * min(max(room, 0.0), 1.0))


def fitted(parent: NDArray[Any], least: NDArray[Any], wanted: NDArray[Any]) -> Integers:
    """Totals that cover their children's: at least `least`, and `wanted` if the parent has room."""
    total = covering_children(parent, least)
    extra = np.maximum(covering_children(parent, wanted) - total, 0) * (wanted > least)
    if not extra.any():
        return total
    below = (sums_by(parent + 1, values, len(parent) + 1)[1:] for values in (total, extra))
    _share_out(integers(parent), total, integers(extra), *map(integers, below))
    return covering_children(parent, total)


@kernel
def _lay_out(parent: Any, width: Any, start: Any, used: Any) -> None:
    for node in range(len(parent)):
        above = parent[node]
        start[node] = used[above + 1] + (start[above] if above >= 0 else 0)
        used[above + 1] += width[node]


def side_by_side(parent: NDArray[Any], width: NDArray[Any]) -> Integers:
    """Where each node starts if siblings are laid end to end from the start of their parent."""
    start = np.zeros(len(parent), np.int64)
    _lay_out(integers(parent), integers(width), start, np.zeros(len(parent) + 1, np.int64))
    return start


def preorder(parent: NDArray[Any]) -> tuple[Integers, Integers]:
    """Each node's place in a depth-first walk, and the size of its subtree."""
    sizes = subtree_sums(parent, np.ones(len(parent), np.int64))
    return side_by_side(parent, sizes) + depths(parent), sizes


def outermost_alike(parent: NDArray[Any], label: NDArray[Any]) -> Integers:
    """For each node, the first on its path with the same label, which may be itself."""
    place, sizes = preorder(parent)
    place += integers(label) * (len(parent) + 1)
    order = np.argsort(place)
    covered_until = np.maximum.accumulate((place + sizes)[order])
    opens = np.append(True, place[order[1:]] >= covered_until[:-1])[: len(parent)]
    result = np.zeros(len(parent), np.int64)
    result[order] = order[np.maximum.accumulate(np.arange(len(parent)) * opens)]
    return result


def outermost(parent: NDArray[Any], label: NDArray[Any]) -> NDArray[np.bool_]:
    """The nodes that have no ancestor of the same label."""
    return np.asarray(outermost_alike(parent, label) == np.arange(len(parent)))


def renumbering(kept: NDArray[np.bool_]) -> Integers:
    """New numbers for the kept nodes and -1 for the rest; one longer, so that -1 maps to -1."""
    return np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1)
