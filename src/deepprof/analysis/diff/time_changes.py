"""Which paths take more or less time for each call than noise can explain."""

import numpy as np

from deepprof.analysis.diff.noise import Adding, Noise
from deepprof.analysis.diff.pairing import Pairing
from deepprof.analysis.diff.path_statistics import Floats, Mask, subtree_sums, sums_by
from deepprof.model import tree


def _changed(noise: Noise, add: Adding, root_ns: Floats) -> Mask:
    large = np.abs(add(noise.gap_ns)) > noise.smallest * root_ns
    if large.any():
        large[large] = noise.beyond(lambda values: add(values)[large])
    return large


def _by_function(pairing: Pairing, noise: Noise, base_ns: Floats, among: Mask) -> tree.Integers:
    """A function on many paths may be too small to tell on each. Its largest path stands for it."""
    keys = pairing.root * len(pairing.functions) + pairing.label
    _, member, group = np.unique(keys, return_index=True, return_inverse=True)
    root_ns = base_ns[pairing.root[member]]
    holds = _changed(noise, lambda values: sums_by(group, values * among, len(member)), root_ns)
    paths = np.flatnonzero(holds[group] & among)
    paths = paths[np.argsort(np.abs(noise.gap_ns[paths]))]
    largest, owner = np.zeros(len(member), np.int64), np.full(len(group), -1)
    np.maximum.at(largest, group[paths], np.arange(len(paths)))
    owner[paths] = paths[largest[group[paths]]]
    return owner


def time_changes(pairing: Pairing, noise: Noise, shared: Mask, base_ns: Floats) -> tree.Integers:
    """For each path, the one at which its change is reported, or -1 if that may be noise."""
    parent, root_ns = pairing.parent, base_ns[pairing.root]
    alone = _changed(noise, lambda values: values, root_ns)
    by_function = _by_function(pairing, noise, base_ns, shared & ~alone)
    owner = np.where(alone, np.arange(len(parent)), by_function)
    rest = shared & (owner < 0)
    holds = _changed(noise, lambda values: subtree_sums(parent, values * rest), root_ns)
    if holds.any():
        nearest = tree.nearest_marked(parent, holds)
        owner = np.where(rest & holds[nearest], nearest, owner)
    return owner
