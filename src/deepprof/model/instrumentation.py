"""What a profile holds of points: the rows of ClickHouse's three system tables."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Symbol:
    """A function that has sleds."""

    function_id: int
    symbol: str
    symbol_demangled: str
    module: str


@dataclass(frozen=True, slots=True)
class Point:
    id: int
    function_id: int
    function_name: str
    """The text that was given to ADD."""
    handler: str
    """log, sleep, profile or return."""
    entry_type: str
    """Entry, Exit or EntryAndExit."""
    symbol: str
    """The function's whole signature."""
    arguments: list[str]
    under: str = ""
    query_id: str = ""
    removed: bool = False
    """By a statement, before the recording ended."""
    part: int = 0
    condition: str = ""
    """Of its WHERE."""
    every: int = 1


@dataclass(frozen=True, slots=True)
class Stack:
    """Innermost first. A line is `file:line`, or empty."""

    symbols: list[str]
    lines: list[str]


@dataclass(frozen=True, slots=True)
class Hit:
    point: int
    """An index into the points."""
    at_exit: bool
    time_ns: int
    """From the start of its point's run."""
    duration_ns: int
    """At the exit of a PROFILE point whose entry is known, else -1."""
    pid: int
    tid: int
    thread_name: str
    cpu: int
    query_id: str
    stack: int
    """An index into the stacks."""
    message: str = ""
    """Of a LOG whose text holds expressions."""


@dataclass(frozen=True)
class Instrumentation:
    symbols: list[Symbol] = field(default_factory=list)
    points: list[Point] = field(default_factory=list)
    stacks: list[Stack] = field(default_factory=list)
    hits: list[Hit] = field(default_factory=list)
    dropped: int = 0
    """Hits that there was no room for."""
