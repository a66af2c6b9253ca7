"""Paths that a profile lacks because it was recorded with --depth or --exclude."""

import shlex
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from deepprof.analysis.diff.band_forest import band_forest
from deepprof.analysis.diff.pairing import Pairing
from deepprof.analysis.diff.path_statistics import Mask, sums_by
from deepprof.model import tree
from deepprof.model.merge import restrict
from deepprof.model.profile import Profile


class Hidden(NamedTuple):
    paths: Mask
    """Of the pairing: those that some run of this side could not record."""
    options: list[str]
    """Those that hid any, as on the command line."""


def hidden_from(profile: Profile, labels: tree.Integers, pairing: Pairing) -> Hidden:
    """By the options that its runs stored. `labels` are those of the profile's functions."""
    parent = pairing.parent
    paths, options = np.zeros(len(parent), np.bool_), set[str]()
    prunings = {
        (own.depth, tuple(own.excludes), tuple(own.excluded), tuple(own.roots))
        for run in profile.parts or [profile.run]
        if (own := run.pruning)
    }
    if not prunings:
        return Hidden(paths, [])
    by_signature = defaultdict[str, list[int]](list)
    for function, label in zip(profile.functions, labels.tolist(), strict=True):
        by_signature[function.signature].append(label)

    def ending_in(signatures: tuple[str, ...]) -> Mask:
        return np.isin(pairing.label, [n for one in signatures for n in by_signature[one]])

    depths = tree.depths(parent)
    for depth, excludes, excluded, roots in prunings:
        below_roots = ending_in(roots)[pairing.root] & (parent >= 0)
        if depth is not None and (deeper := below_roots & (depths > depth)).any():
            paths |= deeper
            options.add(f"--depth {depth}")
        if (left_out := below_roots & ending_in(excluded)).any():
            paths |= tree.path_sums(parent, left_out) > 0
            options.update(f"--exclude {shlex.quote(name)}" for name in excludes)
    return Hidden(paths, sorted(options))


def blurred(profile: Profile, place: tree.Integers, pairing: Pairing, hidden: Mask) -> Mask:
    """Callers of hidden paths that this side timed on a sample, and so missed their slow calls."""
    untimed = sums_by(place, profile.tables.nodes["untimed"], len(pairing.parent)) > 0
    return untimed & (tree.subtree_sums(pairing.parent, hidden) > 0) & (pairing.parent >= 0)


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
