"""The SQL of docs/compare.md, on ClickHouse's own engine, against `merge`."""

import json
import re
from dataclasses import replace

import pytest
from chdb import session
from fleet_profiles import code_in
from harness import PROFILE, TOP

import deepprof
from deepprof.model import file

HOSTS = ("one", "two", "three")


@pytest.fixture(scope="module")
def fleet(shared_bench):
    """Three hosts with two builds. One samples, and one root has too few calls for a p99."""
    folder, source = shared_bench.folder, TOP / "examples/server.cpp"
    old, new = (
        shared_bench.build(source, flag, "-Wl,--build-id", name=name)
        for name, flag in (("old", "-O1"), ("new", "-O2"))
    )
    for host, program, requests, root, options in (
        ("one", old, "9000", "Foo::bar", []),
        ("two", new, "5000", "Foo::bar", ["--sample", "1/2"]),
        ("three", new, "9000", "Table::compact", []),
    ):
        shared_bench.profile(program, requests, roots=[root], options=options, same_output=False)
        profile = file.load(str(folder / PROFILE))
        file.save(replace(profile, run=replace(profile.run, host=host)), str(folder / host))
        deepprof.load(folder / host).export("parquet", folder / "fleet" / host)
    return deepprof.merge(folder / host for host in HOSTS)


@pytest.fixture(scope="module")
def clickhouse(fleet, shared_bench):
    folder = shared_bench.folder
    with session.Session(str(folder / "clickhouse")) as engine:

        def ask(query):
            lines = engine.query(query.replace("'fleet/", f"'{folder}/fleet/"), "JSONEachRow")
            return [json.loads(line) for line in lines.bytes().splitlines()]

        ask("SET output_format_json_quote_64bit_integers = 0")
        [create], [load] = (
            code_in("compare.md", "sql", h) for h in ("Create the tables", "Load a profile")
        )
        for statement in (create + load).split(";")[:-1]:
            ask(statement)
        # One host is loaded again, in the other way, and must still count once.
        [script] = code_in("compare.md", "sh", "Load a profile")
        for table in re.search(r"in (.*); do", script)[1].split():
            insert = re.search(r'"(INSERT .*)"', script)[1].replace("$table", table)
            ask(insert.replace("FORMAT", f"FROM INFILE 'fleet/two/{table}.parquet' FORMAT"))
        yield ask


def answer(clickhouse, heading):
    [query] = code_in("compare.md", "sql", heading)
    return clickhouse(query)


def by_hash(rows, *columns):
    return {row["path_hash"]: [row[column] for column in columns] for row in rows}


def test_the_tree(clickhouse, fleet):
    rows = answer(clickhouse, "The fleet's tree")
    nodes = [node for root in fleet.roots for node in root.tree.walk()]
    assert sorted((r["path"], r["calls"], r["total_ns"], r["self_ns"]) for r in rows) == sorted(
        (node.path, node.calls, node.total_ns, node.self_ns) for node in nodes
    )
    links = ("parent_hash", "estimated")
    assert by_hash(rows, *links) == by_hash(deepprof.sql("from nodes", fleet), *links)


def test_the_percentiles(clickhouse, fleet):
    rows = answer(clickhouse, "The fleet's percentiles")
    roots = sorted(fleet.raw().roots, key=lambda root: root.name)
    assert [row["name"] for row in rows] == ["Foo::bar", "Table::compact"]
    assert rows == [{key: getattr(root, key) for key in rows[0]} for root in roots]


def test_the_tree_of_the_slow_invocations(clickhouse, fleet):
    rows = answer(clickhouse, "The tree of the slow invocations")
    query = """select path_hash, sum(calls) calls, sum(raw_total_ns) raw_total_ns
        from bands where from_ns >= 100000 group by all"""
    columns = ("calls", "raw_total_ns")
    assert by_hash(rows, *columns) == by_hash(deepprof.sql(query, fleet), *columns) != {}


def test_rows_carry_host_time_and_build(clickhouse, shared_bench):
    expected = []
    for host in sorted(HOSTS):
        profile = file.load(str(shared_bench.folder / host))
        started = profile.run.started.replace("T", " ")[:19]
        expected.append({"host": host, "started": started, "build_id": profile.modules[0].build_id})
    assert len({row["build_id"] for row in expected}) == 2
    for table in ("nodes", "bands", "histogram"):
        query = f"SELECT DISTINCT host, started, build_id FROM deepprof_{table} ORDER BY host"
        assert clickhouse(query) == expected
