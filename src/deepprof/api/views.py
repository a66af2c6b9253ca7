"""A profile's trees and timelines as objects, made when they are asked for."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from deepprof.analysis import inside, payloads, requests
from deepprof.analysis.certainty import basis_of, is_rough
from deepprof.analysis.inside import Inside
from deepprof.analysis.requests import KeySummary
from deepprof.analysis.summary import measures, root_summaries
from deepprof.model import profile as model
from deepprof.model import tree
from deepprof.text import decoded


class Forest:
    """What the nodes of one profile share."""

    def __init__(self, profile: model.Profile) -> None:
        self.profile, self.nodes = profile, profile.tables.nodes

    @cached_property
    def measures(self) -> model.Table:
        return measures(self.nodes)

    @cached_property
    def rough(self) -> NDArray[np.bool_]:
        return np.asarray(is_rough(self.measures, basis_of(self.profile)))

    @cached_property
    def _inside(self) -> tuple[model.Table, tree.Integers]:
        rows = inside.whole_run(self.profile)
        return rows, tree.integers(rows["node"])

    def inside_of(self, node: int) -> list[Inside]:
        rows, owners = self._inside
        own = rows[slice(*np.searchsorted(owners, (node, node + 1)))]
        return list(inside.named(self.profile, own))

    @cached_property
    def _by_parent(self) -> tuple[tree.Integers, tree.Integers]:
        order = np.lexsort((-self.measures["total_ns"], self.nodes["parent"]))
        return order, tree.integers(self.nodes["parent"][order])

    def children(self, node: int) -> list[int]:
        order, parents = self._by_parent
        found: list[int] = order[slice(*np.searchsorted(parents, (node, node + 1)))].tolist()
        return found


@dataclass(frozen=True, repr=False)
class Node:
    """One path, over all recorded invocations. `id` is the same as in `report --json`."""

    id: int
    _forest: Forest

    def __repr__(self) -> str:
        return f"Node({self.name!r}, calls={self.calls}, total_ns={self.total_ns})"

    @property
    def function(self) -> model.Function:
        return self._forest.profile.functions[int(self._forest.nodes["function"][self.id])]

    @property
    def name(self) -> str:
        return self.function.name

    @property
    def path(self) -> str:
        names, node = [self.name], self.parent
        while node:
            names.append(node.name)
            node = node.parent
        return ";".join(reversed(names))

    @property
    def calls(self) -> int:
        return int(self._forest.measures["calls"][self.id])

    @property
    def total_ns(self) -> int:
        return int(self._forest.measures["total_ns"][self.id])

    @property
    def self_ns(self) -> int:
        return int(self._forest.measures["self_ns"][self.id])

    @property
    def other_threads_ns(self) -> int:
        """What it, and all under it, took on other threads. That is not in `total_ns`."""
        return int(self._forest.measures["other_threads_ns"][self.id])

    @property
    def estimated(self) -> bool:
        """Whether some of its calls were not timed."""
        return bool(self._forest.measures["untimed"][self.id])

    @property
    def samples(self) -> int:
        """Those that fell in its self time."""
        return int(self._forest.measures["samples"][self.id])

    @property
    def rough(self) -> bool:
        """Whether its total is an estimate that rests on few samples."""
        return bool(self._forest.rough[self.id])

    @property
    def inside(self) -> list[Inside]:
        """The inlined and library functions that took parts of `self_ns`, the largest first."""
        return self._forest.inside_of(self.id)

    @property
    def parent(self) -> "Node | None":
        parent = int(self._forest.nodes["parent"][self.id])
        return Node(parent, self._forest) if parent >= 0 else None

    @property
    def children(self) -> "list[Node]":
        """The one that took most time first."""
        return [Node(child, self._forest) for child in self._forest.children(self.id)]

    def walk(self) -> "Iterator[Node]":
        """Itself and all under it, depth first."""
        waiting = [self]
        while waiting:
            node = waiting.pop()
            yield node
            waiting += reversed(node.children)


@dataclass(frozen=True)
class Root:
    name: str
    invocations: int
    recorded: int
    mean_ns: int
    min_ns: int
    p50_ns: int
    p90_ns: int
    p99_ns: int
    max_ns: int
    tree: Node | None
    """None if it was never invoked."""
    timed: int = 0
    """The invocations that the times are of."""
    keys: list[KeySummary] = field(default_factory=list, hash=False)


def roots(forest: Forest) -> list[Root]:
    keys = requests.key_summaries(forest.profile)
    return [
        Root(
            root.function.name,
            root.invocations,
            root.recorded,
            *root.spread,
            None if root.node is None else Node(root.node, forest),
            root.timed,
            keys.get(root.function, []),
        )
        for root in root_summaries(forest.profile)
    ]


@dataclass(frozen=True)
class Call:
    node: Node
    start_ns: int
    """From the start of its timeline."""
    duration_ns: int


@dataclass(frozen=True)
class Wait:
    """A time off the CPU: pre-empted, or else blocked."""

    node: Node
    preempted: bool
    cpu: int
    """Where the thread went on."""
    start_ns: int
    duration_ns: int


@dataclass(frozen=True)
class Event:
    """Something that the program itself said: `custom`, `typed`, or an `argument`."""

    node: Node
    kind: str
    start_ns: int
    value: int | None
    """The type, or the argument as an unsigned number."""
    payload: bytes
    """Its first 256 bytes."""
    size: int
    """Of the whole payload."""

    @property
    def text(self) -> str | None:
        """None if the payload is binary."""
        return payloads.text_of(self.payload)


@dataclass(frozen=True)
class Timeline:
    """A kept invocation. Its times are raw."""

    root: Node
    host: str
    pid: int
    tid: int
    thread_name: str
    cpu: int
    kept_as: list[str]
    start_ns: int
    """From the start of the run."""
    duration_ns: int
    tag: str
    """Empty if the thread had none."""
    events_dropped: int
    _events: model.Table = field(repr=False, compare=False)
    _calls: model.Table = field(repr=False, compare=False)
    _switches: model.Table = field(repr=False, compare=False)
    _forest: Forest = field(repr=False)
    key: str | None = None
    captured: dict[str, str] = field(default_factory=dict, hash=False)
    """By the expressions."""
    parts: "list[Timeline]" = field(default_factory=list, hash=False)
    """Its work on other threads, and its polls, as they began."""

    @property
    def calls(self) -> list[Call]:
        """The timed ones, in the order that they began."""
        return [Call(Node(node, self._forest), *times) for node, *times in self._calls.tolist()]

    @property
    def waits(self) -> list[Wait]:
        return [
            Wait(Node(node, self._forest), bool(preempted), *rest)
            for node, preempted, *rest in self._switches.tolist()
        ]

    @property
    def events(self) -> list[Event]:
        return [
            Event(
                Node(int(row["node"]), self._forest),
                payloads.KINDS[row["kind"]],
                int(row["start_ns"]),
                None if row["kind"] == model.EventKind.CUSTOM else payloads.unsigned(row),
                model.payload_of(row),
                int(row["size"]),
            )
            for row in self._events
        ]


def timelines(forest: Forest) -> list[Timeline]:
    tables = forest.profile.tables
    rows = zip(
        model.each_timeline(tables),
        payloads.events_by_timeline(tables),
        requests.values_by_timeline(forest.profile),
        strict=True,
    )
    found = [
        Timeline(
            Node(int(row["node"]), forest),
            forest.profile.run_of(int(row["part"])).host,
            int(row["pid"]),
            int(row["tid"]),
            decoded(row["thread_name"]),
            int(row["cpu"]),
            model.kept_reasons(int(row["kept_as"])),
            int(row["start_ns"]),
            int(row["duration_ns"]),
            decoded(row["tag"]),
            int(row["events_dropped"]),
            events,
            calls,
            switches,
            forest,
            requests.key_of(forest.profile, row),
            captured,
        )
        for (row, calls, switches), events, captured in rows
    ]
    for index, parts in requests.parts_by_timeline(forest.profile).items():
        found[index].parts.extend(found[part] for part in parts)
    return sorted(
        (one for one in found if one.kept_as != ["part"]),
        key=lambda timeline: -timeline.duration_ns,
    )
