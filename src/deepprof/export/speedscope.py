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
from deepprof.analysis.naming import distinct_names
from deepprof.analysis.summary import root_summaries
from deepprof.export.nesting import Event, Nesting
from deepprof.export.streaming import batched, require_calls
from deepprof.profile.model import Kept, Profile
from deepprof.text import counted, duration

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


def _timelines(profile: Profile, nesting: Nesting, names: dict[int, str]) -> Iterator[Titled]:
    timelines, functions = profile.tables.timelines, profile.tables.nodes["function"]
    for index in np.argsort(-timelines["duration_ns"], kind="stable").tolist():
        timeline = timelines[index]
        reasons = [str(reason.name).lower() for reason in Kept if reason & int(timeline["kept_as"])]
        title = (
            f"{names[functions[timeline['node']]]}: "
            f"{duration(timeline['duration_ns'])} ({', '.join(reasons)}), "
            f"thread {timeline['tid']}, at {duration(timeline['start_ns'])}"
        )
        if profile.parts:
            title += f" on {profile.run_of(timeline['part']).host}"
        if timeline["shortest_ns"]:
            title += f", without calls under {duration(timeline['shortest_ns'])}"
        yield title, nesting.of_timeline(index)


def write(profile: Profile, stream: BinaryIO) -> None:
    require_calls(profile)
    names = distinct_names(profile.functions, range(len(profile.functions)))
    head = {
        "$schema": _SCHEMA,
        "exporter": f"deepprof@{__version__}",
        "name": " ".join(profile.run.command),
        "activeProfileIndex": 0,
        "shared": {
            "frames": [
                {"name": names[i], "file": f.signature} for i, f in enumerate(profile.functions)
            ]
        },
    }
    nesting = Nesting(profile)
    profiles = chain(_trees(profile, nesting, names), _timelines(profile, nesting, names))
    stream.write(orjson.dumps(head)[:-1] + b',"profiles":[')
    stream.writelines(batched(_profiles(profiles)))
    stream.write(b"]}\n")
