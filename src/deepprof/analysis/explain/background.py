"""Slowness that falls on every function alike, as interrupts and a hypervisor's pauses do.

The kernel's records do not show those. They hit each function in proportion to its usual time, and
would otherwise be blamed on the largest.
"""

import numpy as np

from deepprof.analysis.explain.blame import SMALLEST_SHARE, Floats, Means
from deepprof.model import tree
from deepprof.model.profile import Table

_ALIKE = 1.6
_SAME_CALLS = 0.2
_FEWEST_WITNESSES = 3
# Two functions may have two causes of one size, unless that is no more than an interrupt takes.
_LONGEST_INTERRUPT_NS = 60_000
_FIXED = 1024


def _own_running(parent: tree.Integers, timed_in: tree.Integers, side: Means) -> Floats:
    running = side.ns - side.blocked_ns
    own = running - np.bincount(parent + 1, running, len(parent) + 1)[1:]
    return np.maximum(np.bincount(timed_in, own, len(parent)), 0.0)


def background(nodes: Table, root_of: tree.Integers, slow: Means, typical: Means) -> Floats:
    """For each node, how much of a slow invocation's time in and under it is of that kind."""
    parent = tree.integers(nodes["parent"])
    # What hits a call that was only counted shows in the nearest one that was timed.
    timed_in = tree.nearest_marked(parent, nodes["untimed"] == 0)
    usual, now = (_own_running(parent, timed_in, side) for side in (typical, slow))
    steady = np.abs(slow.calls - typical.calls) <= _SAME_CALLS * typical.calls
    witnesses = np.flatnonzero(steady & (usual > SMALLEST_SHARE * typical.ns[root_of]))
    factor, whole = np.ones(len(parent)), np.zeros(len(parent), np.bool_)
    for root in np.unique(root_of[witnesses]).tolist():
        own = witnesses[root_of[witnesses] == root]
        ratios = now[own] / usual[own]
        alike = own[ratios <= _ALIKE * ratios.min()]
        brief = now[alike].sum() - usual[alike].sum() < _LONGEST_INTERRUPT_NS
        if (
            ratios.min() > _ALIKE
            and len(alike) >= _FEWEST_WITNESSES - brief
            and 2 * usual[alike].sum() > typical.ns[root]
        ):
            factor[root], whole[alike] = now[alike].sum() / usual[alike].sum(), True
    if not whole.any():
        return np.zeros(len(parent))
    extra = np.maximum(now - usual, 0)
    extra = np.where(whole, extra, np.minimum(extra, (factor[root_of] - 1) * usual))
    return tree.subtree_sums(parent, np.minimum(extra * _FIXED, 2.0**52)) / _FIXED
