"""What a statement asks for, and where in its text it says so."""

from dataclasses import dataclass, field
from typing import NamedTuple

from rich.cells import cell_len

from deepprof.binary.families import Ability
from deepprof.binary.values.expression import Expression
from deepprof.errors import DeepprofError
from deepprof.record.shared.point_specs import Handler
from deepprof.text import printable

_CONTEXT = 60


class Source(NamedTuple):
    text: str
    label: str = ""
    """A file's name, or which argument it is."""
    first_line: int = 1


class Position(NamedTuple):
    source: Source = Source("")
    offset: int = 0

    def error(self, cause: str, *steps: str) -> DeepprofError:
        """Shows the line, with a mark under this position."""
        text, label, first_line = self.source
        before = text[text.rfind("\n", 0, self.offset) + 1 : self.offset]
        after = text[self.offset : self.offset + _CONTEXT].partition("\n")[0].rstrip("\r")
        line = first_line + text.count("\n", 0, self.offset)
        places = [label, f"line {line}" * (line > 1 or "\n" in text), f"column {len(before) + 1}"]
        if len(before) > _CONTEXT:
            before = "..." + before[-_CONTEXT:]
        before, after = (printable(part.replace("\t", " ")) for part in (before, after))
        return DeepprofError(
            f"{', '.join(filter(None, places))}: {cause}",
            before + after,
            " " * cell_len(before) + "^",
            *steps,
        )


class Condition(NamedTuple):
    text: str
    expression: Expression
    orders: str
    """Of `<`, `=` and `>`: how the value may compare with the literal."""
    literal: str
    is_quoted: bool


@dataclass(frozen=True)
class Add:
    name: str
    handler: Handler
    at_exit: bool = False
    arguments: tuple[str, ...] = ()
    """As system.instrumentation shows them."""
    sleep_ns: tuple[int, int] = (0, 0)
    under: str = ""
    query_id: str = ""
    where: Condition | None = None
    every: int = 1
    result: str = ""
    error: int = -1
    """These two are of RETURN."""

    @property
    def needs(self) -> Ability:
        """Of a function's sleds."""
        at_entry = self.handler in (Handler.LOG, Handler.SLEEP, Handler.RETURN) and not self.at_exit
        return Ability.ENTRY_POINTS if at_entry else Ability.EXIT_POINTS


@dataclass(frozen=True)
class Select:
    query: str
    position: Position = field(default=Position(), compare=False)


@dataclass(frozen=True)
class Remove:
    which: int | str | Select | None
    """An id, the text given to ADD, a query for ids, or None for all."""


@dataclass(frozen=True)
class Flush:
    """SYSTEM FLUSH LOGS, which scripts for ClickHouse have before they read system.trace_log."""


Statement = Add | Remove | Select | Flush
