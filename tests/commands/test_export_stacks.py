"""The formats that spell out paths, checked by Go's pprof and by flamegraph.pl."""

import json
import os
import re
import signal
from collections import Counter
from dataclasses import replace
from datetime import datetime
from unittest import mock

import pytest
from export_readers import exported, flame_graph, pprof, pprof_top, profile_of
from harness import DEEPPROF, TOP
from hypothesis import given
from hypothesis import strategies as st
from strategies import node_tables, paths_of

from deepprof.analysis.summary import function_totals, measures
from deepprof.errors import DeepprofError
from deepprof.export import stacks
from deepprof.model.profile import Function, ModuleInfo, Process, Tables

GAP = "(frames left out past depth {})"


@pytest.fixture(scope="module")
def report(shared_bench):
    program = shared_bench.build(TOP / "examples/server.cpp", "-g")
    return shared_bench.profile(program, "8000", roots=["Foo::bar"])


def values(folded):
    totals = Counter()
    for line in folded.decode().splitlines():
        path, _, value = line.rpartition(" ")
        totals[path] += int(value)
    return totals


def times(profile):
    """Each function's self and total time, as the reports have them."""
    rows = function_totals(profile.tables.nodes)[["function", "self_ns", "total_ns"]].tolist()
    return {profile.functions[function].name: (own, total) for function, own, total in rows}


def inside_of(report):
    """Each part of a self time: its node's name and path, its frame's name, and its time."""
    paths = []
    for node in report["nodes"]:
        above = "" if node["parent"] is None else f"{paths[node['parent']]};"
        paths.append(above + node["name"])
        for part in node["inside"]:
            yield node["name"], paths[-1], f"{part['name']} [{part['kind']}]", part["self_ns"]


def as_pprof(folder, profile):
    (folder / "out.pb.gz").write_bytes(exported(profile, "pprof"))
    return folder / "out.pb.gz"


def test_pprof_agrees_with_the_report(shared_bench, report):
    functions, file = report["functions"], shared_bench.folder / "profile.pb.gz"
    for flags, prefix in (([], ""), (["--raw"], "raw_")):
        assert shared_bench.deepprof("export", "--format", "pprof", *flags).returncode == 0
        expected = {f["name"]: (f[f"{prefix}self_ns"], f[f"{prefix}total_ns"]) for f in functions}
        shown = json.loads(shared_bench.deepprof("report", "--json", *flags).stdout)
        for name, _, frame, ns in inside_of(shown):
            expected[name] = (expected[name][0] - ns, expected[name][1])
            expected[frame] = tuple(before + ns for before in expected.get(frame, (0, 0)))
        assert pprof_top(file) == {name: pair for name, pair in expected.items() if any(pair)}
    calls = pprof_top(file, "-sample_index=calls")
    assert {name: flat for name, (flat, _) in calls.items()} == report.calls

    raw = pprof(file, "-raw")
    [root] = [function for function in functions if function["name"] == "Foo::bar"]
    assert f"{root['address']:#x} M=1 Foo::bar {root['file']}:{root['line']}" in raw
    assert f" s={root['line']}(_ZN3Foo3barEm)" in raw
    assert root["file"].endswith("server.cpp")
    notes = shared_bench.run("readelf", "-n", "program").stdout
    assert "./program " + re.search(r"Build ID: (\w+)", notes)[1] in raw
    assert "calls/count time/nanoseconds[dflt]" in raw
    assert f"Time: {datetime.fromisoformat(report['run']['started']):%Y-%m-%d %H:%M:%S}" in raw


def test_pprof_names_the_program_and_says_what_is_missing(tmp_path):
    profile = profile_of(["", "", ""], [-1, 0, 0])
    profile = replace(
        profile,
        run=replace(profile.run, started="no date", duration_ns=1_500_000_000),
        modules=[ModuleInfo("libx.so", "aa"), ModuleInfo("app", "bb")],
        processes=[Process(1, 0, "app", 1, 1, 1)],
        functions=[
            Function("f", "f(int)", "_Z1fi", 0, 16),
            Function("f", "f(long)", "_Z1fl", 1, 16),
            Function("(label\n)", "(label\n)"),
        ],
        warnings=["two\nlines"],
    )
    file = as_pprof(tmp_path, profile)
    assert pprof_top(file) == {"f(int)": (10, 60), "f(long)": (20, 20), "(label\\n)": (30, 30)}
    head = pprof(file, "-top")
    assert head.startswith("File: app\nBuild ID: bb\n")
    assert "warning: two lines" in head
    assert "Duration: 1.50s" in head


