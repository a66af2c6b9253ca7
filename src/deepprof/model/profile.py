"""What a profile holds.

Columns are little-endian integers, or bytes padded with NULs. `node` is a row of `nodes`. Times are
raw unless said otherwise, with those of `untimed` calls taken from samples; less `overhead_ns`,
they are corrected. A `part` is an index in `Profile.parts`, or 0 if there are none.
"""

import enum
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepprof.model import histogram
from deepprof.model.coverage import Coverage
from deepprof.model.instrumentation import Instrumentation
from deepprof.model.texts import text_id

Table = NDArray[np.void]


def _layout(narrow: str, wide: str) -> np.dtype[np.void]:
    return np.dtype([(n, "<i4") for n in narrow.split()] + [(n, "<i8") for n in wide.split()])


NODE = _layout(
    "parent function", "calls total_ns overhead_ns untimed inferred samples only_counted other_ns"
)
"""A path. `parent` is an earlier row, or -1. `samples` are those in its self time. `only_counted`,
at a root, are the invocations that were not timed. `other_ns` is its self time on other threads,
corrected. That is in no other column."""
OTHER_THREADS, SUSPENDED = "(other threads)", "(suspended)"
"""Labels: over the work that a call has handed over, and for the time between polls."""
CELL = _layout("node band", "calls total_ns overhead_ns untimed")
"""A path in one band's tree. The bands add up to `nodes`, less the invocations that were open,
suspended on a fiber or inherited over a fork."""
BUCKET = _layout("node bucket", "count recorded min_ns max_ns stands_for")
"""A root's invocations in one bucket, of which `recorded` have a tree. `min_ns` and `max_ns` bound
its band. `stands_for` counts invocations that were not timed, and are taken to be like these."""
HELD_UP = _layout("node bucket", "left arrived min_ns max_ns")
"""Short invocations that a sample held up, and that the histogram has in other buckets for that."""
WAIT = _layout("node band", "blocked_ns preempted_ns")
"""Time off the CPU in one band, with this path innermost."""
TIMELINE = np.dtype(
    [
        *_layout(
            "node pid tid kept_as cpu part",
            "start_ns duration_ns shortest_ns sample_rank call_count switch_count "
            "event_count events_dropped request key capture_count",
        ).descr,
        ("thread_name", "S16"),
        ("tag", "S64"),
    ]
)
"""A kept invocation. It shares its `request` with its parts, if it has any. `key` is a text, or 0.
`cpu` is where it began, or -1. Calls shorter than `shortest_ns` were left out. The sample is the
invocations with the highest random `sample_rank`, so samples merge exactly."""
CAPTURE = _layout("node", "expression text")
CALL = _layout("node", "start_ns duration_ns")
"""In the order in which they began. Here and in the next two, times count from the timeline's."""
SWITCH = _layout("node preempted cpu", "start_ns duration_ns")
"""A time off the CPU: blocked, unless `preempted`. `cpu` is where the thread went on."""
LONGEST_PAYLOAD = 256
EVENT = np.dtype(
    [*_layout("node kind", "start_ns value size").descr, ("payload", f"S{LONGEST_PAYLOAD}")]
)
"""`size` is that of the payload as it was sent."""
OPEN_CALL = _layout("node pid tid part", "elapsed_ns")
"""A call that had not returned."""

ALL_BANDS = histogram.BANDS
"""As the `band` of a row in the next two tables: it is about the whole run."""
INSIDE = _layout("node band kind", "text running_ns blocked_ns")
"""The part of a node's self time, corrected, that was spent in one inlined or library function.
Each has a row for ALL_BANDS, and rows for the bands that have samples of their own."""
MEANWHILE = _layout("node band", "text thread running_ns")
"""How long a thread of this name ran in this stack while a call was blocked. `node` is the
innermost call that was timed then, so it may lie above the one that has the wait. The row for
ALL_BANDS, at a root, has how long it did so in the whole run."""
UNTRACED = _layout("node band", "text running_ns blocked_ns")
"""Where a root's untraced invocations were, by their samples: a stack of the functions under it."""

