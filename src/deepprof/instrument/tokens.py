"""Cutting the text of statements into tokens."""

import enum
import re
from typing import NamedTuple

from deepprof.errors import DeepprofError
from deepprof.instrument.statements import Position, Source

# In a query, #1 is its first column.
_BLANK = re.compile(r"(?:\s|\ufeff|(?:--|#(?!\d))[^\n]*|/\*.*?\*/)*+", re.DOTALL)
_PLAIN = re.compile(
    r"(?P<NUMBER>(?:[-+]?\.?\d)(?:[eE][-+]\d|[\w.])*+)|(?P<WORD>\w+)|(?P<PUNCTUATION>.)", re.DOTALL
)
_QUOTES = "'\"`"
_STRINGS = {
    (quote, in_query): re.compile(
        rf"{quote}(?:{quote * 2}|[^{quote}])*+{quote}"
        if in_query
        else rf"{quote}(?:{quote * 2}|\\.|[^{quote}\\])*+{quote}",
        re.DOTALL,
    )
    for quote in _QUOTES
    for in_query in (False, True)
}
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\"} | {quote: quote for quote in _QUOTES}


class UnfinishedError(DeepprofError):
    """More text could still make a statement of it."""


class Kind(enum.Enum):
    WORD = enum.auto()
    NUMBER = enum.auto()
    STRING = enum.auto()
    PUNCTUATION = enum.auto()
    END = enum.auto()


class Token(NamedTuple):
    kind: Kind
    text: str
    start: int
    end: int
    starts_line: bool

    @property
    def key(self) -> str:
        """What to compare with a keyword or punctuation."""
        return self.text.upper()

    @property
    def value(self) -> str:
        """Of a string. As in ClickHouse, a backslash that escapes nothing stays."""
        quote = self.text[0]
        return re.sub(
            rf"{quote * 2}|\\(.)",
            lambda found: _ESCAPES.get(found[1], found[0]) if found[1] else quote,
            self.text[1:-1],
        )


def token_at(source: Source, offset: int, in_query: bool = False) -> Token:
    """The next one. The strings of a query are DuckDB's, which have no backslash escapes."""
    text = source.text
    blank = _BLANK.match(text, offset)
    assert blank
    start, starts_line = blank.end(), "\n" in blank[0]
    if start == len(text):
        return Token(Kind.END, "", offset, start, starts_line)
    if text[start] in _QUOTES:
        if string := _STRINGS[text[start], in_query].match(text, start):
            return Token(Kind.STRING, string[0], start, string.end(), starts_line)
        raise UnfinishedError(str(Position(source, start).error("this quote is never closed")))
    if text.startswith("/*", start):
        raise UnfinishedError(str(Position(source, start).error("this comment is never closed")))
    found = _PLAIN.match(text, start)
    assert found
    return Token(Kind[str(found.lastgroup)], found[0], start, found.end(), starts_line)
