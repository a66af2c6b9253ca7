"""Checking what a file says, so that no command need doubt a Profile. Faults are ValueErrors."""

import dataclasses
import functools
import types
import typing
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepprof.model import correction, histogram, tree
from deepprof.model.coverage import NOT_COUNTED, Coverage
from deepprof.model.profile import (
    ALL_BANDS,
    ALONG_TIMELINES,
    FROM_SAMPLES,
    EventKind,
    InsideKind,
    Profile,
    Tables,
    texts_named,
)
from deepprof.model.warnings import SUMMED, Coded, Record, warning

# Sums of a column then fit in 64 bits.
_LARGEST_SUM = 2.0**62
_SIGNED_OR_TEXT = {"parent", "cpu", "value", "thread_name", "tag", "payload"}
_SUMMED = {
    "calls",
    "count",
    "inferred",
    "blocked_ns",
    "preempted_ns",
    "running_ns",
    "left",
    "arrived",
    "samples",
    "only_counted",
    "stands_for",
    "other_ns",
    *ALONG_TIMELINES.values(),
}


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


@functools.cache
def _reader(kind: Any) -> Callable[[Any], Any]:
    """Turns JSON into this type of the model. Keys that the model lacks are ignored."""
    if dataclasses.is_dataclass(kind) and kind is not Tables:
        readers = [(name, _reader(hint)) for name, hint in typing.get_type_hints(kind).items()]
        build: Any = kind

        def read_object(value: Any) -> Any:
            _require(isinstance(value, dict), "a record is missing")
            return build(*[read(value.get(name)) for name, read in readers])

        return read_object
    if typing.get_origin(kind) is types.UnionType:
        read_present = _reader(typing.get_args(kind)[0])
        return lambda value: None if value is None else read_present(value)
    if typing.get_origin(kind) is list:
        read_item, read_list = _reader(typing.get_args(kind)[0]), _reader(list)
        return lambda value: [read_item(item) for item in read_list(value)]
    if typing.get_origin(kind) is dict:
        return _reader(dict)

    def read_plain(value: Any) -> Any:
        if type(value) is not kind:
            raise ValueError("a field is missing or of the wrong type")
        return value

    return read_plain


def _within(values: NDArray[Any], low: int, end: int) -> bool:
    return bool(((values >= low) & (values < end)).all())


def check_tables(tables: Tables, function_count: int) -> None:
    nodes, parent = tables.nodes, tables.nodes["parent"]
    _require(((parent >= -1) & (parent < np.arange(len(nodes)))).all(), "its tree has a loop")
    _require(_within(nodes["function"], 0, function_count), "a node has no function")
    for name, rows in tables.by_name().items():
        _require(rows is nodes or _within(rows["node"], 0, len(nodes)), f"{name} lack their nodes")
        unchecked = _SIGNED_OR_TEXT | ({"overhead_ns"} if rows is nodes else set())
        for column in set(rows.dtype.names or ()) - unchecked:
            _require((rows[column] >= 0).all(), f"{column} in {name} is negative")
        for column in _SUMMED & set(rows.dtype.names or ()):
            _require(rows[column].sum(dtype=float) < _LARGEST_SUM, f"{name} count too much")
    for rows in (tables.cells, tables.waits):
        _require(_within(rows["band"], 0, histogram.BANDS), "a band is out of range")
    for name in FROM_SAMPLES:
        end = ALL_BANDS + (name != "untraced")
        _require(_within(getattr(tables, name)["band"], 0, end), "a band is out of range")
    _require(_within(tables.inside["kind"], 0, len(InsideKind)), "a function is of no kind")
    for rows in (tables.histogram, tables.held_up):
        _require(_within(rows["bucket"], 0, histogram.BUCKETS), "a bucket is out of range")
    for name, count in ALONG_TIMELINES.items():
        _require(tables.timelines[count].sum() == len(getattr(tables, name)), f"{name} are missing")
    _require(
        nodes["total_ns"][parent < 0].sum(dtype=float) < _LARGEST_SUM, "its times are too long"
    )
    _require((tree.self_time(parent, nodes["total_ns"]) >= 0).all(), "a child outlasts its parent")


