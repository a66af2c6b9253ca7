"""`deepprof sql`, and the same tables as Parquet."""

import io
import json
import re
import signal
import sys
from collections import Counter
from dataclasses import replace
from decimal import Decimal

import duckdb
import pytest
from fleet_profiles import chain, code_in, flat, hosts_profiles
from harness import DEEPPROF, PROFILE, TOP, eventually
from hypothesis import given, settings
from strategies import paths_of

import deepprof
from deepprof.analysis.sql.query import run_query
from deepprof.analysis.sql.schema import TABLES
from deepprof.errors import DeepprofError
from deepprof.export import parquet
from deepprof.model import file
from deepprof.model.profile import Tables
from deepprof.report.query_json import write_result
from deepprof.report.query_table import show_result
from deepprof.report.screen import Screen

SMALL = flat("root()", "f(int)", "f(long)")


def ask(query, *profiles):
    return run_query(query, [("p", profile) for profile in profiles]).records()


def shown(query, profile=SMALL, width=None):
    stream = io.StringIO()
    screen = Screen(stream)
    screen.width = width
    show_result(screen, run_query(query, [("p", profile)]))
    return stream.getvalue().splitlines()


def every_table(*profiles):
    lists = ", ".join(f"(select list(t) from {name} t) as {name}" for name in TABLES)
    return {name: rows or [] for name, rows in ask(f"select {lists}", *profiles)[0].items()}


@pytest.fixture(scope="module")
def server(shared_bench):
    program = shared_bench.build(TOP / "examples/server.cpp")
    shared_bench.profile(program, "9000", roots=["Foo::bar"], same_output=False)
    return file.load(str(shared_bench.folder / PROFILE))


@pytest.fixture(scope="module")
def tables(server):
    return every_table(server)


def test_the_tables_agree_with_the_report(shared_bench, tables):
    report = shared_bench.report()
    for ours, theirs, least in (
        ("roots", "roots", 19),
        ("functions", "functions", 16),
        ("nodes", "nodes", 13),
        ("invocations", "timelines", 10),
    ):
        shared = tables[ours][0].keys() & report[theirs][0].keys() - {"cpu"}
        assert len(shared) >= least
        assert [{key: row[key] for key in shared} for row in tables[ours]] == [
            {key: row[key] for key in shared} for row in report[theirs]
        ]
    keys = ("from_ns", "below_ns", "invocations", "raw_total_ns")
    assert [[row[key] for key in keys] for row in tables["bands"] if row["parent"] is None] == [
        [band[key] for key in keys] for band in report.root["bands"]
    ]
    calls = Counter()
    for row in tables["bands"]:
        calls[row["path"]] += row["calls"]
        assert row["self_ns"] >= 0
    assert calls == report.paths
    assert sum(row["invocations"] for row in tables["histogram"]) == report.root["invocations"]
    assert tables["runs"][0]["invocations"] == report.root["invocations"]


def test_calls_and_waits_belong_to_their_invocations(server, tables):
    timelines = {(t.tid, t.start_ns): t for t in deepprof.Profile(server).timelines}
    for row in tables["invocations"]:
        timeline = timelines[row["tid"], row["start_ns"]]
        for name, items in (("calls", timeline.calls), ("waits", timeline.waits)):
            own = [r for r in tables[name] if r["invocation"] == row["id"]]
            assert [(r["path"], r["start_ns"], r["duration_ns"]) for r in own] == [
                (item.node.path, item.start_ns, item.duration_ns) for item in items
            ]
        preempted = sum(wait.duration_ns for wait in timeline.waits if wait.preempted)
        assert row["preempted_ns"] == (preempted if server.run.waits_seen else None)


