"""ClickHouse's three system tables: what is stored for them, their views, and their names."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import duckdb

from deepprof.model.instrumentation import Instrumentation


class Stored(NamedTuple):
    """A list of the model. Each row also has `number`, its place in the list."""

    rows: Callable[[Instrumentation], Sequence[Any]]
    types: dict[str, str]


def _types(whole: str, text: str = "", texts: str = "", flags: str = "") -> dict[str, str]:
    kinds = {"BIGINT": whole, "VARCHAR": text, "VARCHAR[]": texts, "BOOLEAN": flags}
    return {name: kind for kind, names in kinds.items() for name in names.split()}


STORED = {
    "symbols": Stored(
        lambda held: held.symbols, _types("function_id", "symbol symbol_demangled module")
    ),
    "points": Stored(
        lambda held: held.points,
        _types(
            "id function_id part every",
            "function_name handler entry_type symbol under query_id condition",
            "arguments",
            "removed",
        ),
    ),
    "stacks": Stored(lambda held: held.stacks, _types("", texts="symbols lines")),
    "hits": Stored(
        lambda held: held.hits,
        _types(
            "point time_ns duration_ns pid tid cpu stack",
            "thread_name query_id message",
            "",
            "at_exit",
        ),
    ),
}

_RUN = "p.profile, p.host, p.started, p.built as build_id"
VIEWS = {
    "symbols": f"""
        select function_id, symbol, symbol_demangled, module, {_RUN}
        from stored.symbols s join stored.runs p on p.source = s.source and p.part < 0
        order by s.source, s.number""",
    "instrumentation": f"""
        select id, function_id, function_name, handler, entry_type, symbol, arguments,
            under, query_id, i.part, {_RUN}, condition, every
        from stored.points i join stored.runs p on p.source = i.source and p.part = i.part
        where not removed order by i.source, i.number""",
    "trace_log": f"""
        select p.started + to_microseconds(time_ns // 1000) as event_time_microseconds,
            try_cast(epoch_us(p.started)::hugeint * 1000 + time_ns as bigint) as timestamp_ns,
            'Instrumentation' as trace_type, tid as thread_id, thread_name,
            nullif(cpu, -1) as cpu_id, h.query_id, function_id, i.symbol as function_name, handler,
            if(at_exit, 'Exit', 'Entry') as entry_type,
            if(at_exit and duration_ns >= 0, duration_ns, null) as duration_nanoseconds,
            symbols, lines,
            if(handler = 'log', coalesce(nullif(message, ''), arguments[1]), null) as message,
            i.id as point_id, pid, i.part, {_RUN}, p.host as hostname,
            event_time_microseconds::date as event_date,
            date_trunc('second', event_time_microseconds) as event_time
        from stored.hits h
        join stored.points i on i.source = h.source and i.number = h.point
        join stored.stacks s on s.source = h.source and s.number = h.stack
        join stored.runs p on p.source = h.source and p.part = i.part
        order by h.source, h.number""",
}

_NAME = re.compile(rb'"((?:[^"]|"")*)"|[\w$\x80-\xff]+|\.')


def _words(query: str) -> Iterator[tuple[int, bytes]]:
    """Where each token starts, and the name that it is, if any."""
    text = query.encode()
    for at, kind in duckdb.tokenize(query):
        if kind != duckdb.token_type.comment:
            found = None if kind == duckdb.token_type.string_const else _NAME.match(text, at)
            yield at, (found[1] or found[0]).lower() if found else b""


def without_system(query: str) -> str:
    """DuckDB keeps the name `system` for itself, so `system.trace_log` becomes `trace_log`."""
    text, kept, resume = query.encode(), [], 0
    tables = {name.encode() for name in VIEWS}
    for ((start, first), (_, dot)), (_, (end, name)) in pairwise(pairwise(_words(query))):
        if (first, dot) == (b"system", b".") and name in tables:
            # A space, since `from"system".symbols` has none.
            kept += [text[resume:start], b"" if text[start - 1 : start].isspace() else b" "]
            resume = end
    return b"".join([*kept, text[resume:]]).decode()
