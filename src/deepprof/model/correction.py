"""The times with and without the hooks' own cost."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from deepprof.model import histogram, tree
from deepprof.model.merge import by_node_and
from deepprof.model.profile import BUCKET, Costs, Profile, Table, Tables, table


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


def measured_histogram(tables: Tables) -> Table:
    """With the invocations that samples held up in the buckets where they were measured."""
    moved = tables.held_up
    columns = {name: moved[name] for name in ("node", "bucket", "min_ns", "max_ns")}
    back = table(BUCKET, **columns, count=moved["left"] - moved["arrived"])
    rows = by_node_and(np.concatenate([tables.histogram, back]), "bucket")
    rows["recorded"] = np.minimum(rows["recorded"], rows["count"])
    return np.asarray(rows[rows["count"] > 0])


def _raw(tables: Tables) -> Tables:
    nodes, cells = tables.nodes.copy(), tables.cells.copy()
    nodes["overhead_ns"] = cells["overhead_ns"] = 0
    return replace(tables, nodes=nodes, cells=cells)


def uncorrected(profile: Profile) -> Profile:
    """The profile as it would be if the hooks had cost nothing: all its times are the raw ones."""
    tables, keyed = _raw(profile.tables), {key: _raw(own) for key, own in profile.keyed.items()}
    old = profile.run.costs
    costs = Costs(
        sample_ns=old.sample_ns, budget_share=old.budget_share, spent_share=old.spent_share
    )
    return replace(profile, run=replace(profile.run, costs=costs), tables=tables, keyed=keyed)


def true_ns(rows: Table) -> tree.Integers:
    """The corrected totals of nodes or cells."""
    return tree.integers(rows["total_ns"] - rows["overhead_ns"])
