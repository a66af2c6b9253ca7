"""Adding up tables that number their functions alike: those of threads, and of processes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepprof.model import tree
from deepprof.model.profile import ALONG_TIMELINES, FROM_SAMPLES, LAYOUTS, Keep, Kept, Table, Tables

_COMBINE = {"min_ns": np.minimum, "max_ns": np.maximum}


def _grouped(rows: Table, key: NDArray[Any], same: Sequence[str]) -> Table:
    """One row for each key, in order. The columns in `same` are equal within a key."""
    if not len(rows):
        return rows
    order = np.argsort(key, kind="stable")
    starts = np.flatnonzero(np.diff(key[order], prepend=-1))
    groups = rows[order[starts]]
    if len(groups) < len(rows):
        for name in set(rows.dtype.names or ()) - set(same):
            groups[name] = _COMBINE.get(name, np.add).reduceat(rows[name][order], starts)
    return groups


def by_node_and(rows: Table, column: str) -> Table:
    return _grouped(rows, tree.integers(rows["node"]) << 32 | rows[column], ("node", column))


def by_text(rows: Table) -> Table:
    """For the tables of FROM_SAMPLES."""
    same = [name for name in rows.dtype.names or () if not name.endswith("_ns")]
    rows = rows[np.lexsort([rows[name] for name in reversed(same)])]
    differs = np.append(True, rows[same][1:] != rows[same][:-1])[: len(rows)]
    return _grouped(rows, np.cumsum(differs), same)


def _highest(group: NDArray[Any], rank: NDArray[Any], count: int) -> NDArray[np.bool_]:
    """Marks the `count` highest ranks of each group. Of equal ones, the first wins."""
    order = np.lexsort((-rank, group))
    chosen = np.zeros(len(group), np.bool_)
    chosen[order] = np.arange(len(order)) - np.searchsorted(group[order], group[order]) < count
    return chosen


def with_timelines(tables: Tables, chosen: NDArray[Any]) -> Tables:
    """With just these rows of `timelines`, in this order."""
    changed = {"timelines": tables.timelines[chosen]}
    for name, column in ALONG_TIMELINES.items():
        counts = tables.timelines[column]
        shifts = np.cumsum(counts)[chosen] - np.cumsum(counts[chosen])
        rows = np.repeat(shifts, counts[chosen])
        changed[name] = getattr(tables, name).take(rows + np.arange(len(rows)))
    return replace(tables, **changed)


def with_best_timelines(tables: Tables, keep: Keep, origins: tree.Integers | int = 0) -> Tables:
    """Each part kept its own best; these are the best overall. Starts count from `origins`."""
    timelines = tables.timelines.copy()
    for reason, count, rank in (
        (Kept.SLOWEST, keep.slowest, timelines["duration_ns"]),
        (Kept.SAMPLE, keep.sample, timelines["sample_rank"]),
        (Kept.LAST, keep.last, timelines["start_ns"] + origins),
    ):
        rivals = np.flatnonzero(timelines["kept_as"] & int(reason))
        beaten = ~_highest(timelines["node"][rivals], rank[rivals], count)
        timelines["kept_as"][rivals[beaten]] -= int(reason)
    kept = np.flatnonzero(timelines["kept_as"])
    return with_timelines(replace(tables, timelines=timelines), kept)


def without_stray_parts(tables: Tables) -> Tables:
    """Of the invocations whose own timelines are gone."""
    rows = tables.timelines
    requests, is_part = (
        tree.integers(rows["part"]) << 32 | rows["request"],
        rows["kept_as"] == Kept.PART,
    )
    stray = is_part & ~np.isin(requests, requests[~is_part])
    return with_timelines(tables, np.flatnonzero(~stray)) if stray.any() else tables


def merge(parts: Sequence[Tables], keep: Keep) -> Tables:
    """The numbers do not depend on the order of the parts."""
    return with_best_timelines(added(parts), keep)


def added(parts: Sequence[Tables]) -> Tables:
    """Equal paths become one node. Every timeline stays."""
    if not parts:
        return Tables()
    firsts = np.cumsum([0] + [len(part.nodes) for part in parts])[:-1]
    joined = {}
    for name in LAYOUTS:
        pieces = [getattr(part, name) for part in parts]
        rows = joined[name] = np.concatenate(pieces)
        link = rows["parent" if name == "nodes" else "node"]
        link += np.repeat(firsts, [len(piece) for piece in pieces]).astype(link.dtype) * (link >= 0)

    nodes = joined.pop("nodes")
    path = tree.number_paths(nodes["parent"], nodes["function"])
    nodes["parent"] = np.append(path, -1)[nodes["parent"]]
    for rows in joined.values():
        rows["node"] = path[rows["node"]]
    return Tables(
        nodes=_grouped(nodes, path, ("parent", "function")),
        cells=by_node_and(joined["cells"], "band"),
        histogram=by_node_and(joined["histogram"], "bucket"),
        held_up=by_node_and(joined["held_up"], "bucket"),
        waits=by_node_and(joined["waits"], "band"),
        **{name: by_text(joined[name]) for name in FROM_SAMPLES},
        **{name: joined[name] for name in ("timelines", *ALONG_TIMELINES, "open_calls")},
    )


def restrict(tables: Tables, kept: NDArray[np.bool_]) -> Tables:
    """Without the other nodes, whose time stays in their parents'. A kept node's parent is kept."""
    if kept.all():
        return tables
    number = tree.renumbering(kept)
    nodes = tables.nodes[kept]
    nodes["parent"] = number[nodes["parent"]]
    nearest = tree.nearest_marked(tables.nodes["parent"], kept)
    nodes["other_ns"] = tree.sums_by(nearest, tables.nodes["other_ns"], len(kept))[kept]

    changed = tables.by_name()
    del changed["nodes"]
    for name in ("waits", "switches", "meanwhile"):
        changed[name] = changed[name].copy()
        changed[name]["node"] = nearest[changed[name]["node"]]
    changed["waits"] = by_node_and(changed["waits"], "band")
    changed["meanwhile"] = by_text(changed["meanwhile"])
    timelines = changed["timelines"] = tables.timelines.copy()
    for name, count in ALONG_TIMELINES.items():
        owner = np.repeat(np.arange(len(timelines)), timelines[count])
        stays = kept[changed[name]["node"]] & kept[timelines["node"]][owner]
        timelines[count] = np.bincount(owner[stays], minlength=len(timelines))
        changed[name] = changed[name][stays]
    for name, rows in changed.items():
        changed[name] = left = rows[kept[rows["node"]]]
        left["node"] = number[left["node"]]
    return Tables(nodes=nodes, **changed)
