"""A profile's cells as one forest, with a tree for each band of each root."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from deepprof.model import histogram, tree
from deepprof.model.correction import true_ns
from deepprof.model.merge import by_node_and
from deepprof.model.profile import Table, Tables


class BandForest(NamedTuple):
    cells: Table
    parent: tree.Integers
    running_ns: tree.Integers
    """Corrected self time on the CPU."""
    blocked_ns: tree.Integers
    """Self time too. Pre-emptions are in neither."""


def _key(node: NDArray[Any], band: NDArray[Any]) -> tree.Integers:
    return tree.integers(node) * histogram.BANDS + tree.integers(band)


def band_forest(tables: Tables, waits: Table) -> BandForest:
    cells = tables.cells
    keys = _key(cells["node"], cells["band"])
    if (np.diff(keys) <= 0).any():
        cells = by_node_and(cells, "band")
        keys = _key(cells["node"], cells["band"])
    callers = tree.integers(tables.nodes["parent"])[cells["node"]]
    parent = np.where(callers < 0, -1, tree.rows_of(keys, _key(callers, cells["band"])))

    running, blocked = true_ns(cells), np.zeros(len(cells), np.int64)
    if len(waits):
        at = tree.rows_of(keys, _key(waits["node"], waits["band"])) + 1
        blocked, preempted = (
            tree.sums_by(at, waits[column], len(cells) + 1)[1:]
            for column in ("blocked_ns", "preempted_ns")
        )
        running -= tree.subtree_sums(parent, blocked + preempted)
    running = np.maximum(running, 0)
    # A call that was only counted has an estimate, which knows nothing of a slow callee.
    measured = running * (tables.nodes["untimed"] == 0)[cells["node"]]
    own = tree.self_time(parent, tree.fitted(parent, measured, running))
    return BandForest(cells, parent, own, blocked)