def test_the_docs_name_every_column_and_their_examples_run(server):
    page = (TOP / "docs/export.md").read_text()
    common = "profile host started build_id " + page.split("- The measures")[1].split("\n-")[0]
    query = (
        "select table_name, column_name from information_schema.columns where table_schema='main'"
    )
    columns = ask(query, server)
    assert {row["table_name"] for row in columns} == set(TABLES)
    for row in columns:
        [line] = re.findall(rf"^\| `(?:system.)?{row['table_name']}` .*", page, re.MULTILINE)
        assert row["column_name"].removeprefix("raw_") in re.findall(r"\w+", line + common)
    for example in code_in("export.md", "sql"):
        assert ask(example, server, server)


@settings(max_examples=10)
@given(hosts_profiles("host"))
def test_paths_their_hashes_and_waits_in_any_tree(profile):
    documented = {}
    exec(code_in("export.md", "python")[0], documented)
    paths = [[profile.functions[f] for f in path] for path in paths_of(profile.tables.nodes)]
    query = "select (select list(n) from nodes n) nodes, (select list(b) from bands b) bands"
    [found] = ask(query, profile)
    for path, row in zip(paths, found["nodes"], strict=True):
        signatures = [function.signature for function in path]
        assert row["path"] == ";".join(function.name for function in path)
        assert row["path_hash"] == documented["path_hash"](signatures)
        assert row["parent_hash"] == (documented["path_hash"](signatures[:-1]) or None)
    for row in found["bands"] if profile.run.waits_seen else ():
        below = (
            r for r in found["bands"] if (r["band"], r["parent"]) == (row["band"], row["node"])
        )
        assert row["self_blocked_ns"] == row["calls"]
        assert row["blocked_ns"] == row["calls"] + sum(r["blocked_ns"] for r in below)


def test_a_deep_path_is_abbreviated_and_keeps_its_own_hash():
    query = """select count(distinct path_hash) hashes, max(length(path)) longest,
        arg_max(path, id) deepest from nodes"""
    expected = {"hashes": 100_000, "longest": 402, "deepest": "root;(99998 more);f"}
    assert ask(query, chain(100_000)) == [expected]


def test_several_profiles_some_without_calls():
    empty = replace(flat("idle()", started="never", build=""), tables=Tables())
    found = every_table(empty, SMALL, flat("root()", "g()", host="other", build="bb"))
    assert [(r["profile"], r["host"], r["build_id"], r["path"]) for r in found["nodes"]][2:] == [
        ("p (2)", "host", "aa", "root;f"),
        ("p (3)", "other", "bb", "root"),
        ("p (3)", "other", "bb", "root;g"),
    ]
    assert [(r["name"], r["node"], r["started"]) for r in found["roots"]][:2] == [
        ("idle", None, None),
        ("root", 0, "2026-01-02 03:04:05+00"),
    ]


def test_rows_of_a_merged_profile_have_their_own_hosts(server, tmp_path):
    for host in "ab":
        file.save(replace(server, run=replace(server.run, host=host)), str(tmp_path / host))
    merged = deepprof.merge([tmp_path / "a", tmp_path / "b"])
    hosts = (
        f"(select list(distinct host order by host) from {t}) {t}"
        for t in ("nodes", "runs", "calls")
    )
    assert deepprof.sql(f"select {', '.join(hosts)}", merged) == [
        {"nodes": ["2 hosts"], "runs": ["a", "b"], "calls": ["a", "b"]}
    ]


def test_every_type_survives_json():
    def as_json(query):
        stream = io.BytesIO()
        write_result(stream, run_query(query, [("p", SMALL)]))
        return json.loads(stream.getvalue(), parse_float=Decimal, parse_constant=pytest.fail)

    least, most, missing = as_json("from test_all_types()")
    assert (least["hugeint"], most["uhugeint"]) == (-(2**127), 2**128 - 1)
    assert most["dec38_10"] == Decimal("9" * 28 + "." + "9" * 10)
    assert None not in most.values()
    assert set(missing.values()) == {None}
    query = "select 'nan'::double a, ['-inf'::double] a, {'d': date '2026-01-02'} a; -- all a"
    assert as_json(query) == [{"a": "NaN", "a_2": ["-Infinity"], "a_3": {"d": "2026-01-02"}}]
    assert as_json("from nodes where false") == []
    assert len(as_json("from range(25000)")) == 25000


