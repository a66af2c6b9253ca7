"""A root's variants have trees of their own in the runtime: one for each key, and one for each path
that hands work to other threads. A profile has the keys apart, and the work under its path."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepprof.binary.values.reading import OTHER_KEY
from deepprof.model import tree
from deepprof.model.correction import true_ns
from deepprof.model.merge import added, by_node_and, merge, restrict, without_stray_parts
from deepprof.model.profile import ALL_BANDS, NODE, OTHER_THREADS, SUSPENDED, WAIT, Tables, table
from deepprof.record.collect.functions import FIRST_VARIANT, UNKNOWN, VARIANT, FunctionTable
from deepprof.record.shared.layout import ffi, runtime, struct
from deepprof.record.shared.options import Options
from deepprof.record.shared.values import shown

# These are by a root's bands, or divide its wall time.
_NOT_FOR_WORK = ("cells", "waits", "histogram", "held_up", "inside", "meanwhile", "untraced")


class Variants:
    def __init__(self, header: Any, functions: FunctionTable, options: Options) -> None:
        self._header, self._functions, self._options = header, functions, options

    def _path(self, key: int) -> list[int]:
        """From a root down to the runtime's function, or to the work that it stands for."""
        path, link = [key], 0
        while len(path) <= runtime.DP_LINK_PLACES:
            if path[-1] % VARIANT == runtime.DP_WORK_FUNCTION:
                link = path[-1] // VARIANT
            if not link:
                break
            place = self._header.links[(link - 1) % runtime.DP_LINK_PLACES]
            path.append(place.function % 2**runtime.DP_UNTRACED_BIT)
            link = place.caller
        return path[::-1]

    def _key_text(self, number: int) -> str | None:
        key = (
            self._path(self._functions.variants[number - FIRST_VARIANT])[0]
            if number >= FIRST_VARIANT
            else 0
        )
        if not 0 < key // VARIANT <= runtime.DP_KEY_PLACES:
            return OTHER_KEY if key // VARIANT else None
        place = np.frombuffer(ffi.buffer(self._header.keys), struct("dp_key"))[key // VARIANT - 1]
        return shown(self._functions.subject_of(key).key, place["value"])

    def _plain(self, number: int) -> int:
        base = self._functions.base_of(number)
        return number if base is None else base

    def plain_number(self, key: int) -> int:
        """Of a runtime's function, in the tables that `fused` gives."""
        return self._plain(self._functions.of_key(key))

    def _keys_of_roots(self, tables: Tables) -> dict[int, str]:
        tops = np.flatnonzero(tables.nodes["function"] >= FIRST_VARIANT).tolist()
        texts = {top: self._key_text(int(tables.nodes["function"][top])) for top in tops}
        return {top: text for top, text in texts.items() if text is not None}

    def _fused(self, tables: Tables) -> Tables:
        nodes, timelines = tables.nodes.copy(), tables.timelines.copy()
        for top, key in self._keys_of_roots(tables).items():
            timelines["key"][timelines["node"] == top] = self._functions.text(key)
            nodes["function"][top] = self._plain(int(nodes["function"][top]))
        return merge([replace(tables, nodes=nodes, timelines=timelines)], self._options.keep)

    def _under(self, tables: Tables, tops: list[int]) -> NDArray[np.bool_]:
        parent = tables.nodes["parent"]
        return np.isin(tree.nearest_marked(parent, parent < 0), tops)

    def fused(self, tables: Tables) -> Tables:
        """With all the keys of a root in one tree."""
        if not (by := self._functions.subjects.by):
            return tables
        if by.at_exit:  # those have only second copies of the durations
            return restrict(tables, ~self._under(tables, list(self._keys_of_roots(tables))))
        return self._fused(tables)

    def by_key(self, tables: Tables) -> dict[str, Tables]:
        tops, parent = dict[str, list[int]](), tables.nodes["parent"]
        for top, key in self._keys_of_roots(tables).items():
            tops.setdefault(key, []).append(top)
        roots = tree.nearest_marked(parent, parent < 0)
        return {
            key: self.grafted(self._fused(restrict(tables, np.isin(roots, own))))
            for key, own in sorted(tops.items())
        }

    def _number(self, key: int) -> int:
        is_work = key % VARIANT == runtime.DP_WORK_FUNCTION
        return (
            self._functions.label(OTHER_THREADS)
            if is_work
            else self._functions.of_key(key % VARIANT)
        )

    def _cut_to_depth(self, tables: Tables) -> Tables:
        """The runtime counts the depth of work from its own top."""
        parent = tables.nodes["parent"]
        is_label = tables.nodes["function"] == self._functions.label(OTHER_THREADS)
        is_work = tree.path_sums(parent, is_label) > 0
        depths = tree.path_sums(parent, ~is_label & (parent >= 0))
        depth = self._options.depth
        return tables if depth is None else restrict(tables, ~is_work | (depths <= depth))

    def _suspended_as_blocked(self, tables: Tables) -> Tables:
        label = self._functions.known_label(SUSPENDED)
        cells = tables.cells[tables.nodes["function"][tables.cells["node"]] == label]
        waits = table(WAIT, node=cells["node"], band=cells["band"], blocked_ns=true_ns(cells))
        return (
            replace(tables, waits=by_node_and(np.concatenate([tables.waits, waits]), "band"))
            if len(cells)
            else tables
        )

    def grafted(self, tables: Tables) -> Tables:
        """With the work under the calls that handed it over. The times have to be the true ones."""
        tables = self._suspended_as_blocked(tables)
        tops = np.flatnonzero(tables.nodes["function"] >= FIRST_VARIANT).tolist()
        if not tops:
            return without_stray_parts(tables)
        nodes, is_work = tables.nodes.copy(), self._under(tables, tops)
        nodes["other_ns"] = tree.self_time(nodes["parent"], true_ns(nodes)) * is_work
        nodes["total_ns"][is_work] = nodes["overhead_ns"][is_work] = 0
        parents, functions, callers = list[int](), list[int](), list[int]()
        for top in tops:
            *path, _ = self._path(self._functions.variants[nodes["function"][top] - FIRST_VARIANT])
            numbers = [*map(self._number, path)] or [self._functions.label(UNKNOWN)]
            parents += [-1, *range(len(parents), len(parents) + len(numbers) - 1)]
            functions += numbers
            callers.append(len(parents) - 1)
        nodes["parent"] += len(parents) * (nodes["parent"] >= 0)
        nodes["parent"][tops], nodes["function"][tops] = (
            callers,
            self._functions.label(OTHER_THREADS),
        )
        moved = {"nodes": np.concatenate([table(NODE, parent=parents, function=functions), nodes])}
        for name, rows in tables.by_name().items():
            if name != "nodes":
                moved[name] = rows[~is_work[rows["node"]]] if name in _NOT_FOR_WORK else rows.copy()
                moved[name]["node"] += len(parents)
        # What every thread ran in the whole run is kept at any one root.
        whole_run = tables.meanwhile[
            is_work[tables.meanwhile["node"]] & (tables.meanwhile["band"] == ALL_BANDS)
        ]
        whole_run["node"] = 0
        moved["meanwhile"] = np.concatenate([moved["meanwhile"], whole_run])
        return without_stray_parts(self._cut_to_depth(added([Tables(**moved)])))
