"""The numbers in one profile's SQL tables. A method has the name of its table."""

from dataclasses import astuple, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepprof.analysis import requests, summary
from deepprof.analysis.certainty import basis_of, is_rough
from deepprof.analysis.sql.paths import path_hashes
from deepprof.model import histogram, tree
from deepprof.model.correction import measured_histogram, true_ns
from deepprof.model.profile import Profile, Table
from deepprof.model.texts import text_id

Columns = dict[str, NDArray[Any]]

_STARTS = tree.integers([histogram.bucket_start(b) for b in range(histogram.BUCKETS + 1)])


def _columns(rows: Table, *names: str) -> Columns:
    return {name: rows[name] for name in names or rows.dtype.names or ()}


class Numbers:
    def __init__(self, profile: Profile) -> None:
        self._profile, self._tables, self._nodes = profile, profile.tables, profile.tables.nodes
        self._parent = tree.integers(self._nodes["parent"])

    @cached_property
    def _of_nodes(self) -> Columns:
        hashes, parent = path_hashes(self._profile), self._parent
        root = tree.nearest_marked(parent, parent < 0)
        return {
            "node": np.arange(len(parent)),
            "parent": parent,
            "depth": tree.depths(parent),
            "function": self._nodes["function"],
            "root_function": self._nodes["function"][root],
            "root": root,
            "path_hash": hashes,
            "parent_hash": np.append(hashes, np.uint64(0))[parent],
        }

    def _at(self, nodes: NDArray[Any]) -> Columns:
        return {name: values[nodes] for name, values in self._of_nodes.items()}

    def roots(self) -> Columns:
        roots = summary.root_summaries(self._profile)
        number = {id(function): index for index, function in enumerate(self._profile.functions)}
        nodes = tree.integers([-1 if root.node is None else root.node for root in roots])
        figures = {
            "function": [number[id(root.function)] for root in roots],
            **{
                name: [getattr(root, name) for root in roots]
                for name in ("invocations", "recorded", "total_ns", "raw_total_ns")
            },
        }
        for place, name in enumerate(summary.Spread._fields):
            figures[name] = [root.spread[place] for root in roots]
            figures[f"raw_{name}"] = [root.raw_spread[place] for root in roots]
        return {name: tree.integers(values) for name, values in figures.items()} | {
            "node": nodes,
            "root_function": tree.integers(figures["function"]),
            "path_hash": np.append(self._of_nodes["path_hash"], np.uint64(0))[nodes],
        }

    def _measures(self, rows: Table) -> Columns:
        return _columns(rows) | {"rough": is_rough(rows, basis_of(self._profile))}

    def functions(self) -> Columns:
        totals = summary.function_totals(self._nodes)
        totals = totals[np.argsort(-totals["total_ns"], kind="stable")]
        return self._measures(totals) | {"root_function": totals["function"]}

    def nodes(self) -> Columns:
        elsewhere = {"other_thread": requests.on_other_threads(self._profile)}
        return self._of_nodes | self._measures(summary.measures(self._nodes)) | elsewhere

    def bands(self) -> Columns:
        """The bands' trees are taken as one forest, with a row for each band and node."""
        cells, waits, count = self._tables.cells, self._tables.waits, len(self._parent) + 1
        cell_keys, wait_keys = (
            tree.integers(r["band"]) * count + r["node"] for r in (cells, waits)
        )
        keys, row = np.unique(np.concatenate([cell_keys, wait_keys]), return_inverse=True)
        band, node = np.divmod(keys, count)
        place = self._at(node)
        above, root = (
            tree.rows_of(keys, band * count + place[link]) for link in ("parent", "root")
        )
        above[place["parent"] < 0] = -1
        calls, raw, wanted = (
            tree.sums_by(row[: len(cells)], values, len(keys))
            for values in (cells["calls"], cells["total_ns"], true_ns(cells))
        )
        estimated = self._nodes["untimed"][node] > 0
        total = tree.fitted(above, wanted * ~estimated, wanted)  # as in Bands.tree_of
        for kind in ("blocked_ns", "preempted_ns"):
            own = place[f"self_{kind}"] = tree.sums_by(row[len(cells) :], waits[kind], len(keys))
            place[kind] = tree.subtree_sums(above, own)
        return place | {
            "band": band,
            "from_ns": _STARTS[band * histogram.BAND_BUCKETS],
            "below_ns": _STARTS[(band + 1) * histogram.BAND_BUCKETS],
            "invocations": np.append(calls, 0)[root],
            "calls": calls,
            "total_ns": total,
            "self_ns": tree.self_time(above, total),
            "raw_total_ns": raw,
            "estimated": estimated,
        }

    def histogram(self) -> Columns:
        rows = measured_histogram(self._tables)
        return (
            self._at(rows["node"])
            | _columns(rows)
            | {
                "band": rows["bucket"] // histogram.BAND_BUCKETS,
                "from_ns": _STARTS[rows["bucket"]],
                "below_ns": _STARTS[rows["bucket"] + 1],
                "middle_ns": tree.integers(histogram.middles(rows["bucket"])),
            }
        )

    def _owners(self, count: str) -> tree.Integers:
        timelines = self._tables.timelines
        return np.repeat(np.arange(len(timelines)), timelines[count])

    def invocations(self) -> Columns:
        rows, switches = self._tables.timelines, self._tables.switches
        columns = self._at(rows["node"]) | _columns(rows) | {"id": np.arange(len(rows))}
        for name, preempted in (("blocked_ns", False), ("preempted_ns", True)):
            own = switches["duration_ns"] * ((switches["preempted"] > 0) == preempted)
            columns[name] = tree.sums_by(self._owners("switch_count"), own, len(rows))
        return columns

    def _along(self, rows: Table, count: str) -> Columns:
        owner = self._owners(count)
        whose = {"invocation": owner, "part": self._tables.timelines["part"][owner]}
        return self._at(rows["node"]) | _columns(rows) | whose

    def calls(self) -> Columns:
        return self._along(self._tables.calls, "call_count")

    def waits(self) -> Columns:
        return self._along(self._tables.switches, "switch_count")

    def events(self) -> Columns:
        rows = self._tables.events
        more = {"text": rows["payload"], "value": rows["value"].astype(np.uint64)}
        return self._along(rows, "event_count") | more

    def captures(self) -> Columns:
        columns = self._along(self._tables.captures, "capture_count")
        columns["captured"] = columns.pop("text")
        return columns

    def keys(self) -> Columns:
        functions, found = self._profile.functions, requests.key_summaries(self._profile)
        rows = [
            (*[functions.index(root)] * 2, text_id(one.key), *astuple(one)[1:])
            for root, own in found.items()
            for one in own
        ]
        names = ("function", "root_function", *(one.name for one in fields(requests.KeySummary)))
        return dict(zip(names, tree.integers(rows).reshape(-1, len(names)).T, strict=True))
