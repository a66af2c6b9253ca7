"""speedscope's format: each root's merged tree, then each kept timeline.

The trees are evented profiles too, with siblings laid end to end. A sampled profile would spell
out every path, which is quadratic in the depth.
"""

from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np
import orjson

from deepprof import __version__
from deepprof.analysis.naming import distinct_names
from deepprof.analysis.summary import root_summaries
from deepprof.errors import DeepprofError
from deepprof.profile import tree
from deepprof.profile.correction import true_ns
from deepprof.profile.model import Kept, Profile
from deepprof.text import counted, duration

_SCHEMA = "https://www.speedscope.app/file-format-schema.json"
_BATCH = 50_000

Span = tuple[int, int, int, int]
"""A call's depth, frame, start and duration."""


def _events(spans: Iterable[Span]) -> Iterator[dict[str, Any]]:
    """From calls in the order that they began. speedscope refuses time that runs backward."""
    open_spans: list[tuple[int, int, int]] = []
    now = 0
    for depth, frame, start, length in (*spans, (-1, -1, 0, 0)):
        # A call that was not timed is missing, so a deeper call need not lie in the one before.
        while open_spans and (open_spans[-1][0] >= depth or open_spans[-1][2] < start):
            _, closing, end = open_spans.pop()
            now = max(now, end)
            yield {"type": "C", "frame": closing, "at": now}
        if depth >= 0:
            now = max(now, start)
            open_spans.append((depth, frame, start + length))
            yield {"type": "O", "frame": frame, "at": now}


def _write_profile(stream: BinaryIO, name: str, spans: Iterable[Span]) -> None:
    stream.write(
        b'{"type":"evented","unit":"nanoseconds","name":%b,"events":[' % orjson.dumps(name)
    )
    events, end = _events(spans), None
    while batch := [event for _, event in zip(range(_BATCH), events, strict=False)]:
        stream.write(b"," * (end is not None) + orjson.dumps(batch)[1:-1])
        end = batch[-1]["at"]
    stream.write(b'],"startValue":0,"endValue":%d}' % (end or 0))


def _spans(*columns: Any) -> Iterable[Span]:
    return zip(*(column.tolist() for column in columns), strict=True)


def _trees(
    profile: Profile, depths: tree.Integers, names: dict[int, str]
) -> Iterator[tuple[str, Iterable[Span]]]:
    nodes = profile.tables.nodes
    totals = true_ns(nodes)
    place, sizes = tree.preorder(nodes["parent"])
    walk, starts = np.argsort(place), tree.side_by_side(nodes["parent"], totals)
    for root in root_summaries(profile):
        if (top := root.node) is not None:
            name = names[nodes["function"][top]]
            own = walk[place[top] : place[top] + sizes[top]]
            yield (
                f"{name}: all {counted(root.recorded, 'invocation')}, merged",
                _spans(
                    depths[own],
                    nodes["function"][own],
                    starts[own] - starts[top],
                    totals[own],
                ),
            )


def _timelines(
    profile: Profile, depths: tree.Integers, names: dict[int, str]
) -> Iterator[tuple[str, Iterable[Span]]]:
    timelines, functions = profile.tables.timelines, profile.tables.nodes["function"]
    ends = np.cumsum(timelines["call_count"])
    for index in np.argsort(-timelines["duration_ns"], kind="stable").tolist():
        timeline = timelines[index]
        calls = profile.tables.calls[ends[index] - timeline["call_count"] : ends[index]]
        reasons = [str(reason.name).lower() for reason in Kept if reason & int(timeline["kept_as"])]
        name = (
            f"{names[functions[timeline['node']]]}: "
            f"{duration(timeline['duration_ns'])} ({', '.join(reasons)}), "
            f"thread {timeline['tid']}, at {duration(timeline['start_ns'])}"
        )
        if timeline["shortest_ns"]:
            name += f", without calls under {duration(timeline['shortest_ns'])}"
        nodes = calls["node"]
        spans = _spans(depths[nodes], functions[nodes], calls["start_ns"], calls["duration_ns"])
        root = (0, int(functions[timeline["node"]]), 0, int(timeline["duration_ns"]))
        yield name, spans if len(calls) else [root]


def write(profile: Profile, stream: BinaryIO) -> None:
    if not len(profile.tables.nodes):
        raise DeepprofError("the profile holds no calls", "deepprof report says why")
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
    stream.write(orjson.dumps(head)[:-1] + b',"profiles":[')
    depths = tree.depths(profile.tables.nodes["parent"])
    separator = b""
    for part in (_trees, _timelines):
        for name, spans in part(profile, depths, names):
            stream.write(separator)
            _write_profile(stream, name, spans)
            separator = b","
    stream.write(b"]}\n")
