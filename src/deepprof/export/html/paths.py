"""The trees as the page holds them: depth first, with the heaviest of siblings first.

The parts of a self time are leaves among them, with a mark that sets them apart from calls.
"""

from collections.abc import Sequence

import numpy as np

from deepprof.analysis import inside
from deepprof.analysis.certainty import Basis, basis_of, is_rough, is_unknown, rough_inside
from deepprof.analysis.summary import function_totals, measures
from deepprof.export.html.folding import shown_inside, shown_paths
from deepprof.export.html.packing import Columns
from deepprof.model import tree
from deepprof.model.correction import true_ns
from deepprof.model.profile import ALL_BANDS, Profile, Table

# page/scripts/text.js names all the bits of a mark.
_ROUGH, _ROUGH_SELF, _SAMPLED, _UNSAMPLED, _INSIDE = (1 << place for place in range(5, 10))
_OF_BASIS = {Basis.SAMPLES: _SAMPLED, Basis.NOTHING: _UNSAMPLED, Basis.TIMED_CALLS: 0}


def _marks(rows: Table, basis: Basis) -> tree.Integers:
    """For rows of measures."""
    bits = (
        rows["untimed"] > 0,
        rows["inferred"] > 0,
        rows["untimed_callees"] > 0,
        rows["raw_total_ns"] > 2 * rows["total_ns"],
        (rows["raw_total_ns"] == 0) & (rows["raw_self_ns"] == 0) | is_unknown(rows, basis),
    )
    marks = tree.integers(sum(bit << place for place, bit in enumerate(bits)))
    marks |= is_rough(rows, basis) * _ROUGH | is_rough(rows, basis, "samples") * _ROUGH_SELF
    return marks | _OF_BASIS[basis]


class Paths:
    def __init__(self, profile: Profile, causes: Sequence[int]) -> None:
        self._tables = tables = profile.tables
        self._basis, parent = basis_of(profile), tables.nodes["parent"]
        self._root_of = tree.nearest_marked(parent, parent < 0)
        shown = shown_paths(tables, self._root_of, causes)
        self.folded = int((~shown).sum())

        self._inside = shown_inside(inside.whole_run(profile), shown)
        with_leaves = inside.with_leaves(profile, self._inside)
        self.functions, self._nodes = with_leaves.functions, with_leaves.tables.nodes
        self._shown = np.append(shown, np.ones(len(self._inside), np.bool_))
        parent = self._nodes["parent"]

        # No child outlasts its parent, so this order still has the parents first.
        heaviest = np.flatnonzero(self._shown)
        heaviest = heaviest[np.argsort(-true_ns(self._nodes)[heaviest], kind="stable")]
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
            "marks": _marks(totals, self._basis),
        }

    def _inside_by_band(self) -> Table:
        """With the leaves as their nodes. Each leaf has a row for ALL_BANDS."""
        rows = self._tables.inside
        rows = np.concatenate([self._inside, rows[rows["band"] != ALL_BANDS]])
        order = np.lexsort((rows["text"], rows["kind"], rows["node"]))
        keys = rows[["node", "kind", "text"]][order]
        starts = np.append(True, keys[1:] != keys[:-1])[: len(rows)]
        first = order[starts][np.cumsum(starts) - 1]
        has_leaf = first < len(self._inside)
        kept: Table = rows[order[has_leaf]]
        kept["node"] = len(self._tables.nodes) + first[has_leaf]
        return kept

    def tables(self) -> dict[str, Columns]:
        tables, nodes, walk = self._tables, self._nodes, self._walk
        rough = rough_inside(tables.nodes, self._inside) * (_ROUGH | _ROUGH_SELF)
        marks = np.append(_marks(measures(tables.nodes), self._basis), rough | _INSIDE | _SAMPLED)
        parts, part_counts = self._by_node(self._inside_by_band())
        cells, cell_counts = self._by_node(tables.cells[self._shown[tables.cells["node"]]])
        waits, wait_counts = self._by_node(tables.waits)
        return {
            "nodes": {
                "depth": tree.depths(nodes["parent"])[walk],
                "function": nodes["function"][walk],
                "calls": nodes["calls"][walk],
                "total": true_ns(nodes)[walk],
                "marks": marks[walk],
                "folded": np.bincount(self.place[~self._shown], minlength=len(walk)),
                "cells": cell_counts,
                "waits": wait_counts,
                "inside": part_counts,
            },
            "cells": {"band": cells["band"], "calls": cells["calls"], "total": true_ns(cells)},
            "waits": {
                "band": waits["band"],
                "blocked": waits["blocked_ns"],
                "preempted": waits["preempted_ns"],
            },
            "inside": {
                "band": parts["band"],
                "total": inside.spent_ns(parts),
                "blocked": parts["blocked_ns"],
            },
            "totals": self._function_totals(),
        }
