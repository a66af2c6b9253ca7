"""Bringing the document of an older file up to date, one version at a time.

To change the format, add a step to `_STEPS` and samples to tests/samples/. A step runs before
validation, so it checks what it reads, and raises ValueError for a fault.
"""

import re
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from deepprof.model.profile import FROM_SAMPLES, LAYOUTS
from deepprof.model.warnings import TEXT, Record

Document = dict[str, Any]

# Version 1 stored sentences. Merging needs the numbers in these, and takes any other as it is.
# They are spelled out here because they must not change when today's sentences do.
_NUMBER = r"[1-9]\d{0,2}(?:,\d{3}){0,5}"
_COUNT = rf"(?P<count>{_NUMBER})"
_ERROR = r"(?P<error>(?: \(.*\))?)$"
_IN_SOME_RUNS = re.compile(rf"in ({_NUMBER}) of ({_NUMBER}) runs: (.*)", re.DOTALL | re.ASCII)
_OPENINGS = {
    "corrupt": rf"{_COUNT} records? in shared memory had been overwritten",
    "past_depth": rf"{_COUNT} calls? over (?P<limit>{_NUMBER}) deep: counted",
    "past_paths": rf"{_COUNT} calls? on paths with no room left: counted",
    "unfinished": rf"{_COUNT} invocations? had not returned: timed",
    "interrupted": rf"{_COUNT} invocations? left the thread on a fiber: timed",
    "guessed": rf"{_COUNT} calls? may hang under the wrong caller, after",
    "cut_short": rf"{_COUNT} invocations? ended unseen, and may have lasted",
    "queued": rf"{_COUNT} calls? not recorded: the program died",
    "left_running": rf"{_COUNT} child(?:ren)? still running when the recording ended",
    "lost_track": rf"{_COUNT} invocations? never seen to finish: counted",
    "not_kept": rf"{_COUNT} timelines? not kept: --keep-all stops at (?P<megabytes>0|{_NUMBER}) MB",
    "inferred": rf"{_COUNT} calls? closed by inference: an exception",
    "calls_dropped": rf"{_COUNT} calls? were not recorded: a signal .* can be queued{_ERROR}",
    "no_unwinding": rf"{_COUNT} calls? were not recorded: -finstrument.*-unwind-tables{_ERROR}",
    "hits_left_out": rf"{_COUNT} hits? left out by merging, past its limit",
    "repeated_runs": rf"(?P<runs>{_NUMBER}) runs? given more than once, and counted each time",
}


def _number(digits: str) -> int:
    return int(digits.replace(",", ""))


def _recognised(sentence: str) -> Record:
    record = Record(TEXT, {}, sentence)
    if some := _IN_SOME_RUNS.fullmatch(sentence):
        return replace(record, text=some[3], in_runs=_number(some[1]), of_runs=_number(some[2]))
    for code, opening in _OPENINGS.items():
        if found := re.match(opening, sentence, re.ASCII):
            words = sorted(found.groupdict().items())
            arguments = {name: word if name == "error" else _number(word) for name, word in words}
            return replace(record, code=code, arguments=arguments)
    return record


def _records(items: Any) -> list[Document]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _from_1(document: Document) -> Document:
    """Warnings get codes. Runs stay without `pruning`, and there are no samples."""
    sentences = document.get("warnings")
    if not isinstance(sentences, list) or not all(isinstance(one, str) for one in sentences):
        raise ValueError("a field is missing or of the wrong type")
    for run in _records([document.get("run")]) + _records(document.get("parts")):
        for costs in _records([run.get("costs")]):
            for name in ("untraced_share", "sample_ns", "budget_share", "spent_share"):
                costs[name] = 0.0
    for process in _records(document.get("processes")):
        process["careful_events"] = 0
    return document | {"warnings": [asdict(_recognised(one)) for one in sentences], "texts": []}


def _from_2(document: Document) -> Document:
    """There are no keys, and points have no conditions."""
    for held in _records([document.get("instrumentation")]):
        for point in _records(held.get("points")):
            point |= {"condition": "", "every": 1}
        for hit in _records(held.get("hits")):
            hit["message"] = ""
    return document | {"by": "", "keys": []}


_STEPS: list[Callable[[Document], Document]] = [_from_1, _from_2]
VERSION = len(_STEPS) + 1


_TABLES_SINCE = dict.fromkeys((*FROM_SAMPLES, "held_up"), 2) | {"captures": 3}
_COLUMNS_SINCE = {
    ("nodes", "samples"): 2,
    ("nodes", "only_counted"): 2,
    ("cells", "untimed"): 2,
    ("histogram", "stands_for"): 2,
    ("nodes", "other_ns"): 3,
    **{("timelines", column): 3 for column in ("request", "key", "capture_count")},
}


def stored_layout(name: str, version: int) -> np.dtype[np.void] | None:
    """Of a table in a file of that version; None if it has no such table."""
    if _TABLES_SINCE.get(name, 1) > version:
        return None
    columns = LAYOUTS[name].descr
    return np.dtype([one for one in columns if _COLUMNS_SINCE.get((name, one[0]), 1) <= version])


def up_to_date(document: Document, version: int) -> Document:
    for step in _STEPS[version - 1 :]:
        document = step(document)
    return document
