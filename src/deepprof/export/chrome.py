"""Trace Event JSON, for Perfetto: the kept timelines, each on its thread.

Slices are pairs of B and E events. A reader works out the end of an X event in floating point, and
Perfetto drops one that overlaps its neighbour by so much as a rounding error.
"""

from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np
import orjson

from deepprof import __version__
from deepprof.analysis.naming import distinct_names
from deepprof.errors import DeepprofError
from deepprof.export.nesting import Event, Nesting
from deepprof.export.streaming import batched, require_calls
from deepprof.export.tracks import Track, tracks
from deepprof.profile.model import Kept, Profile, Table
from deepprof.profile.start_time import started_ns

# Perfetto drops a slice that is nested over 512 deep, and then ends the wrong one.
_DEEPEST = 500
_TOO_DEEP = f"calls_left_out_past_depth_{_DEEPEST}"
_REASONS = {int(reason): str(reason.name).lower() for reason in Kept}
_WAITS = ("(blocked)", "(pre-empted)")

Names = dict[int, str]
Slice = tuple[bool, str, str, int, dict[str, Any] | None]
"""Whether it begins, its name and category, its time in the timeline, and its arguments."""


def _shallow(events: Iterable[Event], root: dict[str, Any]) -> list[Event]:
    """Without the calls that are too deep, which are counted in the root's arguments."""
    kept, depth = [], 0
    for event in events:
        depth += event[0]
        if depth <= _DEEPEST:
            kept.append(event)
        elif event[0]:
            root[_TOO_DEEP] = root.get(_TOO_DEEP, 0) + 1
        depth -= not event[0]
    return kept


def _slices(
    profile: Profile, timeline: np.void, events: Iterable[Event], switches: Table, names: Names
) -> Iterator[Slice]:
    """A wait goes into the innermost call at its middle, and is trimmed to fit there."""
    cpu, kept_as = int(timeline["cpu"]), int(timeline["kept_as"])
    root: dict[str, Any] = {"cpu": cpu} if cpu >= 0 else {}
    root["kept_as"] = ", ".join(name for reason, name in _REASONS.items() if reason & kept_as)
    if timeline["shortest_ns"]:
        root["without_calls_under_ns"] = int(timeline["shortest_ns"])
    (_, function, now), *rest = _shallow(events, root)
    yield True, names[function], "invocation", now, root

    # If a switch may have gone unseen, so may a move to another CPU.
    followed = profile.run_of(int(timeline["part"])).waits_seen >= 1
    waits = switches[["start_ns", "duration_ns", "preempted", "cpu"]].tolist()[::-1]
    for number, (begins, function, at) in enumerate(rest, 1):
        while waits and waits[-1][0] + waits[-1][1] // 2 < at:
            start, length, preempted, cpu = waits.pop()
            name, began = _WAITS[preempted != 0], max(start, now)
            now = min(max(start + length, began), at)
            yield True, name, "wait", began, {"resumed_on_cpu": cpu} if cpu >= 0 else None
            yield False, name, "wait", now, None
        arguments = {"cpu": cpu} if begins and followed and cpu >= 0 else None
        now = at
        yield begins, names[function], "call" if number < len(rest) else "invocation", at, arguments


def _metadata(track: Track) -> Iterator[dict[str, Any]]:
    for kind, name in (("process_name", track.process_name), ("thread_name", track.thread_name)):
        yield {"ph": "M", "name": kind, "pid": track.pid, "tid": track.tid, "args": {"name": name}}


def _events(profile: Profile) -> Iterator[dict[str, Any]]:
    tables, nesting = profile.tables, Nesting(profile)
    names = distinct_names(profile.functions, np.unique(tables.nodes["function"]).tolist())
    switch_ends = np.cumsum(tables.timelines["switch_count"])
    starts = [started_ns(run) for run in profile.parts or [profile.run]]
    first = min((start for start in starts if start is not None), default=0)
    for track in tracks(profile):
        yield from _metadata(track)
        pid, tid, offset, free_from = track.pid, track.tid, (starts[track.part] or first) - first, 0
        for index in track.timelines.tolist():
            timeline, end = tables.timelines[index], switch_ends[index]
            switches = tables.switches[end - timeline["switch_count"] : end]
            start = max(offset + int(timeline["start_ns"]), free_from)
            free_from = start + int(timeline["duration_ns"])
            slices = _slices(profile, timeline, nesting.of_timeline(index), switches, names)
            for begins, name, category, at, arguments in slices:
                phase, ts = "B" if begins else "E", (start + at) / 1000
                event = {
                    "ph": phase,
                    "name": name,
                    "cat": category,
                    "pid": pid,
                    "tid": tid,
                    "ts": ts,
                }
                if arguments:
                    event["args"] = arguments
                yield event


def write(profile: Profile, stream: BinaryIO) -> None:
    require_calls(profile)
    if not len(profile.tables.timelines):
        raise DeepprofError(
            "the profile holds no timelines, and a chrome trace shows nothing else",
            "an invocation has one if it returned and --keep-slowest, --keep-sample, --keep-last",
            "or --keep-all chose it: record again with one of those above 0",
            "or export the merged tree, with --format speedscope, pprof or folded",
        )
    about = {
        "version": f"deepprof {__version__}",
        "command": " ".join(profile.run.command),
        "started": profile.run.started,
        "warnings": profile.warnings,
    }
    events = map(orjson.dumps, _events(profile))
    stream.write(b'{"traceEvents":[\n' + next(events))
    stream.writelines(batched(b",\n" + event for event in events))
    stream.write(b'\n],"displayTimeUnit":"ns","otherData":%b}\n' % orjson.dumps(about))
