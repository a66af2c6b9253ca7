"""The kept timelines as the page holds them. They name functions, so folding leaves them whole."""

from typing import Any

import numpy as np

from deepprof.analysis import requests
from deepprof.analysis.payloads import events_by_timeline, label_of
from deepprof.export.html.packing import Columns
from deepprof.model import histogram, tree
from deepprof.model.profile import Kept, Profile, Table, kept_reasons
from deepprof.text import decoded, printable

MOST_TIMELINES = 1_000
MOST_SPANS = 2_000_000
MOST_PARTS = 200


def _chosen(timelines: Table, parts: dict[int, list[int]]) -> tree.Integers:
    """The slowest first, and then their parts. Those that only --keep-all asked for are the
    first to go."""
    order = np.lexsort((-timelines["duration_ns"], timelines["kept_as"] == int(Kept.ALL)))
    order = order[timelines["kept_as"][order] != Kept.PART]
    sizes = timelines["call_count"] + timelines["switch_count"]
    for index, own in parts.items():
        sizes[index] += sizes[own].sum()
    order = order[sizes[order] <= MOST_SPANS]
    order = order[np.cumsum(sizes[order]) <= MOST_SPANS][:MOST_TIMELINES]
    order = order[np.argsort(-timelines["duration_ns"][order], kind="stable")]
    return tree.integers(
        [*order, *{part: None for at in order.tolist() for part in parts.get(at, ())}]
    )


def _along(rows: Table, counts: tree.Integers, chosen: tree.Integers) -> Table:
    ends = np.cumsum(counts)
    return np.concatenate([rows[:0], *(rows[ends[i] - counts[i] : ends[i]] for i in chosen)])


def _facts(profile: Profile, row: np.void, events: Table, root: int) -> dict[str, Any]:
    run = profile.run_of(int(row["part"]))
    copied = ("pid", "tid", "cpu", "start_ns", "duration_ns", "shortest_ns", "events_dropped")
    return {name: int(row[name]) for name in (*copied, "call_count", "switch_count")} | {
        "root": root,
        "band": histogram.bucket_of(int(row["duration_ns"])) // histogram.BAND_BUCKETS,
        "kept_as": kept_reasons(int(row["kept_as"])),
        "thread": decoded(bytes(row["thread_name"])),
        "tag": decoded(bytes(row["tag"])),
        "key": requests.key_of(profile, row),
        "events": [
            {
                "start": int(event["start_ns"]),
                "function": int(profile.tables.nodes["function"][event["node"]]),
                "label": printable(label_of(event)),
            }
            for event in events
        ],
        "host": printable(run.host) if profile.parts else "",
        "waits_known": run.waits_seen > 0 or bool(row["switch_count"]),
    }


def timelines(
    profile: Profile, place: tree.Integers
) -> tuple[list[dict[str, Any]], dict[str, Columns]]:
    """`place` is each node's number on the page."""
    tables, function = profile.tables, profile.tables.nodes["function"]
    rows, roots = (
        tables.timelines,
        tree.nearest_marked(tables.nodes["parent"], tables.nodes["parent"] < 0),
    )
    parts = {
        index: [part for part in own if roots[rows["node"][part]] == rows["node"][index]][
            :MOST_PARTS
        ]
        for index, own in requests.parts_by_timeline(profile).items()
    }
    chosen, values = _chosen(rows, parts), requests.values_by_timeline(profile)
    numbers = {index: number for number, index in enumerate(chosen.tolist())}
    calls = _along(tables.calls, tables.timelines["call_count"], chosen)
    switches = _along(tables.switches, tables.timelines["switch_count"], chosen)
    events, depths = events_by_timeline(tables), tree.depths(tables.nodes["parent"])
    facts = [
        _facts(profile, rows[i], events[i], int(place[rows["node"][i]]))
        | {
            "captured": list(values[i].items()),
            "parts": [numbers[part] for part in parts.get(i, ())],
        }
        for i in numbers
    ]
    tops = np.repeat(depths[rows["node"][chosen]], rows["call_count"][chosen])
    return facts, {
        "calls": {
            "function": function[calls["node"]],
            "depth": np.maximum(depths[calls["node"]] - tops, 0),
            "start": calls["start_ns"],
            "duration": calls["duration_ns"],
        },
        "switches": {
            "function": function[switches["node"]],
            "preempted": switches["preempted"],
            "cpu": switches["cpu"],
            "start": switches["start_ns"],
            "duration": switches["duration_ns"],
        },
    }
