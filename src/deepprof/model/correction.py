"""Taking the hooks' own cost out of the times."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from deepprof.model import histogram, tree
from deepprof.model.profile import Costs, Profile, Table, Tables

_FEWEST_COMPARED = 10
# Even an empty call takes this share of what its hooks do, so no more than the rest is overhead.
_LEAST_TRUE = 1 / 16
# Means are taken between these ranks, where neither stalls nor cold starts count.
_MIDDLE = (0.1, 0.9)
_SCALES = (0.2, 4.0)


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


def _middle_mean(values: NDArray[np.float64], counts: NDArray[np.int64]) -> float:
    """The rows are in order of duration."""
    low, high = (share * counts.sum() for share in _MIDDLE)
    weights = np.diff(np.clip(np.cumsum(counts), low, high), prepend=low)
    return float((values * weights).sum() / (high - low))


def measured_scale(tables: Tables, costs: Costs, bystander_share: float) -> float | None:
    """How the hooks' real cost compares with the calibrated one, if some invocations went without.

    Those paid `bystander_share` of it, for sleds that were on.
    """
    real = modelled = 0.0
    for root in np.unique(tables.histogram["node"]).tolist():
        rows = tables.histogram[tables.histogram["node"] == root]
        recorded, alone = rows["recorded"], rows["count"] - rows["recorded"]
        if min(recorded.sum(), alone.sum()) >= _FEWEST_COMPARED:
            durations = histogram.middles(rows["bucket"])
            overheads = durations * band_overheads(tables, rows) - costs.root_inside_ns
            extra = _middle_mean(durations, recorded) - _middle_mean(durations, alone)
            real += extra * recorded.sum()
            modelled += _middle_mean(overheads, recorded) * recorded.sum() * (1 - bystander_share)
    return float(np.clip(real / modelled, *_SCALES)) if modelled > 0 else None


def _scaled(rows: Table, scale: float) -> tree.Integers:
    return tree.integers(
        np.minimum(rows["overhead_ns"] * scale, rows["total_ns"] * (1 - _LEAST_TRUE))
    )


def settled(tables: Tables, scale: float) -> Tables:
    """With the overheads scaled, and cut back so that what remains of the times is still a tree."""
    nodes, cells = tables.nodes.copy(), tables.cells.copy()
    modelled = _scaled(nodes, scale)
    wanted = tree.integers(nodes["total_ns"] - modelled)
    true = tree.fitted(nodes["parent"], wanted * (nodes["untimed"] == 0), wanted)
    nodes["overhead_ns"] = nodes["total_ns"] - true
    left = np.clip(nodes["overhead_ns"] / np.maximum(modelled, 1), 0, 1)
    cells["overhead_ns"] = _scaled(cells, scale) * left[cells["node"]]
    return replace(tables, nodes=nodes, cells=cells)


def uncorrected(profile: Profile) -> Profile:
    """The profile as it would be if the hooks had cost nothing: all its times are the raw ones."""
    nodes, cells = profile.tables.nodes.copy(), profile.tables.cells.copy()
    nodes["overhead_ns"] = cells["overhead_ns"] = 0
    tables = replace(profile.tables, nodes=nodes, cells=cells)
    return replace(profile, run=replace(profile.run, costs=Costs()), tables=tables)


def true_ns(rows: Table) -> tree.Integers:
    """The corrected totals of nodes or cells."""
    return tree.integers(rows["total_ns"] - rows["overhead_ns"])
