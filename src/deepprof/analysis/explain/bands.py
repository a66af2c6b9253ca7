"""The bands of a root, and the tree of any range of them."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from deepprof.analysis.explain.findings import Group
from deepprof.model import histogram, tree
from deepprof.model.correction import true_ns
from deepprof.model.profile import ALL_BANDS, Profile, Table

_FEWEST_WAITS_SEEN = 0.01


class Split(NamedTuple):
    last_typical: int
    first_slow: int


class RangeTree(NamedTuple):
    """For each node, sums over some invocations. The times cover those of its children."""

    calls: tree.Integers
    total_ns: tree.Integers
    blocked_ns: tree.Integers
    preempted_ns: tree.Integers


class Bands:
    """A band is a range of raw durations, and one full of tiny calls can be truly quicker than the
    one before. So each root's bands swap numbers here, until those follow their corrected means."""

    def __init__(self, profile: Profile) -> None:
        self._waits_known = profile.run.waits_seen >= _FEWEST_WAITS_SEEN
        self._parent = parent = tree.integers(profile.tables.nodes["parent"])
        self.root_of = tree.nearest_marked(parent, parent < 0)
        cells, waits = profile.tables.cells, profile.tables.waits
        of_roots = cells[(parent[cells["node"]] < 0) & (cells["calls"] > 0)]
        self._keys = np.sort(tree.integers(of_roots["node"]) * histogram.BANDS + of_roots["band"])
        of_roots = of_roots[np.lexsort((of_roots["band"], of_roots["node"]))]
        order = np.lexsort((true_ns(of_roots) / of_roots["calls"], of_roots["node"]))
        self._numbers = np.zeros(len(order), np.int64)
        self._numbers[order] = of_roots["band"]
        self._raw_bands, self._of_roots = tree.integers(of_roots["band"]), of_roots
        if (self._numbers != self._raw_bands).any():
            cells, waits = cells.copy(), waits.copy()
            for rows in (cells, waits, of_roots):
                rows["band"] = self.number(self.root_of[rows["node"]], rows["band"])
        self._tables = replace(profile.tables, cells=cells, waits=waits)
        self.profile = replace(profile, tables=self._tables)
        """With those numbers in its cells and waits."""
        self._roots_of_waits = self.root_of[waits["node"]]

    def number(self, roots: Any, raw_bands: Any) -> Any:
        """What these bands of these roots are called here."""
        keys = tree.integers(roots) * histogram.BANDS + raw_bands
        places = np.searchsorted(self._keys, keys)
        known = np.append(self._keys, -1)[places] == keys
        return np.where(known, np.append(self._numbers, 0)[places], raw_bands)

    def renumbered(self, rows: Table) -> Table:
        """Rows of the samples' tables, with their bands as they are called here."""
        rows = rows.copy()
        numbers = self.number(self.root_of[rows["node"]], rows["band"])
        rows["band"] = np.where(rows["band"] == ALL_BANDS, ALL_BANDS, numbers)
        return rows

    def of_root(self, root: int) -> tuple[tree.Integers, tree.Integers, NDArray[np.float64]]:
        """The numbers of its bands, their invocations, and their corrected means."""
        cells = self._of_roots[self._of_roots["node"] == root]
        cells = cells[np.argsort(cells["band"], kind="stable")]
        counts = tree.integers(cells["calls"])
        return tree.integers(cells["band"]), counts, true_ns(cells) / counts

    def group(self, root: int, first: int, last: int) -> Group:
        """Of the bands from `first` to `last`, which both have invocations."""
        cells = self._of_roots
        chosen = (cells["node"] == root) & (cells["band"] >= first) & (cells["band"] <= last)
        cells, raw_bands = cells[chosen], self._raw_bands[chosen].tolist()
        waits = self._tables.waits[self._roots_of_waits == root]
        waits = waits[(waits["band"] >= first) & (waits["band"] <= last)]
        count, true = int(cells["calls"].sum()), true_ns(cells)
        mean = int(true.sum()) // count
        blocked = min(int(waits["blocked_ns"].sum()) // count, mean)
        preempted = min(int(waits["preempted_ns"].sum()) // count, mean - blocked)
        split = (mean - blocked - preempted, blocked, preempted)
        kept = true / np.maximum(cells["total_ns"], 1)
        low, high = (
            kept * [histogram.bucket_start((b + step) * histogram.BAND_BUCKETS) for b in raw_bands]
            for step in (0, 1)
        )
        return Group(
            round(low[cells["band"].argmin()]),
            round(high[cells["band"].argmax()]),
            count,
            mean,
            *(split if self._waits_known else (None, None, None)),
        )

    def most_with(self, node: int, first: int) -> int:
        """At most this many invocations of the bands from `first` up have called the node."""
        cells = self._tables.cells[self._tables.cells["node"] == node]
        calls = tree.sums_by(cells["band"], cells["calls"], histogram.BANDS)
        numbers, counts, _ = self.of_root(int(self.root_of[node]))
        return int(np.minimum(calls[numbers], counts)[numbers >= first].sum())

    def tree_of(self, first: NDArray[Any], last: NDArray[Any]) -> RangeTree:
        """`first` and `last` are the bands to add up, for each node that is a root."""
        count, parent = len(self._parent), self._parent
        first, last = first[self.root_of].astype(np.int16), last[self.root_of].astype(np.int16)
        cells, waits = (
            rows[(rows["band"] >= first[rows["node"]]) & (rows["band"] <= last[rows["node"]])]
            for rows in (self._tables.cells, self._tables.waits)
        )
        calls = tree.sums_by(cells["node"], cells["calls"], count)
        wanted = tree.sums_by(cells["node"], true_ns(cells), count)
        blocked, preempted = (
            tree.subtree_sums(parent, tree.sums_by(waits["node"], waits[column], count))
            for column in ("blocked_ns", "preempted_ns")
        )
        # A call that was only counted has an estimate, which knows nothing of a slow callee.
        measured = wanted * (self._tables.nodes["untimed"] == 0)
        return RangeTree(calls, tree.fitted(parent, measured, wanted), blocked, preempted)
