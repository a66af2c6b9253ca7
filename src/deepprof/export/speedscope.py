"""speedscope's format: each root's merged tree, then each kept timeline.

The trees are evented profiles too, with siblings laid end to end. A sampled profile would spell
out every path, which is quadratic in the depth.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import BinaryIO

import numpy as np
import orjson

from deepprof import __version__
from deepprof.analysis.inside import whole_run, with_leaves
from deepprof.analysis.naming import distinct_names
from deepprof.analysis.payloads import label_of
from deepprof.analysis.summary import root_summaries
from deepprof.export.nesting import Event, Nesting
from deepprof.export.streaming import batched, require_calls
from deepprof.model.profile import Profile, kept_reasons
from deepprof.text import counted, decoded, duration, printable

_SCHEMA = "https://www.speedscope.app/file-format-schema.json"

Titled = tuple[str, Iterable[Event]]


def _profiles(profiles: Iterable[Titled]) -> Iterator[bytes]:
    for number, (title, events) in enumerate(profiles):
        yield b"," * (number > 0)
        yield b'{"type":"evented","unit":"nanoseconds","name":%b,"events":[' % orjson.dumps(title)
        comma, at = b"", 0
        for opens, frame, at in events:
            yield b'%b{"type":"%b","frame":%d,"at":%d}' % (
                comma,
                b"O" if opens else b"C",
                frame,
                at,
            )
            comma = b","
        yield b'],"startValue":0,"endValue":%d}' % at


def _trees(profile: Profile, nesting: Nesting, names: dict[int, str]) -> Iterator[Titled]:
    recorded = {r.node: r.recorded for r in root_summaries(profile) if r.node is not None}
    for top, events in zip(recorded, nesting.of_trees(recorded), strict=True):
        name = names[profile.tables.nodes["function"][top]]
        yield f"{name}: all {counted(recorded[top], 'invocation')}, merged", events


def _event_frames(profile: Profile, names: dict[int, str]) -> Iterator[str]:
    functions = profile.tables.nodes["function"]
    for event in profile.tables.events:
        yield f"({names[functions[event['node']]]}: {printable(label_of(event))})"


def _with_annotations(
    events: Iterable[Event], annotations: list[tuple[int, int]]
) -> Iterator[Event]:
    """speedscope has no instants, so each time and frame becomes a call of a nanosecond."""
    waiting, now, depth = sorted(annotations, key=lambda annotation: annotation[0])[::-1], 0, 0
    for opens, frame, at in events:
        depth += 1 if opens else -1
        while waiting and (waiting[-1][0] < at or not depth):
            start, annotation = waiting.pop()
            start = min(max(start, now), at)
            now = min(start + 1, at)
            yield from ((True, annotation, start), (False, annotation, now))
        now = at
        yield opens, frame, at


def _timelines(
    profile: Profile, nesting: Nesting, names: dict[int, str], event_frames: list[int]
) -> Iterator[Titled]:
    annotations = list(zip(profile.tables.events["start_ns"].tolist(), event_frames, strict=True))
    ends = np.cumsum(profile.tables.timelines["event_count"])
    timelines, functions = profile.tables.timelines, profile.tables.nodes["function"]
    for index in np.argsort(-timelines["duration_ns"], kind="stable").tolist():
        timeline = timelines[index]
        reasons = kept_reasons(int(timeline["kept_as"]))
        title = (
            f"{names[functions[timeline['node']]]}: "
            f"{duration(timeline['duration_ns'])} ({', '.join(reasons)}), "
            f"thread {timeline['tid']}, at {duration(timeline['start_ns'])}"
        )
        if profile.parts:
            title += f" on {profile.run_of(timeline['part']).host}"
        if timeline["shortest_ns"]:
            title += f", without calls under {duration(timeline['shortest_ns'])}"
        if timeline["tag"]:
            title += f", tag {decoded(timeline['tag'])}"
        if timeline["events_dropped"]:
            title += f", {counted(int(timeline['events_dropped']), 'event')} dropped"
        own, events = (
            annotations[ends[index] - timeline["event_count"] : ends[index]],
            nesting.of_timeline(index),
        )
        yield title, _with_annotations(events, own) if own else events


def write(profile: Profile, stream: BinaryIO) -> None:
    require_calls(profile)
    profile = with_leaves(profile, whole_run(profile))
    names = distinct_names(profile.functions, range(len(profile.functions)))
    frames = [{"name": names[i], "file": f.signature} for i, f in enumerate(profile.functions)]
    labels = dict[str, int]()
    event_frames = [
        labels.setdefault(label, len(frames) + len(labels))
        for label in _event_frames(profile, names)
    ]
    head = {
        "$schema": _SCHEMA,
        "exporter": f"deepprof@{__version__}",
        "name": " ".join(profile.run.command),
        "activeProfileIndex": 0,
        "shared": {"frames": frames + [{"name": label} for label in labels]},
    }
    nesting = Nesting(profile)
    profiles = chain(
        _trees(profile, nesting, names), _timelines(profile, nesting, names, event_frames)
    )
    stream.write(orjson.dumps(head)[:-1] + b',"profiles":[')
    stream.writelines(batched(_profiles(profiles)))
    stream.write(b"]}\n")
