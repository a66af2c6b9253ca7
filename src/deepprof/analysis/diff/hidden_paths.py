"""Paths that one profile has only because the other was recorded with --depth or --exclude.

A profile says only whether it had either, so the paths are told from what the options leave behind.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from deepprof.analysis.diff.band_forest import band_forest
from deepprof.analysis.diff.pairing import Pairing
from deepprof.analysis.diff.path_statistics import Mask, Sample, sums_by
from deepprof.model import tree
from deepprof.model.merge import restrict
from deepprof.model.profile import Profile

# Callees that take less than this share of their callers' self time are lost in the drift.
_SMALLEST_MOVED = 0.25


class Hidden(NamedTuple):
    paths: Mask
    """Of the pairing: those that the other side has, with all under them."""
    depth: int | None
    """The --depth that this side seems to have had."""


def _time_moved_up(parent: tree.Integers, side: Sample, other: Sample, beyond: Mask) -> bool:
    """Whether the callers' self time in `side` is more like their total in `other` than not."""
    callers = np.flatnonzero(sums_by(parent[beyond], np.ones(beyond.sum()), len(parent)))
    callers = callers[side.calls[callers] > 0]
    here, there = (float(other.rate[callers] @ s.own_ns[callers]) for s in (side, other))
    below = float(other.rate[beyond] @ other.own_ns[beyond])
    return below > _SMALLEST_MOVED * there and here**2 > there * (there + below)


def hidden_from(
    profile: Profile, labels: tree.Integers, pairing: Pairing, side: Sample, other: Sample
) -> Hidden:
    """`labels` are those of the profile's functions, and `side` is its sample."""
    parent, has = pairing.parent, side.calls > 0
    missing = (parent >= 0) & ~has & (other.calls > 0) & has[parent]
    if profile.run.whole_tree or not missing.any():
        return Hidden(np.zeros_like(missing), None)
    # A function is listed if it was called, even where no path was kept for it.
    unseen = np.zeros(len(pairing.functions), np.bool_)
    unseen[labels] = True
    unseen[labels[profile.tables.nodes["function"]]] = unseen[labels[profile.roots]] = False
    left_out = missing & unseen[pairing.label]

    depths, depth = tree.depths(parent), int(tree.depths(profile.tables.nodes["parent"]).max())
    deeper = missing & (depths > depth)
    cut = deeper.any() and (
        (left_out & deeper).any()
        or _time_moved_up(parent, side, other, tree.path_sums(parent, deeper) > 0)
    )
    return Hidden(tree.path_sums(parent, left_out | (deeper & cut)) > 0, depth if cut else None)


def blurred(profile: Profile, place: tree.Integers, pairing: Pairing, hidden: Hidden) -> Mask:
    """Callers of hidden paths that this side timed on a sample, and so missed their slow calls."""
    untimed = sums_by(place, profile.tables.nodes["untimed"], len(pairing.parent)) > 0
    return untimed & (tree.subtree_sums(pairing.parent, hidden.paths) > 0) & (pairing.parent >= 0)


def without(profile: Profile, hidden: Mask, emptied: Mask) -> tuple[Profile, tree.Integers]:
    """The `hidden` nodes go, and the `emptied` ones keep only their calls.

    The time of both is added to their callers', which are returned too.
    """
    tables, moves = profile.tables, hidden | emptied
    heir = tree.nearest_marked(tables.nodes["parent"], ~moves)
    # Not the cells as they are: an estimate for a caller may not cover its callees.
    forest = band_forest(tables, tables.waits[:0])
    cells, waits = forest.cells.copy(), tables.waits.copy()
    owner = tree.nearest_marked(forest.parent, ~moves[cells["node"]])
    own_ns = tree.sums_by(owner, forest.running_ns, len(cells))
    cells["total_ns"] = tree.subtree_sums(forest.parent, own_ns) + cells["overhead_ns"]
    waits["node"] = heir[waits["node"]]
    tables = restrict(replace(tables, cells=cells, waits=waits), ~hidden)
    return replace(profile, tables=tables), tree.renumbering(~hidden)[heir[moves]]
