"""Choosing the paths of a profile that has more than a page can hold."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from deepprof.analysis.inside import spent_ns
from deepprof.model import histogram, tree
from deepprof.model.correction import true_ns
from deepprof.model.profile import Table, Tables

MOST_PATHS = 200_000
MOST_CELLS = 3_000_000
MOST_INSIDE = 50_000
_WHOLE = 2**30


def _weights(tables: Tables, root_of: tree.Integers) -> tree.Integers:
    """A path's share of its root, plus its shares of the bands: a rare, slow band counts fully."""
    cells, true = tables.cells, true_ns(tables.nodes)
    roots, spent = root_of[cells["node"]], true_ns(cells)
    bands, band = np.unique(roots * histogram.BANDS + cells["band"], return_inverse=True)
    wholes = tree.sums_by(band, spent * (roots == cells["node"]), len(bands))
    in_bands = np.minimum(spent / np.maximum(wholes[band], 1), 1)
    in_bands /= np.bincount(bands // histogram.BANDS)[roots]
    shares = true / np.maximum(true[root_of], 1) + np.bincount(cells["node"], in_bands, len(true))
    return tree.integers(shares * _WHOLE)


def shown_paths(tables: Tables, root_of: tree.Integers, causes: Sequence[int]) -> NDArray[np.bool_]:
    """Every root, and the largest paths, the causes first. A shown path's parent is shown."""
    parent = tables.nodes["parent"]
    if len(parent) <= MOST_PATHS and len(tables.cells) <= MOST_CELLS:
        return np.ones(len(parent), np.bool_)
    weights = _weights(tables, root_of)
    weights[list(causes)] += 4 * _WHOLE
    order = np.argsort(-tree.covering_children(parent, weights), kind="stable")[:MOST_PATHS]
    cells = np.cumsum(np.bincount(tables.cells["node"], minlength=len(parent))[order])
    shown = np.array(parent < 0)
    shown[order[cells <= MOST_CELLS]] = True
    return shown


def shown_inside(rows: Table, shown: NDArray[np.bool_]) -> Table:
    """The largest parts of the self times of shown paths."""
    rows = rows[shown[rows["node"]]]
    largest: Table = rows[np.argsort(-spent_ns(rows), kind="stable")[:MOST_INSIDE]]
    return largest
