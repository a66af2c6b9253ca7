"""The trees as the page holds them: depth first, with the heaviest of siblings first."""

from collections.abc import Sequence

import numpy as np

from deepprof.analysis.summary import function_totals, measures
from deepprof.export.html.folding import shown_paths
from deepprof.export.html.packing import Columns
from deepprof.model import tree
from deepprof.model.correction import true_ns
from deepprof.model.profile import Table, Tables


def _marks(rows: Table) -> tree.Integers:
    """For rows of measures. page/scripts/text.js names the bits."""
    bits = (
        rows["untimed"] > 0,
        rows["inferred"] > 0,
        rows["untimed_callees"] > 0,
        rows["raw_total_ns"] > 2 * rows["total_ns"],
        (rows["raw_total_ns"] == 0) & (rows["raw_self_ns"] == 0),
    )
    return tree.integers(sum(bit << place for place, bit in enumerate(bits)))


class Paths:
    def __init__(self, tables: Tables, causes: Sequence[int]) -> None:
        self._tables, parent = tables, tables.nodes["parent"]
        self._root_of = tree.nearest_marked(parent, parent < 0)
        self._shown = shown_paths(tables, self._root_of, causes)
        self.folded = int((~self._shown).sum())

        # No child outlasts its parent, so this order still has the parents first.
        heaviest = np.flatnonzero(self._shown)
        heaviest = heaviest[np.argsort(-true_ns(tables.nodes)[heaviest], kind="stable")]
        rank = np.full(len(parent) + 1, -1)
        rank[heaviest] = np.arange(len(heaviest))
        place, _ = tree.preorder(rank[parent[heaviest]])
        self._walk = heaviest[np.argsort(place)]
        self.place = place[rank[tree.nearest_marked(parent, self._shown)]]
        """For each node of the profile, its number on the page, or that of what it is folded in."""

    def _by_node(self, rows: Table) -> tuple[Table, tree.Integers]:
        """The rows in the page's order, and how many each of its nodes has."""
        place = self.place[rows["node"]]
        counts = tree.integers(np.bincount(place, minlength=len(self._walk)))
        return rows[np.argsort(place, kind="stable")], counts

    def _function_totals(self) -> Columns:
        """For each root, over all its paths, folded or not."""
        nodes = self._tables.nodes.copy()
        pairs = self.place[self._root_of] << 32 | nodes["function"]
        pairs, nodes["function"] = np.unique(pairs, return_inverse=True)
        totals = function_totals(nodes)
        return {
            "root": pairs >> 32,
            "function": pairs & 0xFFFFFFFF,
            "calls": totals["calls"],
            "total": totals["total_ns"],
            "self": totals["self_ns"],
            "marks": _marks(totals),
        }

    def tables(self) -> dict[str, Columns]:
        tables, walk = self._tables, self._walk
        rows = measures(tables.nodes)[walk]
        cells, cell_counts = self._by_node(tables.cells[self._shown[tables.cells["node"]]])
        waits, wait_counts = self._by_node(tables.waits)
        return {
            "nodes": {
                "depth": tree.depths(tables.nodes["parent"])[walk],
                "function": tables.nodes["function"][walk],
                "calls": rows["calls"],
                "total": rows["total_ns"],
                "marks": _marks(rows),
                "folded": np.bincount(self.place[~self._shown], minlength=len(walk)),
                "cells": cell_counts,
                "waits": wait_counts,
            },
            "cells": {"band": cells["band"], "calls": cells["calls"], "total": true_ns(cells)},
            "waits": {
                "band": waits["band"],
                "blocked": waits["blocked_ns"],
                "preempted": waits["preempted_ns"],
            },
            "totals": self._function_totals(),
        }