def test_folded_agrees_with_the_report(shared_bench, report):
    assert shared_bench.deepprof("export", "--format", "folded").returncode == 0
    folded = (shared_bench.folder / "profile.folded").read_bytes()
    expected = Counter(report.by_path("self_ns"))
    for _, path, frame, ns in inside_of(report):
        expected[path] -= ns
        expected[f"{path};{frame}"] += ns
    assert values(folded) == expected
    drawn = flame_graph(folded)
    assert drawn["all"] == drawn["Foo::bar"] == report.root["total_ns"]
    assert drawn["parse"] == report.by_path("total_ns")["Foo::bar;parse"]
    calls = shared_bench.deepprof("export", "--format", "folded", "--value", "calls", "-o", "-")
    assert values(calls.stdout.encode()) == report.paths


def test_odd_names_stay_one_frame():
    names = ["root", "[u8; 4]::f", "two\nlines", "level 3", " "]
    drawn = flame_graph(exported(profile_of(names, [-1, 0, 0, 0, 0]), "folded"))
    assert drawn == {
        "all": 150,
        "root": 150,
        "[u8: 4]::f": 20,
        "two\\nlines": 30,
        "level_3": 40,
        "(unnamed)": 50,
    }


@given(st.lists(st.text("a; 1\n\r\x85\u2028é", max_size=4), min_size=3, max_size=3))
def test_any_names_keep_the_shape_of_the_tree(names):
    folded = values(exported(profile_of(names, [-1, 0, 1]), "folded"))
    assert {len(path.split(";")): ns for path, ns in folded.items()} == {1: 10, 2: 20, 3: 30}


@given(node_tables(), st.integers(1, 4))
def test_a_cut_leaves_out_only_what_it_should(nodes, depth):
    profile = replace(profile_of("abc", [-1]), tables=Tables(nodes=nodes))
    expected = Counter()
    for path, own in zip(paths_of(nodes), measures(nodes)["self_ns"].tolist(), strict=True):
        frames, room = [], depth
        for place, function in enumerate(path):
            new = place >= depth and function not in path[:place] and room > 0
            room -= new
            if place < depth or new or place == len(path) - 1:
                frames.append("abc"[function])
            elif frames[-1] != GAP.format(depth):
                frames.append(GAP.format(depth))
        expected[";".join(frames)] += own
    with mock.patch.object(stacks, "_CUT_DEPTHS", (depth,)):
        assert values(exported(profile, "folded")) == expected


@pytest.mark.parametrize("cycle", [[1], [1, 2]])
def test_deep_recursion_stays_small_and_exact(tmp_path, cycle):
    functions = [0, *cycle * (100_000 // len(cycle)), 3, 4]
    names = ["root", "even", "odd", "last", "leaf"]
    profile = profile_of(names, range(-1, len(functions) - 1), functions)
    folded = exported(profile, "folded", value="calls")
    assert len(folded) < 1_000_000
    assert sum(values(folded).values()) == profile.tables.nodes["calls"].sum()
    assert f"{GAP.format(512)};last;leaf 100003\n".encode() in folded

    file = as_pprof(tmp_path, profile)
    top = pprof_top(file)
    assert top.pop(GAP.format(512))[0] == 0
    assert top == times(profile)
    assert "left out past depth 512" in pprof(file, "-comments")


def test_many_deep_paths_are_cut_sooner(monkeypatch):
    monkeypatch.setattr(stacks, "_MOST_FRAMES", 200_000)
    profile = profile_of([f"f{n}" for n in range(1000)], range(-1, 999))
    folded = values(exported(profile, "folded", value="calls"))
    assert [*folded.values()] == list(range(1, 1001))
    assert sum(path.count(";") for path in folded) <= 200_000
    assert [*folded][-1].endswith(f";f127;{GAP.format(64)};f999")


@pytest.mark.parametrize("format", ["speedscope", "chrome", "pprof", "folded"])
def test_a_profile_without_calls_is_refused(format):
    with pytest.raises(DeepprofError, match="holds no calls"):
        exported(replace(profile_of(["root"], [-1]), tables=Tables()), format)


@pytest.mark.parametrize("format", ["speedscope", "chrome", "pprof", "folded"])
def test_a_closed_pipe_ends_it_quietly(shared_bench, report, format):
    reading, writing = os.pipe()
    os.close(reading)
    command = [DEEPPROF, "export", "--format", format, "-o", "-"]
    process = shared_bench.start(*command, stdout=writing)
    os.close(writing)
    assert (process.stderr.read(), process.wait()) == ("", 128 + signal.SIGPIPE)
