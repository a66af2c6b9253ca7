"""The kept timelines as the page holds them. They name functions, so folding leaves them whole."""

from typing import Any

import numpy as np

from deepprof.analysis.payloads import events_by_timeline, label_of
from deepprof.export.html.packing import Columns
from deepprof.model import histogram, tree
from deepprof.model.profile import Kept, Profile, Table, kept_reasons
from deepprof.text import decoded, printable

MOST_TIMELINES = 1_000
MOST_SPANS = 2_000_000


def _chosen(timelines: Table) -> tree.Integers:
    """The slowest first. Those that only --keep-all asked for are the first to go."""
    order = np.lexsort((-timelines["duration_ns"], timelines["kept_as"] == int(Kept.ALL)))
    spans = (timelines["call_count"] + timelines["switch_count"])[order]
    order, spans = order[spans <= MOST_SPANS], spans[spans <= MOST_SPANS]
    order = order[np.cumsum(spans) <= MOST_SPANS][:MOST_TIMELINES]
    return tree.integers(order[np.argsort(-timelines["duration_ns"][order], kind="stable")])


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
    chosen = _chosen(tables.timelines)
    calls = _along(tables.calls, tables.timelines["call_count"], chosen)
    switches = _along(tables.switches, tables.timelines["switch_count"], chosen)
    events, rows = events_by_timeline(tables), tables.timelines
    facts = [_facts(profile, rows[i], events[i], int(place[rows["node"][i]])) for i in chosen]
    return facts, {
        "calls": {
            "function": function[calls["node"]],
            "depth": tree.depths(tables.nodes["parent"])[calls["node"]],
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
