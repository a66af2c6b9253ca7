"""ClickHouse's system tables in `deepprof sql`."""

from dataclasses import replace

import pytest
from point_profiles import HELD, with_points

from deepprof.analysis.sql.query import run_query
from deepprof.model.instrumentation import Instrumentation, Symbol


def rows(query, *profiles):
    result = run_query(query, [("p", profile) for profile in profiles or [with_points()]])
    return [row for batch in result.batches for row in batch]


def test_points_are_listed_until_they_are_removed():
    assert [row[:9] for row in rows("from system.instrumentation")] == [
        (0, 1, "f", "profile", "EntryAndExit", "f(int)", [], "", ""),
        (2, 2, "g", "sleep", "Exit", "g", ["0.1", "0.2"], "f", "q1"),
    ]


def test_the_trace_log_has_every_hit():
    log = run_query("from system.trace_log", [("p", with_points())]).records()
    assert list(log[3].items())[:14] == [
        ("event_time_microseconds", "2026-01-02 03:04:05.000005+00"),
        ("timestamp_ns", 1767323045_000_005_500),
        ("trace_type", "Instrumentation"),
        ("thread_id", 8),
        ("thread_name", "worker"),
        ("cpu_id", 0),
        ("query_id", "q1"),
        ("function_id", 1),
        ("function_name", "f(int)"),
        ("handler", "profile"),
        ("entry_type", "Exit"),
        ("duration_nanoseconds", 4500),
        ("symbols", ["f(int)", "main"]),
        ("lines", ["p.c:3", ""]),
    ]
    assert [row["duration_nanoseconds"] for row in log] == [None, None, None, 4500, None]
    assert [row["message"] for row in log] == [None, "system.symbols", None, None, None]


@pytest.mark.parametrize(
    "name",
    [
        " system.symbols",
        " SYSTEM.Symbols",
        '"system"."symbols"',
        '"System".symbols',
        " system /* é */ .\n symbols",
        " symbols",
    ],
)
def test_a_name_may_be_written_in_any_way_and_text_stays_as_it_is(name):
    texts = "'é system.symbols', $$system.symbols$$, e'system.symbols'"
    query = f'select {texts}, symbols.symbol as "system.symbols" from{name} limit 1'
    assert rows(query) == [("é system.symbols", "system.symbols", "system.symbols", "_Z1fi")]
    assert run_query(query, [("p", with_points())]).columns[-1] == "system.symbols"


def test_several_profiles_keep_their_own_points_and_stacks():
    many = [Symbol(n, f"s{n}", f"s{n}", "m") for n in range(45_000)]
    other = replace(HELD, symbols=many, points=HELD.points[::-1], stacks=HELD.stacks[::-1])
    profiles = with_points(Instrumentation()), with_points(), with_points(other)
    query = "select handler, symbols[1] from system.trace_log where timestamp_ns % 10000 = 1000"
    assert rows(query, *profiles) == [("profile", "f(int)"), ("sleep", "g")]
    ids = rows("select function_id from system.symbols", *profiles)
    assert ids == [(n,) for n in (1, 2, *range(45_000))]


def test_symbols_are_not_read_unless_they_are_named():
    unreadable = with_points(replace(HELD, symbols=None))
    assert len(rows("select symbols from system.trace_log", unreadable)) == 5