def _check_corrections(tables: Tables) -> None:
    nodes, cells, true = tables.nodes, tables.cells, correction.true_ns(tables.nodes)
    _require(_within(true, 0, 2**62), "a correction is out of range")
    _require((tree.self_time(nodes["parent"], true) >= 0).all(), "a child outlasts its parent")
    _require((cells["overhead_ns"] <= cells["total_ns"]).all(), "a correction is out of range")
    _require((tables.histogram["recorded"] <= tables.histogram["count"]).all(), "counts disagree")


def _check_coverage(coverage: Coverage, function_count: int) -> None:
    _require(len(coverage.functions) == function_count, "its coverage lacks functions")
    for one in coverage.functions:
        counted = 0 <= one.calls < _LARGEST_SUM and one.hit == (one.calls > 0)
        _require(counted or one.calls == NOT_COUNTED, "a count of calls is out of range")


def _checked_warning(record: Record) -> Coded:
    values = record.arguments.values()
    _require(all(type(v) in (int, float, str) for v in values), "a warning has a bad argument")
    _require(min(record.in_runs, record.of_runs) >= 0, "a warning's runs are negative")
    if record.code in SUMMED:  # merging will word it anew
        count = record.arguments.get("count")
        _require(isinstance(count, int) and count >= 0, "a warning has no count")
        try:
            warning(record.code, **record.arguments)
        except (KeyError, ValueError):
            raise ValueError("a warning has a bad argument") from None
    return Coded(record)


def checked_keys(document: dict[str, Any]) -> list[str]:
    return list(_reader(list[str])(document.get("keys")))


def _check_against(profile: Profile, tables: Tables) -> None:
    _require(_within(tables.events["kind"], 0, len(EventKind)), "an event is of no kind")
    for parts in (tables.timelines["part"], tables.open_calls["part"]):
        _require(_within(parts, 0, len(profile.parts) or 1), "a merged run is missing")
    _require(texts_named(tables) <= profile.text.keys(), "a text is missing")
    check_tables(tables, len(profile.functions))
    _check_corrections(tables)


def checked_profile(document: dict[str, Any], tables: Tables, keyed: dict[str, Tables]) -> Profile:
    profile: Profile = _reader(Profile)(
        document | {"tables": tables, "keyed": keyed, "warnings": []}
    )
    profile.warnings.extend(map(_checked_warning, _reader(list[Record])(document.get("warnings"))))
    functions = profile.functions
    _require(all(-1 <= f.module < len(profile.modules) for f in functions), "a module is missing")
    _require(all(0 <= root < len(functions) for root in profile.roots), "a root has no function")
    points, stacks = profile.instrumentation.points, profile.instrumentation.stacks
    hits = profile.instrumentation.hits
    _require(all(0 <= hit.point < len(points) for hit in hits), "a hit has no point")
    _require(all(0 <= hit.stack < len(stacks) for hit in hits), "a hit has no stack")
    numbered = [owner.part for owners in (profile.processes, points) for owner in owners]
    _require(_within(np.array(numbered), 0, len(profile.parts) or 1), "a merged run is missing")
    depths = [run.pruning.depth or 0 for run in (profile.run, *profile.parts) if run.pruning]
    _require(all(0 <= depth < _LARGEST_SUM for depth in depths), "a depth is out of range")
    shares = [run.costs.untraced_share for run in (profile.run, *profile.parts)]
    _require(all(0 <= share <= 1 for share in shares), "a correction is out of range")
    if profile.coverage:
        _check_coverage(profile.coverage, len(functions))
    for own in (tables, *keyed.values()):
        _check_against(profile, own)
    return profile
