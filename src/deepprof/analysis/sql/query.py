"""Running a query over the tables of some profiles."""

import json
import re
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import duckdb

from deepprof.analysis.sql.database import Database
from deepprof.analysis.sql.points import without_system
from deepprof.analysis.sql.schema import TABLES
from deepprof.errors import DeepprofError
from deepprof.model.profile import Profile

Rows = list[tuple[Any, ...]]

_BATCH = 10_000
_PLAIN = re.compile("BOOLEAN|U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|DOUBLE|VARCHAR|DECIMAL[^]]*")
_REACHES_UNNAMED_TABLES = re.compile(
    r"\b(show|pragma|export|database|information_schema|duckdb_|sqlite_|pg_|query)", re.IGNORECASE
)


@dataclass(frozen=True)
class Result:
    """Values are numbers, text, None, or lists and dicts of those. They can be read once."""

    columns: list[str]
    batches: Generator[Rows, None, None]

    def records(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for rows in self.batches for row in rows]


def _tables_in(query: str, database: Database) -> list[str]:
    """Those that the query may read. The rest are not built."""
    if _REACHES_UNNAMED_TABLES.search(query):
        return list(TABLES)
    # `calls` is also a column. DuckDB can tell the two apart if all the statements are selects.
    [(parsed,)] = database.connection.execute("select json_serialize_sql(?)", [query]).fetchall()
    only_selects = parsed.startswith('{"error":false')
    words = (
        re.findall(r'"table_name":"(\w+)"', parsed) if only_selects else re.findall(r"\w+", query)
    )
    return [table for table in TABLES if table in {word.lower() for word in words}]


def _unused(name: str, used: set[str], pattern: str) -> str:
    unused, number = name, 1
    while unused in used:
        number += 1
        unused = pattern.format(name, number)
    used.add(unused)
    return unused


def _labelled(profiles: Iterable[tuple[str, Profile]]) -> Iterator[tuple[str, Profile]]:
    """A label that was used before gets a number, so that joins on it still hold."""
    used = set[str]()
    for label, profile in profiles:
        yield _unused(label, used, "{} ({})"), profile


def _explained(error: duckdb.Error) -> DeepprofError:
    # DuckDB's guesses at a missing table are its own catalogues, since ours may not be built.
    said = re.sub(r"(Table with name .*)\nDid you mean .*", r"\1", str(error))
    return DeepprofError(
        *(line for line in said.splitlines() if line.strip()),
        f"the tables are: {', '.join(TABLES)}, and with a coverage profile, coverage",
        "list the columns of one with: deepprof sql 'describe nodes'",
    )


def _answer(query: str, profiles: Iterable[tuple[str, Profile]]) -> Generator[Any, None, None]:
    """The names of the columns, and then batches of rows."""
    try:
        with Database() as database:
            database.fill(_labelled(profiles), _tables_in(query, database))
            relation = database.interruptibly(lambda: database.connection.sql(query))
            if relation is None:
                yield []
                return
            used = set[str]()
            yield [_unused(name, used, "{}_{}") for name in relation.columns]
            # Python has no type for some values, and needs further packages for others.
            as_json = [not _PLAIN.fullmatch(str(kind)) for kind in relation.types]
            values = (f"to_json(#{n})" if j else f"#{n}" for n, j in enumerate(as_json, 1))
            plain = relation.project(", ".join(values)).iter_rows()
            while rows := database.interruptibly(lambda: list(islice(plain, _BATCH))):
                yield [_parsed(row, as_json) for row in rows] if any(as_json) else rows
    except duckdb.Error as error:
        raise _explained(error) from error


def _parsed(row: tuple[Any, ...], as_json: list[bool]) -> tuple[Any, ...]:
    pairs = zip(row, as_json, strict=True)
    return tuple(json.loads(value) if is_json and value else value for value, is_json in pairs)


def _without_ending(query: str) -> str:
    """DuckDB cannot select from a query that has a comment after its last semicolon."""
    text = query.encode()
    for at, kind in reversed(duckdb.tokenize(query)):
        if kind != duckdb.token_type.comment and not text.startswith(b";", at):
            return text.decode()
        text = text[:at]
    return ""


def run_query(query: str, profiles: Iterable[tuple[str, Profile]]) -> Result:
    """Each profile comes with its path. Of several statements, the last gives the result."""
    if re.search("[\0\ud800-\udfff]", query):
        raise DeepprofError("the query is not text", "write it in UTF-8, without zero bytes")
    if not (query := _without_ending(query)):
        raise DeepprofError("the query is empty", f"select from one of: {', '.join(TABLES)}")
    answer = _answer(without_system(query), profiles)
    return Result(next(answer), answer)