LAYOUTS = {
    "nodes": NODE,
    "cells": CELL,
    "waits": WAIT,
    "histogram": BUCKET,
    "timelines": TIMELINE,
    "calls": CALL,
    "switches": SWITCH,
    "events": EVENT,
    "open_calls": OPEN_CALL,
    "inside": INSIDE,
    "meanwhile": MEANWHILE,
    "untraced": UNTRACED,
    "held_up": HELD_UP,
    "captures": CAPTURE,
}
FROM_SAMPLES = ("inside", "meanwhile", "untraced")
"""Tables whose `text` and `thread` are numbers that `Profile.text` knows."""
ALONG_TIMELINES = {
    "calls": "call_count",
    "switches": "switch_count",
    "events": "event_count",
    "captures": "capture_count",
}
"""Tables that hold each timeline's rows in turn, and the column that says how many."""


def table(layout: np.dtype[np.void], **columns: Any) -> Table:
    """A table as long as its first column; columns that are left out hold 0."""
    rows = np.zeros(len(next(iter(columns.values()), ())), layout)
    for name, values in columns.items():
        rows[name] = values
    return rows


class Kept(enum.IntFlag):
    """Why a timeline was kept."""

    SLOWEST = 1
    SAMPLE = 2
    LAST = 4
    ALL = 8
    PART = 16
    """It is a part of a kept invocation: work on another thread, or one poll."""


def kept_reasons(kept_as: int) -> list[str]:
    return [str(reason.name).lower() for reason in Kept if reason & kept_as]


class InsideKind(enum.IntEnum):
    INLINED = 0
    LIBRARY = 1
    """Or any other function that was called and has no sleds."""


class EventKind(enum.IntEnum):
    """What the program itself said inside an invocation."""

    CUSTOM = 0
    TYPED = 1
    """Its `value` is the type."""
    ARGUMENT = 2
    """Its `value` is the first argument of a function with xray_log_args."""


def payload_of(event: np.void) -> bytes:
    """NumPy drops the NULs at its end."""
    return bytes(event["payload"]).ljust(min(int(event["size"]), LONGEST_PAYLOAD), b"\0")


@dataclass(frozen=True)
class Keep:
    """How many timelines to keep for each root."""

    slowest: int = 20
    sample: int = 20
    last: int = 0
    all: bool = False


@dataclass(frozen=True)
class Tables:
    """The measurements."""

    nodes: Table = field(default_factory=lambda: table(NODE))
    cells: Table = field(default_factory=lambda: table(CELL))
    waits: Table = field(default_factory=lambda: table(WAIT))
    histogram: Table = field(default_factory=lambda: table(BUCKET))
    timelines: Table = field(default_factory=lambda: table(TIMELINE))
    calls: Table = field(default_factory=lambda: table(CALL))
    switches: Table = field(default_factory=lambda: table(SWITCH))
    events: Table = field(default_factory=lambda: table(EVENT))
    open_calls: Table = field(default_factory=lambda: table(OPEN_CALL))
    inside: Table = field(default_factory=lambda: table(INSIDE))
    meanwhile: Table = field(default_factory=lambda: table(MEANWHILE))
    untraced: Table = field(default_factory=lambda: table(UNTRACED))
    held_up: Table = field(default_factory=lambda: table(HELD_UP))
    captures: Table = field(default_factory=lambda: table(CAPTURE))

    def by_name(self) -> dict[str, Table]:
        return {item.name: getattr(self, item.name) for item in fields(self)}


def texts_named(tables: Tables) -> set[int]:
    named = [getattr(tables, name)["text"] for name in (*FROM_SAMPLES, "captures")]
    keys = tables.timelines["key"]
    named += [tables.meanwhile["thread"], tables.captures["expression"], keys[keys != 0]]
    return set(np.concatenate(named).tolist())


def invocation_counts(tables: Tables) -> NDArray[np.int64]:
    """For each node that is a root: its recorded calls, those timed at the root alone, and those
    that were only counted."""
    rows, nodes = tables.histogram, tables.nodes
    counts = np.array(nodes["calls"] * (nodes["parent"] < 0) + nodes["only_counted"], np.int64)
    np.add.at(counts, rows["node"], rows["count"] - rows["recorded"])
    return counts


def called_roots(tables: Tables) -> list[int]:
    """The function at the top of each tree."""
    return [int(function) for function in tables.nodes["function"][tables.nodes["parent"] < 0]]


