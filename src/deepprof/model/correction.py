"""The times with and without the hooks' own cost."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from deepprof.model import histogram, tree
from deepprof.model.profile import Costs, Profile, Table, Tables


def band_overheads(tables: Tables, buckets: Table) -> NDArray[np.float64]:
    """For each row of the histogram, the share of overhead in its recorded invocations."""
    nodes = tables.nodes[buckets["node"]]
    cells = tables.cells[tables.nodes["parent"][tables.cells["node"]] < 0]
    keys = np.append(tree.integers(cells["node"]) * histogram.BANDS + cells["band"], 2**62)
    wanted = (
        tree.integers(buckets["node"]) * histogram.BANDS
        + buckets["bucket"] // histogram.BAND_BUCKETS
    )
    order = np.argsort(keys)
    found = order[np.searchsorted(keys[order], wanted)]
    of_band = np.append(cells["overhead_ns"] / np.maximum(cells["total_ns"], 1), 0)[found]
    of_root = nodes["overhead_ns"] / np.maximum(nodes["total_ns"], 1)
    return np.asarray(np.where(keys[found] == wanted, of_band, of_root), np.float64)


def uncorrected(profile: Profile) -> Profile:
    """The profile as it would be if the hooks had cost nothing: all its times are the raw ones."""
    nodes, cells = profile.tables.nodes.copy(), profile.tables.cells.copy()
    nodes["overhead_ns"] = cells["overhead_ns"] = 0
    tables = replace(profile.tables, nodes=nodes, cells=cells)
    return replace(profile, run=replace(profile.run, costs=Costs()), tables=tables)


def true_ns(rows: Table) -> tree.Integers:
    """The corrected totals of nodes or cells."""
    return tree.integers(rows["total_ns"] - rows["overhead_ns"])