def test_the_table_is_aligned_fits_a_terminal_and_stays_text():
    assert shown("select name, parent, total_ns from nodes limit 2") == [
        "name  parent  total_ns",
        "root    NULL        30",
        "f          0        10",
    ]
    long = "select repeat('a', 50) || 'z' as name, 12345 as calls"
    assert shown(long, width=30)[1] == "." + "a" * 21 + "z  12345"
    assert shown(long, width=20) == ["name   " + "a" * 50 + "z", "calls  12345"]
    odd = flat("'\"); drop\x1b[2J\n")
    assert shown("select name from functions", odd)[1] == "'\"); drop\\x1b[2J\\n"
    assert shown("create table t as from calls; set threads = 1") == []


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("from node", "node does not exist"),
        ("select nme from functions", "nme"),
        ("selec", "syntax error"),
        ("select name::int from nodes", "Conversion"),
        (" ; -- nothing", "empty"),
    ],
)
def test_an_error_names_its_cause_and_the_tables(query, cause):
    with pytest.raises(DeepprofError, match=f"(?s){cause}.*{', '.join(TABLES)}"):
        ask(query, SMALL)


def test_extensions_are_neither_installed_nor_loaded_unasked():
    query = "select value from duckdb_settings() where name like 'auto%_known_extensions'"
    assert ask(query, SMALL) == [{"value": "false"}] * 2


def test_the_command_needs_no_further_package(shared_bench, server):
    without = (
        "import sys; sys.modules.update(pandas=None, pyarrow=None, pytz=None);"
        "from deepprof.cli.main import main; sys.exit(main())"
    )
    query = "select name, started, thread_name from invocations limit 1"
    done = shared_bench.run(sys.executable, "-c", without, "sql", query, "--json", PROFILE)
    assert json.loads(done.stdout) == ask(query, server), done.stderr
    assert "the tables are" in shared_bench.refusal("sql", "from node", "--json", status=2)


def test_ctrl_c_ends_a_long_query(shared_bench, server):
    endless = "select max(path) from nodes, range(1000000000000000) where hash(range) > id"
    query = f"copy (select 1) to 'begun.csv'; {endless}"
    process = shared_bench.start(DEEPPROF, "sql", query)
    eventually((shared_bench.folder / "begun.csv").exists, "the query runs")
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=60) == ("", "")
    assert process.returncode == 130


def test_parquet_holds_the_same_tables_and_spares_other_files(server, tables, tmp_path):
    folder = tmp_path / "it's"
    folder.mkdir()
    (folder / "notes").write_text("mine")
    parquet.write_folder(server, str(folder))
    assert {path.name for path in folder.iterdir()} == {"notes", *(f"{t}.parquet" for t in TABLES)}
    with duckdb.connect() as reader:
        reader.execute("set TimeZone = 'UTC'")
        for name in TABLES:
            path = str(folder / f"{name}.parquet")
            rows = reader.execute("select to_json(t) from read_parquet(?) t", [path]).fetchall()
            assert [json.loads(row) | {"profile": PROFILE} for (row,) in rows] == [
                row | {"profile": PROFILE} for row in tables[name]
            ]
    stream = io.BytesIO()
    parquet.write(server, stream, "roots")
    assert stream.getvalue() == (folder / "roots.parquet").read_bytes()
    with pytest.raises(DeepprofError, match="the tables are"):
        parquet.write(server, stream, "node")
    with pytest.raises(DeepprofError, match="cannot make the folder"):
        parquet.write_folder(server, str(folder / "notes"))
    assert (folder / "notes").read_text() == "mine"
