"""Guessing which paths --depth or --exclude hid, for a profile that does not store them.

A file of version 1 says only whether it had either, so the paths are told from what is left behind.
"""

from typing import NamedTuple

import numpy as np

from deepprof.analysis.diff.pairing import Pairing
from deepprof.analysis.diff.path_statistics import Mask, Sample, sums_by
from deepprof.model import tree
from deepprof.model.profile import Profile, Run

# Callees that take less than this share of their callers' self time are lost in the drift.
_SMALLEST_MOVED = 0.25


class Inferred(NamedTuple):
    paths: Mask
    """Of the pairing: those that the other side has, with all under them."""
    depth: int | None
    """The --depth that this side seems to have had."""


def _is_known(run: Run) -> bool:
    return run.whole_tree or run.pruning is not None


def _time_moved_up(parent: tree.Integers, side: Sample, other: Sample, beyond: Mask) -> bool:
    """Whether the callers' self time in `side` is more like their total in `other` than not."""
    callers = np.flatnonzero(sums_by(parent[beyond], np.ones(beyond.sum()), len(parent)))
    callers = callers[side.calls[callers] > 0]
    here, there = (float(other.rate[callers] @ s.own_ns[callers]) for s in (side, other))
    below = float(other.rate[beyond] @ other.own_ns[beyond])
    return below > _SMALLEST_MOVED * there and here**2 > there * (there + below)


def inferred_from(
    profile: Profile, labels: tree.Integers, pairing: Pairing, side: Sample, other: Sample
) -> Inferred:
    """`labels` are those of the profile's functions, and `side` is its sample."""
    parent, has = pairing.parent, side.calls > 0
    missing = (parent >= 0) & ~has & (other.calls > 0) & has[parent]
    if all(map(_is_known, profile.parts or [profile.run])) or not missing.any():
        return Inferred(np.zeros_like(missing), None)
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
    return Inferred(tree.path_sums(parent, left_out | (deeper & cut)) > 0, depth if cut else None)
