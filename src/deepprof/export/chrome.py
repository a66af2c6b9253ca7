"""Trace Event JSON, for Perfetto: the kept timelines and the hits, each on its thread.

Slices are pairs of B and E events. A reader works out the end of an X event in floating point, and
Perfetto drops one that overlaps its neighbour by so much as a rounding error.
"""

from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np
import orjson

from deepprof import __version__
from deepprof.analysis.naming import distinct_names
from deepprof.analysis.payloads import events_by_timeline
from deepprof.analysis.requests import key_of, parts_by_timeline, values_by_timeline
from deepprof.errors import DeepprofError
from deepprof.export import annotations
from deepprof.export.nesting import Event, Nesting
from deepprof.export.streaming import batched, require_calls
from deepprof.export.tracks import Track, tracks
from deepprof.export.weaving import Step, woven
from deepprof.model.profile import Kept, Profile, Table
from deepprof.model.start_time import started_ns
from deepprof.text import decoded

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


def _about(profile: Profile, timeline: np.void, captured: dict[str, str]) -> dict[str, Any]:
    cpu, kept_as = int(timeline["cpu"]), int(timeline["kept_as"])
    root: dict[str, Any] = {"cpu": cpu} if cpu >= 0 else {}
    root["kept_as"] = ", ".join(name for reason, name in _REASONS.items() if reason & kept_as)
    if timeline["shortest_ns"]:
        root["without_calls_under_ns"] = int(timeline["shortest_ns"])
    if timeline["tag"]:
        root["tag"] = decoded(timeline["tag"])
    if timeline["events_dropped"]:
        root["events_dropped"] = int(timeline["events_dropped"])
    if (key := key_of(profile, timeline)) is not None:
        root["key"] = key
    if captured:
        root["captured"] = captured
    if timeline["request"]:
        root["request"] = int(timeline["request"])
    return root


def _slices(
    profile: Profile,
    timeline: np.void,
    events: Iterable[Event],
    switches: Table,
    names: Names,
    root: dict[str, Any],
) -> Iterator[Slice]:
    """A wait goes into the innermost call at its middle, and is trimmed to fit there."""
    cpu = int(timeline["cpu"])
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


class _Threads:
    def __init__(self, profile: Profile) -> None:
        tables = profile.tables
        self._profile, self._nesting = profile, Nesting(profile)
        self._names = distinct_names(
            profile.functions, np.unique(tables.nodes["function"]).tolist()
        )
        self._switch_ends = np.cumsum(tables.timelines["switch_count"])
        self._events, self._values = events_by_timeline(tables), values_by_timeline(profile)
        nodes = tables.timelines["node"]
        self._polled = {
            at for at, parts in parts_by_timeline(profile).items() if nodes[at] in nodes[parts]
        }

    def _calls(self, starts: dict[int, int]) -> Iterator[Step]:
        profile, tables = self._profile, self._profile.tables
        for index, start in starts.items():
            timeline, end = tables.timelines[index], self._switch_ends[index]
            switches = tables.switches[end - timeline["switch_count"] : end]
            nested, about = (
                self._nesting.of_timeline(index),
                _about(profile, timeline, self._values[index]),
            )
            for begins, name, category, at, arguments in _slices(
                profile, timeline, nested, switches, self._names, about
            ):
                yield "B" if begins else "E", name, category, start + at, arguments

    def steps(self, track: Track, origin: int) -> Iterator[Step]:
        tables, starts, free_from = self._profile.tables, {}, 0
        annotated = list(annotations.of_hits(self._profile.instrumentation, track.hits, origin))
        for index in track.timelines:
            timeline = tables.timelines[index]
            if index in self._polled:  # it is on no one thread, and overlaps others
                start = origin + int(timeline["start_ns"])
                name, about = (
                    self._names[tables.nodes["function"][timeline["node"]]],
                    _about(self._profile, timeline, {}),
                )
                annotated.append(
                    annotations.Annotation(
                        start, start + int(timeline["duration_ns"]), name, "future", about
                    )
                )
                continue
            start = starts[index] = max(origin + int(timeline["start_ns"]), free_from)
            free_from = start + int(timeline["duration_ns"])
            annotated += [
                annotations.of_event(
                    event, self._names[tables.nodes["function"][event["node"]]], start
                )
                for event in self._events[index]
            ]
        return woven(lambda: self._calls(starts), annotated) if annotated else self._calls(starts)


def _events(profile: Profile) -> Iterator[dict[str, Any]]:
    threads, starts = _Threads(profile), [started_ns(run) for run in profile.parts or [profile.run]]
    first = min((start for start in starts if start is not None), default=0)
    async_slices = 0
    for track in tracks(profile):
        yield from _metadata(track)
        pid, tid, origin = track.pid, track.tid, (starts[track.part] or first) - first
        for phase, name, category, at, arguments in threads.steps(track, origin):
            ts = at / 1000
            event = {"ph": phase, "name": name, "cat": category, "pid": pid, "tid": tid, "ts": ts}
            if phase == "i":
                event["s"] = "t"
            elif phase in "be":
                async_slices += phase == "b"
                event["id2"] = {"local": hex(async_slices)}
            if arguments:
                event["args"] = arguments | {"tid": tid} if phase == "b" else arguments
            yield event


def _require_timelines(profile: Profile) -> None:
    if profile.instrumentation.points and not len(profile.tables.nodes):
        raise DeepprofError(
            "the profile holds no hits and no calls", "no point fired: record for longer"
        )
    require_calls(profile)
    if not len(profile.tables.timelines):
        raise DeepprofError(
            "the profile holds no timelines and no hits, and a chrome trace shows nothing else",
            "an invocation has a timeline if it returned and --keep-slowest, --keep-sample,",
            "--keep-last or --keep-all chose it: record again with one of those above 0",
            "or export the merged tree, with --format speedscope, pprof or folded",
        )


def write(profile: Profile, stream: BinaryIO) -> None:
    if not profile.instrumentation.hits:
        _require_timelines(profile)
    about = {
        "version": f"deepprof {__version__}",
        "command": " ".join(profile.run.command),
        "started": profile.run.started,
        "warnings": profile.warnings,
        "hits_dropped": profile.instrumentation.dropped,
    }
    events = map(orjson.dumps, _events(profile))
    stream.write(b'{"traceEvents":[\n' + next(events))
    stream.writelines(batched(b",\n" + event for event in events))
    stream.write(b'\n],"displayTimeUnit":"ns","otherData":%b}\n' % orjson.dumps(about))
