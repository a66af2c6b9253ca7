"""The tree of a report, with its small branches folded."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from deepprof.analysis import inside, summary
from deepprof.analysis.certainty import rough_inside
from deepprof.analysis.naming import Names
from deepprof.analysis.recursion import fold_recursion, unfolded
from deepprof.model import tree
from deepprof.model.profile import Profile
from deepprof.report import measures
from deepprof.report.screen import Piece, Screen
from deepprof.text import counted

_GUIDE_WIDTH = 2
_ROOM_FOR_NAME = 64
_MOST_GUIDES = 48


@dataclass(frozen=True)
class Folding:
    rows: int
    """At most this many paths under a root get a row."""
    share: float
    """A path with less of its root's time gets none, unless the whole tree is small."""
    small: int
    inside: int
    """At most this many parts of one self time get a row."""
    inside_share: float
    """A part with less of its root's time gets none."""
    keys: int = 2**62
    invocations: int = 2**62
    """At most this many are listed under a tree, with what they captured."""


UNFOLDED = Folding(rows=2**62, share=0, small=0, inside=2**62, inside_share=0)
REPORT = Folding(
    rows=150, share=0.005, small=50, inside=4, inside_share=0.01, keys=30, invocations=10
)
SUMMARY = Folding(
    rows=14, share=0.005, small=14, inside=2, inside_share=0.05, keys=8, invocations=3
)


class CallTree:
    def __init__(self, profile: Profile, sort: str, folding: Folding) -> None:
        self._profile, self._functions, self._folding = profile, profile.functions, folding
        self._names = Names(profile.functions)
        self.columns = measures.Columns(profile)
        view = unfolded if folding is UNFOLDED else fold_recursion
        self._nodes, self._place, self._recursive, _ = view(profile.tables.nodes)
        self._parent = parent = tree.integers(self._nodes["parent"])
        waits = profile.tables.waits.copy()
        waits["node"] = self._place[waits["node"]]
        self._measures = summary.measures(self._nodes, waits)
        self._inside = inside.largest_first(inside.moved(inside.whole_run(profile), self._place))
        self._inside_nodes = tree.integers(self._inside["node"])
        self._rough_inside = rough_inside(self._nodes, self._inside)
        self._key = self._measures[measures.SORT_COLUMNS[sort]]
        self._sizes = tree.subtree_sums(parent, np.ones(len(parent), np.int64))
        self._weight = tree.integers(
            self._measures["total_ns"] + self._measures["other_threads_ns"]
        )
        if sort == "total":
            self._key = self._weight
        if sort == "calls":
            self._weight = tree.subtree_sums(parent, self._key)
        self._by_parent = np.argsort(parent, kind="stable")
        self._sorted_parents = parent[self._by_parent]
        self.folded = bool(self._recursive.any())
        self.showed_inside = False

    def _children(self, node: int) -> tree.Integers:
        children = self._by_parent[slice(*np.searchsorted(self._sorted_parents, (node, node + 1)))]
        return tree.integers(children[np.argsort(-self._key[children], kind="stable")])

    def _chosen(self, root: int) -> set[int]:
        """The heaviest paths, from the top down; and labels, which explain what is missing."""
        folding = self._folding
        least = 0 if self._sizes[root] <= folding.small else folding.share * self._weight[root]
        chosen: set[int] = set()
        waiting = [(0, root)]
        while waiting and len(chosen) < folding.rows:
            _, node = heapq.heappop(waiting)
            chosen.add(node)
            children = self._children(node)
            for child in children[self._weight[children] >= least].tolist():
                heapq.heappush(waiting, (-int(self._weight[child]), child))
        for child in self._children(root).tolist():
            if self._functions[self._nodes["function"][child]].module < 0:
                chosen.add(child)
        return chosen

    def _row(self, node: int, name: str, whole: int) -> tuple[list[Piece], Piece]:
        row = dict(zip(summary.MEASURES, self._measures[node].item(), strict=True))
        name += " (recursive)" * bool(self._recursive[node])
        if self._functions[self._nodes["function"][node]].module < 0 and not row["calls"]:
            row["calls"] = int(self._nodes["calls"][self._children(node)].sum())
        return self.columns.cells(row, row["total_ns"] / whole), (name, "")

    def _folded_row(self, nodes: tree.Integers, whole: int) -> tuple[list[Piece], Piece]:
        self.folded = True
        row = {name: int(self._measures[name][nodes].sum()) for name in summary.MEASURES}
        cells = self.columns.cells(row, row["total_ns"] / whole, with_self=False)
        paths = counted(int(self._sizes[nodes].sum()), "more path")
        return [(text, "dim") for text, _ in cells], (f"… {paths}", "dim")

    def _inside_rows(self, node: int, whole: int) -> Iterator[tuple[None, list[Piece], Piece]]:
        first, end = np.searchsorted(self._inside_nodes, (node, node + 1)).tolist()
        rows = self._inside[first:end][: self._folding.inside]
        for place, part in enumerate(inside.named(self._profile, rows)):
            if part.self_ns >= self._folding.inside_share * whole:
                self.showed_inside = True
                rough = self._rough_inside[first + place]
                cells = self.columns.inside_cells(rows[place], rough, whole)
                yield None, cells, (inside.label(part.name, part.kind), "italic")

    def _branches(
        self, node: int, chosen: set[int], whole: int
    ) -> Iterator[tuple[int | None, list[Piece], Piece]]:
        yield from self._inside_rows(node, whole)
        children = self._children(node)
        is_shown = np.array([child in chosen for child in children.tolist()], np.bool_)
        if (~is_shown).sum() == 1 and self._sizes[children[~is_shown][0]] == 1:
            is_shown[:] = True  # its own row is no longer than the one that would hide it
        functions = self._nodes["function"][children[is_shown]].tolist()
        for child, function in zip(children[is_shown].tolist(), functions, strict=True):
            yield child, *self._row(child, self._names[function], whole)
        if not is_shown.all():
            yield None, *self._folded_row(children[~is_shown], whole)

    def show(self, screen: Screen, root: int) -> None:
        root = int(self._place[root])
        chosen, whole = self._chosen(root), max(int(self._measures["total_ns"][root]), 1)
        most_guides = _MOST_GUIDES
        if screen.width:
            most_guides = max((screen.width - _ROOM_FOR_NAME) // _GUIDE_WIDTH, 3)
        name = self._names[self._nodes["function"][root]]
        rows = []
        waiting: list[tuple[int | None, list[Piece], Piece, int, str, bool]] = [
            (root, *self._row(root, name, whole), 0, "", True)
        ]
        while waiting:
            node, cells, label, depth, guides, last = waiting.pop()
            lead = guides + ("└ " if last else "├ ") * (depth > 0)
            # Past the room for guides, the depth is written as a number.
            lead = lead if depth <= most_guides else f"{guides[:-_GUIDE_WIDTH]}[{depth}] "
            rows.append([*cells, (lead, "dim"), label])
            if 0 < depth <= most_guides:
                guides += "  " if last else "│ "
            branches = [] if node is None else list(self._branches(node, chosen, whole))
            for place, branch in enumerate(reversed(branches)):
                waiting.append((*branch, depth + 1, guides, place == 0))
        screen.table((*self.columns.header, "function"), rows)
