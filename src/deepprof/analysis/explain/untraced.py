"""One tree for all of a root's invocations: the recorded tree, with the stacks that samples found
in the untraced invocations grafted onto it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from deepprof.analysis.explain.stacks import frame_names
from deepprof.analysis.naming import short_name
from deepprof.model import histogram, tree
from deepprof.model.correction import true_ns
from deepprof.model.merge import by_node_and
from deepprof.model.profile import (
    ALL_BANDS,
    CELL,
    INSIDE,
    NODE,
    WAIT,
    Function,
    InsideKind,
    Profile,
    Table,
    table,
)
from deepprof.model.texts import text_id

_Place = tuple[int, int]
"""A node and a band."""


@dataclass(frozen=True)
class Grafted:
    recorded: Profile
    profile: Profile
    """Only for comparing bands. Those go by corrected times here. Its `calls` are not counts: a
    function that was sampled in a band is taken to be called once in each of its invocations."""
    recorded_node: tree.Integers
    """For each node: itself, or the nearest above it that the recorded tree has."""
    unsampled: dict[int, int]
    """For each root that had samples, a node for the time that they do not account for."""
    untraced: dict[int, int]
    """For each of those roots, how many invocations have no tree."""


class _Paths:
    """The recorded tree, which grows by the paths that are asked for."""

    def __init__(self, profile: Profile) -> None:
        self.functions, self._nodes = list(profile.functions), profile.tables.nodes
        self._numbers = {short_name(f): number for number, f in enumerate(self.functions)}
        self._by_parent = np.lexsort((self._nodes["total_ns"], self._nodes["parent"]))
        self._sorted_parents = tree.integers(self._nodes["parent"][self._by_parent])
        self._children: dict[int, dict[str, int]] = {}
        self._added: list[tuple[int, int]] = []

    def _known_children(self, node: int) -> dict[str, int]:
        """Of overloads, which a stack does not tell apart, the one that took most time."""
        own = self._by_parent[slice(*np.searchsorted(self._sorted_parents, (node, node + 1)))]
        functions = self._nodes["function"]
        return {short_name(self.functions[functions[child]]): child for child in own.tolist()}

    def _child(self, node: int, name: str) -> int:
        if node not in self._children:
            self._children[node] = self._known_children(node)
        if name not in self._children[node]:
            if name not in self._numbers:
                self._numbers[name] = len(self.functions)
                self.functions.append(Function(name, name))
            self._children[node][name] = len(self._nodes) + len(self._added)
            self._added.append((node, self._numbers[name]))
        return self._children[node][name]

    def along(self, root: int, names: Sequence[str]) -> list[int]:
        nodes = [root]
        for name in names:
            nodes.append(self._child(nodes[-1], name))
        return nodes

    def nodes(self) -> Table:
        parent, function = np.array(self._added, np.int64).reshape(-1, 2).T
        return np.concatenate([self._nodes, table(NODE, parent=parent, function=function)])


def _band_of(ns: float) -> int:
    return histogram.bucket_of(round(ns)) // histogram.BAND_BUCKETS


def _moved(rows: Table, root_of: tree.Integers, bands: dict[_Place, int]) -> Table:
    """To the bands that `bands` gives for each root and raw band."""
    keys = root_of[rows["node"]] * (ALL_BANDS + 1) + rows["band"]
    distinct, places = np.unique(keys, return_inverse=True)
    pairs = (divmod(key, ALL_BANDS + 1) for key in distinct.tolist())
    rows = rows.copy()
    rows["band"] = tree.integers([bands.get(pair, pair[1]) for pair in pairs])[places]
    return rows


def _left_out(profile: Profile) -> dict[_Place, tuple[int, float]]:
    """For each root and raw band: the invocations that were not recorded, and their true time."""
    rows, costs = profile.tables.histogram, profile.run.costs
    rows = rows[rows["count"] > rows["recorded"]]
    each = histogram.middles(rows["bucket"]) * (1 - costs.untraced_share) - costs.root_inside_ns
    found: dict[_Place, tuple[int, float]] = {}
    for row, ns in zip(rows, np.maximum(each, 0).tolist(), strict=True):
        place = int(row["node"]), int(row["bucket"]) // histogram.BAND_BUCKETS
        count, (before, before_ns) = int(row["count"] - row["recorded"]), found.get(place, (0, 0))
        found[place] = before + count, before_ns + count * ns
    return found


def _rows(layout: np.dtype[np.void], rows: Sequence[tuple[Any, ...]], names: str) -> Table:
    return table(layout, **dict(zip(names.split(), zip(*rows, strict=True), strict=False)))


class _Grafting:
    def __init__(self, profile: Profile) -> None:
        self._profile, self._paths, tables = profile, _Paths(profile), profile.tables
        self._root_of = tree.nearest_marked(tables.nodes["parent"], tables.nodes["parent"] < 0)
        self._roots_alone = all(
            run.pruning and run.pruning.depth == 0 for run in profile.parts or [profile.run]
        )
        libraries = tables.inside["text"][tables.inside["kind"] == InsideKind.LIBRARY]
        self._libraries = {
            name for text in set(libraries.tolist()) for name in frame_names(profile.text[text])
        }
        self._time = Counter[_Place]()
        self._waits: list[tuple[int, int, int]] = []
        self._inside: list[tuple[int, int, int, int, int, int]] = []
        self._texts = set(profile.texts)
        self._unsampled = {
            root: self._paths.along(root, ["\n"])[-1]  # no function has that name
            for root in np.unique(tables.untraced["node"]).tolist()
        }

    def _add_stack(self, root: int, band: int, text: int, running: int, blocked: int) -> None:
        names = frame_names(self._profile.text[text])
        # A stack does not say which of its frames have sleds, but programs wait in a library.
        library = names.pop() if names and blocked > running else ""
        while names and names[-1] in self._libraries:
            library = names.pop()
        nodes = self._paths.along(root, names)
        for node in nodes[1:]:
            self._time[node, band] += running + blocked
        self._waits.append((nodes[-1], band, blocked))
        if library:
            self._texts.add(library)
            row = (nodes[-1], band, InsideKind.LIBRARY, text_id(library), running, blocked)
            self._inside.append(row)

    def _add_band(self, root: int, band: int, stacks: list[tuple[int, ...]], ns: float) -> None:
        """Samples are never scaled up: one of them would get the blame for a whole pre-emption."""
        sampled = sum(running + blocked for _, running, blocked in stacks)
        scale = min(ns / max(sampled, 1), 1)
        for text, running, blocked in stacks:
            self._add_stack(root, band, text, int(running * scale), int(blocked * scale))
        self._time[self._unsampled[root], band] += int(max(ns - sampled, 0))

    def _cells(self, recorded: Table, untraced: dict[_Place, tuple[int, int]]) -> Table:
        """Each band has calls for all of its invocations, at the rate of the recorded ones."""
        nodes = self._paths.nodes()
        root_of = tree.nearest_marked(nodes["parent"], nodes["parent"] < 0)
        rows = [(*place, 0, ns) for place, ns in self._time.items()]
        rows += [(*place, 0, ns) for place, (_, ns) in untraced.items()]
        added = _rows(CELL, rows, "node band calls total_ns")
        cells = by_node_and(np.concatenate([recorded, added]), "band")
        tops = np.flatnonzero(nodes["parent"][cells["node"]] < 0)
        keys = root_of[cells["node"]] * ALL_BANDS + cells["band"]
        top = np.minimum(np.searchsorted(keys[tops], keys), len(tops) - 1)
        traced = cells["calls"][tops]
        every = traced + [
            untraced.get(p, (0, 0))[0] for p in cells[["node", "band"]][tops].tolist()
        ]
        rate = np.where(cells["calls"] > 0, cells["calls"] / np.maximum(traced[top], 1), 1)
        cells["calls"] = np.round(rate * every[top])
        return cells

    def grafted(self) -> Grafted:
        tables, root_of = self._profile.tables, self._root_of
        cells, waits, inside = tables.cells.copy(), tables.waits.copy(), tables.inside
        cells["total_ns"], cells["overhead_ns"] = true_ns(cells), 0
        tops = cells[(tables.nodes["parent"][cells["node"]] < 0) & (cells["calls"] > 0)]
        recorded = {(n, b): (calls, ns) for n, b, calls, ns, *_ in tops.tolist()}
        left_out = _left_out(self._profile)
        # Hooks lengthen only the recorded invocations, so one raw band can hold unlike ones.
        moves = {place: _band_of(ns / count) for place, (count, ns) in recorded.items()}
        sampled_moves = {place: _band_of(ns / count) for place, (count, ns) in left_out.items()}
        room = Counter({place: int(ns) for place, (_, ns) in left_out.items()})
        if self._roots_alone:  # the samples then stand for the recorded invocations too
            moves = sampled_moves = sampled_moves | moves
            room.update({place: ns for place, (_, ns) in recorded.items()})
            for node, band, _, preempted in waits.tolist():
                room[node, band] -= preempted
            waits["blocked_ns"], inside = 0, inside[:0]

        stacks = defaultdict(list)
        for root, band, *stack in tables.untraced.tolist():
            stacks[root, band].append(tuple(stack))
        for place, band in sampled_moves.items():
            if place[0] in self._unsampled:
                self._add_band(place[0], band, stacks[place], max(room[place], 0))
        untraced: dict[_Place, tuple[int, int]] = {}
        counts = dict.fromkeys(self._unsampled, 0)
        for (root, raw), (count, ns) in left_out.items():
            before, before_ns = untraced.get(place := (root, sampled_moves[root, raw]), (0, 0))
            untraced[place] = before + count, before_ns + int(ns)
        for (root, _), (count, _) in [
            *left_out.items(),
            *list(recorded.items()) * self._roots_alone,
        ]:
            if root in counts:
                counts[root] += count

        nodes = self._paths.nodes()
        added_waits = _rows(WAIT, self._waits, "node band blocked_ns")
        added_inside = _rows(INSIDE, self._inside, "node band kind text running_ns blocked_ns")
        tables = replace(
            tables,
            nodes=nodes,
            cells=self._cells(_moved(cells, root_of, moves), untraced),
            waits=np.concatenate([_moved(waits, root_of, moves), added_waits]),
            inside=np.concatenate([_moved(inside, root_of, moves), added_inside]),
            meanwhile=_moved(tables.meanwhile, root_of, moves | sampled_moves),
        )
        functions, texts = self._paths.functions, sorted(self._texts)
        return Grafted(
            self._profile,
            replace(self._profile, functions=functions, texts=texts, tables=tables),
            tree.nearest_marked(nodes["parent"], np.arange(len(nodes)) < len(root_of)),
            self._unsampled,
            counts,
        )


def graft(profile: Profile) -> Grafted:
    return _Grafting(profile).grafted()