def each_timeline(tables: Tables) -> Iterator[tuple[np.void, Table, Table]]:
    """With its calls and its switches."""
    calls = switches = 0
    for row in tables.timelines:
        own_calls = tables.calls[calls : calls + row["call_count"]]
        own_switches = tables.switches[switches : switches + row["switch_count"]]
        yield row, own_calls, own_switches
        calls, switches = calls + len(own_calls), switches + len(own_switches)


@dataclass(frozen=True, slots=True)
class ModuleInfo:
    path: str
    build_id: str


@dataclass(frozen=True, slots=True)
class Function:
    name: str
    signature: str
    symbol: str = ""
    module: int = -1
    """-1 for a label, under which calls past a limit are gathered."""
    address: int = 0
    """In the ELF file. With the module, it identifies the function."""
    xray_id: int = 0
    """Only to be shown: it depends on the linker."""
    file: str = ""
    """Of its source; empty without debug information."""
    line: int = 0


def signatures_of(functions: Sequence[Function], numbers: Iterable[int]) -> list[str]:
    return sorted({functions[number].signature for number in numbers})


@dataclass(frozen=True, slots=True)
class Process:
    pid: int
    parent_pid: int
    executable: str
    threads: int
    invocations: int
    switchings: int
    """How often the sleds went on."""
    part: int = 0
    careful_events: int = 0
    """Entries and exits that the hooks could not simply log."""


@dataclass(frozen=True)
class Costs:
    """What the hooks of one call would cost on the machine that recorded, going by its clock."""

    timed_ns: float = 0.0
    timed_inside_ns: float = 0.0
    """The part that falls between the call's two readings of the clock."""
    counted_ns: float = 0.0
    root_inside_ns: float = 0.0
    scale: float = 1.0
    """What they cost in this program, against that, over all paths."""
    scale_measured: bool = False
    untraced_share: float = 0.0
    """Of the untraced invocations' time, what sleds and samples took."""
    sample_ns: float = 0.0
    """What taking one sample costs the program; 0 if none were taken."""
    budget_share: float = 0.0
    """The run's --max-overhead, or 0."""
    spent_share: float = 0.0
    """What recording cost the program, if it had that."""


@dataclass(frozen=True)
class Pruning:
    """A run's --depth and --exclude, and the functions that they applied to."""

    depth: int | None
    excludes: list[str]
    """The names as they were given."""
    excluded: list[str]
    """The signatures of the profile's functions that those names matched."""
    roots: list[str]
    """The signatures of the roots that were called. Runs that are merged may have had others."""


@dataclass(frozen=True)
class Run:
    command: list[str]
    host: str
    started: str
    """ISO 8601, in UTC."""
    duration_ns: int
    cpu_ns: int
    """The program's, with the children that it waited for; 0 while it was still running."""
    ending: str
    """How the program ended, in words; empty while it was still running."""
    clock: str
    keep: Keep
    costs: Costs
    waits_seen: float = 0.0
    """The share of the invocations whose context switches are known."""
    whole_tree: bool = False
    """It is known to have had neither --depth nor --exclude."""
    pruning: Pruning | None = None
    """If it had either. Files of version 1 lack it, and the runs of a merged profile may differ."""

    def described(self) -> dict[str, Any]:
        """What reports and exports say of it."""
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name != "pruning"}


@dataclass(frozen=True)
class Profile:
    run: Run
    modules: list[ModuleInfo]
    functions: list[Function]
    roots: list[int]
    """The functions that were roots, whether called or not."""
    processes: list[Process]
    warnings: list[str]
    """Those that deepprof made also know their codes: see warnings.py."""
    tables: Tables
    parts: list[Run] = field(default_factory=list)
    """The runs that a merged profile was made of, sorted by start. Rows name theirs as `part`."""
    instrumentation: Instrumentation = field(default_factory=Instrumentation)
    coverage: Coverage | None = None
    """In a coverage profile, whose tables are empty."""
    texts: list[str] = field(default_factory=list)
    """Sorted. See texts.py."""
    by: str = ""
    """The expression of --by."""
    keyed: dict[str, Tables] = field(default_factory=dict)
    """For each key: the same as `tables`, of its invocations alone."""

    @cached_property
    def text(self) -> dict[int, str]:
        return {text_id(text): text for text in self.texts}

    def run_of(self, part: int) -> Run:
        return self.parts[part] if self.parts else self.run
