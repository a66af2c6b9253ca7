"""One order for the rows of merged tables, so that equal contents make equal bytes."""

from dataclasses import replace

import numpy as np

from deepprof.model import tree
from deepprof.model.merge import by_node_and, by_text, with_timelines
from deepprof.model.profile import FROM_SAMPLES, Table, Tables

_AN_INVOCATION = ["part", "start_ns", "pid", "tid", "duration_ns"]


def _order(rows: Table, columns: list[str]) -> tree.Integers:
    return tree.integers(np.lexsort([rows[column] for column in reversed(columns)]))


def with_distinct_timelines(tables: Tables) -> Tables:
    """By run and by start. A run that was given twice has each of its timelines once."""
    columns = [*_AN_INVOCATION, "node"]
    order = _order(tables.timelines, columns)
    rows = tables.timelines[order]
    first = np.ones(len(rows), np.bool_)
    first[1:] = rows[columns][1:] != rows[columns][:-1]
    tables = with_timelines(tables, order[first])
    np.bitwise_or.at(tables.timelines["kept_as"], np.cumsum(first) - 1, rows["kept_as"])
    return tables


def _places(nodes: Table) -> tree.Integers:
    """In a depth-first walk that takes siblings in the order of their functions."""
    parent = nodes["parent"]
    order = _order(nodes, ["parent", "function"])
    sizes = tree.subtree_sums(parent, np.ones(len(nodes), np.int64))[order]
    before = np.cumsum(sizes) - sizes
    steps = np.empty(len(nodes), np.int64)
    steps[order] = before - before[np.searchsorted(parent[order], parent[order])]
    return tree.path_sums(parent, steps + (parent >= 0))


def in_order(tables: Tables) -> Tables:
    place = _places(tables.nodes)
    moved = {name: rows.copy() for name, rows in tables.by_name().items()}
    for name, rows in moved.items():
        link = "parent" if name == "nodes" else "node"
        rows[link] = np.append(place, -1)[rows[link]]
    tables = Tables(**moved)
    open_calls = tables.open_calls
    return replace(
        with_distinct_timelines(tables),
        nodes=tables.nodes[np.argsort(place)],
        cells=by_node_and(tables.cells, "band"),
        held_up=by_node_and(tables.held_up, "bucket"),
        waits=by_node_and(tables.waits, "band"),
        histogram=by_node_and(tables.histogram, "bucket"),
        **{name: by_text(getattr(tables, name)) for name in FROM_SAMPLES},
        # A caller's node comes before its callee's, so a thread's calls stay outermost first.
        open_calls=open_calls[_order(open_calls, ["part", "pid", "tid", "node", "elapsed_ns"])],
    )
