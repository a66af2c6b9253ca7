"""Reading statements. One ends at a semicolon, or where a line begins the next."""

import errno
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from deepprof.binary.values.expression import SYNTAX, parse_expression
from deepprof.errors import DeepprofError
from deepprof.instrument.statements import (
    Add,
    Condition,
    Flush,
    Position,
    Remove,
    Select,
    Source,
    Statement,
)
from deepprof.instrument.tokens import Kind, Token, UnfinishedError, token_at
from deepprof.record.shared.point_specs import Handler

GRAMMAR = (
    "ADD 'name' LOG ENTRY|EXIT 'text with {expression}'  [conditions]",
    "ADD 'name' SLEEP ENTRY|EXIT seconds [maximum]       [conditions]",
    "ADD 'name' PROFILE [DESCENDANTS]                    [conditions]",
    "ADD 'name' RETURN [value] [ERRNO number]            [conditions]",
    "  conditions: UNDER 'root', FOR QUERY 'id', WHERE expression > literal, EVERY number",
    "REMOVE id | 'name' | ALL | (SELECT id FROM system.instrumentation WHERE ...)",
    "SELECT ... FROM system.symbols | system.instrumentation | system.trace_log",
)
LONGEST_SLEEP_SECONDS = 86_400
_LONGEST_TAG = 63
_SECONDS = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)
_MOST_EVERY, _MOST_ERRNO = 10**15, 4095
_ORDERS = {"==": "=", "!=": "<>", "<>": "<>", "<=": "<=", ">=": ">=", "<": "<", ">": ">", "=": "="}
_COMPARISON = re.compile("|".join(_ORDERS))
_LITERAL = re.compile(r"[-+]?(?:[eE][-+]\d|[\w.]|::)+")
_AFTER_RETURN = ("ERRNO", "UNDER", "FOR", "WHERE", "EVERY", "ENTRY", "EXIT")
_QUERY_WORDS = ("SELECT", "WITH", "SHOW", "DESCRIBE")
_BEFORE_A_SECOND_SELECT = ("UNION", "EXCEPT", "INTERSECT", "ALL", "DISTINCT", "NAME")


