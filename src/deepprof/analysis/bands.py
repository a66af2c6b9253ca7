"""The bands of a root, and the tree of any range of them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from deepprof.analysis.explanation import Group
from deepprof.profile import histogram, tree
from deepprof.profile.correction import true_ns
from deepprof.profile.model import Profile


class RangeTree(NamedTuple):
    """For each node, sums over some invocations. The times cover those of its children."""

    calls: tree.Integers
    total_ns: tree.Integers
    blocked_ns: tree.Integers
    preempted_ns: tree.Integers


class Bands:
    def __init__(self, profile: Profile) -> None:
        self._tables, self._waits_known = profile.tables, profile.run.waits_seen > 0
        self._parent = parent = tree.integers(profile.tables.nodes["parent"])
        self.root_of = tree.nearest_marked(parent, parent < 0)
        cells, waits = profile.tables.cells, profile.tables.waits
        self._of_roots = cells[(parent[cells["node"]] < 0) & (cells["calls"] > 0)]
        self._roots_of_waits = self.root_of[waits["node"]]

    def of_root(self, root: int) -> tuple[tree.Integers, tree.Integers, NDArray[np.float64]]:
        """The numbers of its bands, their invocations, and their corrected means."""
        cells = self._of_roots[self._of_roots["node"] == root]
        cells = cells[np.argsort(cells["band"], kind="stable")]
        counts = tree.integers(cells["calls"])
        return tree.integers(cells["band"]), counts, true_ns(cells) / counts

    def group(self, root: int, first: int, last: int) -> Group:
        """Of the bands from `first` to `last`, which both have invocations."""
        cells = self._of_roots[self._of_roots["node"] == root]
        cells = cells[(cells["band"] >= first) & (cells["band"] <= last)]
        waits = self._tables.waits[self._roots_of_waits == root]
        waits = waits[(waits["band"] >= first) & (waits["band"] <= last)]
        count, true = int(cells["calls"].sum()), true_ns(cells)
        mean = int(true.sum()) // count
        blocked = min(int(waits["blocked_ns"].sum()) // count, mean)
        preempted = min(int(waits["preempted_ns"].sum()) // count, mean - blocked)
        split = (mean - blocked - preempted, blocked, preempted)
        kept = true / np.maximum(cells["total_ns"], 1)
        low, high = (histogram.bucket_start(b * histogram.BAND_BUCKETS) for b in (first, last + 1))
        return Group(
            round(low * kept[cells["band"].argmin()]),
            round(high * kept[cells["band"].argmax()]),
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