class _Parser:
    def __init__(self, source: Source) -> None:
        self._source, self._offset = source, 0

    def _peek(self, in_query: bool = False) -> Token:
        return token_at(self._source, self._offset, in_query)

    def _take(self, *keys: str) -> str:
        token = self._peek()
        if token.key not in keys:
            return ""
        self._offset = token.end
        return token.key

    def _error(self, token: Token, cause: str, *steps: str) -> DeepprofError:
        error = Position(self._source, token.start).error(cause, *steps)
        return UnfinishedError(str(error)) if token.kind is Kind.END else error

    def _expect(self, *keys: str) -> str:
        if key := self._take(*keys):
            return key
        listed = " or ".join(filter(None, (", ".join(keys[:-1]), keys[-1])))
        raise self._error(self._peek(), f"expected {listed}")

    def _string(self, what: str, may_be_empty: bool = False) -> str:
        token = self._peek()
        if token.kind is not Kind.STRING:
            raise self._error(token, f"expected {what}, in single quotes")
        if not (may_be_empty or token.value.strip()):
            raise self._error(token, f"{what} is empty")
        self._offset = token.end
        return token.value

    def _seconds(self) -> tuple[Token, int]:
        token = self._peek()
        if not _SECONDS.fullmatch(token.text):
            raise self._error(token, "expected a number of seconds, such as 0.5")
        if (seconds := Decimal(token.text)) < 0:
            raise self._error(token, "a sleep cannot be negative")
        if seconds > LONGEST_SLEEP_SECONDS:
            raise self._error(token, f"a sleep lasts at most {LONGEST_SLEEP_SECONDS:,} seconds")
        self._offset = token.end
        return token, round(seconds * 10**9)

    def _sleep(self) -> tuple[tuple[str, ...], tuple[int, int]]:
        first, least = self._seconds()
        if self._peek().kind is not Kind.NUMBER:
            return (first.text,), (least, least)
        second, most = self._seconds()
        if least > most:
            raise self._error(second, f"the maximum is below the minimum, {first.text}")
        return (first.text, second.text), (least, most)

    def _match(self, pattern: re.Pattern[str], what: str) -> str:
        token = self._peek()
        if not (found := pattern.match(self._source.text, token.start)):
            raise self._error(token, f"expected {what}")
        self._offset = found.end()
        return found[0]

    def _whole(self, least: int, most: int) -> int:
        token = self._peek()
        if not re.fullmatch(r"[0-9]{1,18}", token.text) or not least <= int(token.text) <= most:
            raise self._error(token, f"expected a whole number from {least} to {most:,}")
        self._offset = token.end
        return int(token.text)

    def _where(self) -> Condition:
        first = self._peek()
        written = self._match(SYNTAX, "a parameter with any fields, arg0, or return")
        try:
            expression = parse_expression(written)
        except DeepprofError as error:
            raise self._error(first, *str(error).split("\n  ")) from None
        orders = _ORDERS[self._match(_COMPARISON, "one of = != < <= > >=")]
        is_quoted = self._peek().kind is Kind.STRING
        literal = self._string("a text", True) if is_quoted else self._match(_LITERAL, "a literal")
        text = self._source.text[first.start : self._offset]
        return Condition(text, expression, orders, literal, is_quoted)

    def _query_id(self) -> str:
        self._expect("QUERY")
        tag, text = self._peek(), self._string("a query id")
        if "\0" in tag.text or len(tag.value.encode(errors="replace")) > _LONGEST_TAG:
            raise self._error(tag, f"a query id has at most {_LONGEST_TAG} bytes, none zero")
        return text

    def _conditions(self, found: dict[str, Any]) -> None:
        readers: dict[str, tuple[str, Callable[[], object]]] = {
            "UNDER": ("under", lambda: self._string("a root's name")),
            "FOR": ("query_id", self._query_id),
            "WHERE": ("where", self._where),
            "EVERY": ("every", lambda: self._whole(1, _MOST_EVERY)),
        }
        while (token := self._peek()).key in readers:
            name, read = readers[self._expect(token.key)]
            if name in found:
                raise self._error(token, f"{token.key} is given twice")
            found[name] = read()

    def _returning(self, found: dict[str, Any]) -> tuple[str, ...]:
        token = self._peek()
        has_value = token.kind in (Kind.NUMBER, Kind.WORD) and token.key not in _AFTER_RETURN
        if has_value and not (token.starts_line and self._begins_statement(token, token, True)):
            found["result"] = self._match(_LITERAL, "a value")
        words = [found["result"]] if "result" in found else []
        if self._take("ERRNO"):
            name = self._take(*errno.errorcode.values())
            found["error"] = getattr(errno, name) if name else self._whole(0, _MOST_ERRNO)
            words += ["ERRNO", name or str(found["error"])]
        return tuple(words)

    def _add(self) -> Add:
        name, more = self._string("a function's name"), dict[str, Any]()
        self._conditions(more)
        word, at_exit, sleep_ns = self._expect("LOG", "SLEEP", "PROFILE", "RETURN"), False, (0, 0)
        arguments: tuple[str, ...] = ()
        if word in ("LOG", "SLEEP"):
            at_exit = self._expect("ENTRY", "EXIT") == "EXIT"
        if word == "LOG":
            arguments = (self._string("the text to log", may_be_empty=True),)
        elif word == "SLEEP":
            arguments, sleep_ns = self._sleep()
        elif word == "RETURN":
            arguments = self._returning(more)
        elif self._take("DESCENDANTS"):
            arguments = ("DESCENDANTS",)
        self._conditions(more)
        token = self._peek()
        if token.kind in (Kind.STRING, Kind.NUMBER) or token.key in ("ENTRY", "EXIT"):
            usage = next(line for line in GRAMMAR if word in line).partition("  ")[0]
            raise self._error(token, f"too many arguments for {word}", f"write: {usage}")
        handler = Handler[arguments[0] if arguments and word == "PROFILE" else word]
        return Add(name, handler, at_exit, arguments, sleep_ns, **more)

    def _remove(self) -> Remove:
        token = self._peek()
        if token.kind is Kind.STRING:
            return Remove(self._string("a function's name"))
        if re.fullmatch(r"[0-9]{1,18}", token.text):
            self._offset = token.end
            return Remove(int(token.text))
        if self._take("ALL"):
            return Remove(None)
        if not self._take("("):
            raise self._error(token, "expected a point's id, 'name', ALL or (SELECT ...)")
        if self._peek().key not in ("SELECT", "WITH"):
            raise self._error(self._peek(), "expected SELECT")
        query = self._query(nested=True)
        self._expect(")")
        return Remove(query)

    def _begins_statement(self, token: Token, previous: Token, has_body: bool) -> bool:
        if token.key == "SYSTEM":
            return token_at(self._source, token.end, in_query=True).key in ("INSTRUMENT", "FLUSH")
        if token.key in _QUERY_WORDS:
            return has_body and previous.key not in _BEFORE_A_SECOND_SELECT
        return token.key in ("ADD", "REMOVE", "INSTRUMENT")

    def _query(self, nested: bool = False) -> Select:
        """Its comments are blanked, since DuckDB does not know them all."""
        first = previous = self._peek()
        pieces, depth, has_body, self._offset = [first.text], 0, first.key != "WITH", first.end
        while (token := self._peek(in_query=True)).key not in ("", ";"):
            if not depth and token.key == ")":
                break
            may_end = token.starts_line and not (depth or nested)
            if may_end and self._begins_statement(token, previous, has_body):
                break
            depth += (token.key == "(") - (token.key == ")")
            has_body |= not depth and token.key == "SELECT"
            pieces += [
                re.sub(r"\S", " ", self._source.text[previous.end : token.start]),
                token.text,
            ]
            previous, self._offset = token, token.end
        if depth:
            raise self._error(token, "expected )")
        return Select("".join(pieces), Position(self._source, first.start))

    def _flush(self) -> Flush:
        """A script for ClickHouse may name any of its logs."""
        self._expect("LOGS")
        more = self._peek().kind is Kind.WORD and not self._peek().starts_line
        while more:
            if (token := self._peek()).kind is not Kind.WORD:
                raise self._error(token, "expected the name of a log")
            self._offset = token.end
            more = bool(self._take(".", ","))
        return Flush()

    def _statement(self) -> Statement:
        if self._peek().key in _QUERY_WORDS:
            return self._query()
        if self._take("SYSTEM") and self._expect("INSTRUMENT", "FLUSH") == "FLUSH":
            return self._flush()
        self._take("INSTRUMENT")
        if word := self._take("ADD", "REMOVE"):
            return self._add() if word == "ADD" else self._remove()
        raise self._error(self._peek(), "expected ADD, REMOVE or SELECT", *GRAMMAR)

    def statements(self) -> list[Statement]:
        found = []
        while self._peek().kind is not Kind.END:
            if not self._take(";"):
                found.append(self._statement())
                if (token := self._peek()).key not in ("", ";") and not token.starts_line:
                    raise self._error(token, "expected the end of the statement")
        return found


def parse(source: Source) -> list[Statement]:
    return _Parser(source).statements()


def parse_arguments(texts: list[str]) -> list[Statement]:
    labels = [f"statement {number}" * (len(texts) > 1) for number in range(1, len(texts) + 1)]
    found = [one for pair in zip(texts, labels, strict=True) for one in parse(Source(*pair))]
    if texts and not found:
        raise DeepprofError("the statement is empty: write one of", *GRAMMAR)
    return found
