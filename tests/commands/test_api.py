"""`import deepprof` says what the commands do."""

import io
import json
import shutil
import subprocess
import sys

import pytest
from harness import PROFILE, TOP, installed
from hypothesis import given
from strategies import profiles

import deepprof
from deepprof.binary.module import Module


@pytest.fixture(scope="module")
def report(shared_bench):
    program = shared_bench.build(TOP / "examples/server.cpp", "-g")
    return shared_bench.profile(program, "5000", roots=["Foo::bar"])


@pytest.fixture(scope="module")
def profile(shared_bench, report):
    return deepprof.load(shared_bench.folder / PROFILE)


def test_roots_nodes_and_timelines_are_the_reports(profile, report):
    [root] = profile.roots
    for key in ("name", "invocations", "recorded", "mean_ns", "min_ns", "p50_ns", "p99_ns"):
        assert getattr(root, key) == report.root[key]
    nodes = sorted(profile.tree.walk(), key=lambda node: node.id)
    for node, row in zip(nodes, report["nodes"], strict=True):
        for key in ("id", "name", "calls", "total_ns", "self_ns", "estimated"):
            assert getattr(node, key) == row[key]
        assert (node.parent and node.parent.id) == row["parent"]
        assert node.path in report.paths
    assert profile.raw().tree.total_ns == report.root["raw_total_ns"]

    rows = sorted(report["timelines"], key=lambda row: -row["duration_ns"])
    assert [(t.tid, t.kept_as, len(t.calls), len(t.waits)) for t in profile.timelines] == [
        (row["tid"], row["kept_as"], row["call_count"], row["switch_count"]) for row in rows
    ]
    assert {timeline.calls[0].node for timeline in profile.timelines} == {profile.tree}


def test_functions_have_their_file_and_line(profile):
    source = (TOP / "examples/server.cpp").read_text().split("\n")
    own = [f for f in profile.data.functions if f.file == str(TOP / "examples/server.cpp")]
    assert len(own) >= 8
    for function in own:
        assert f" {function.name.rpartition('::')[2]}(" in source[function.line - 1]


def test_addr2line_gives_a_line_at_the_top_of_each(shared_bench, profile, tmp_path, monkeypatch):
    (tmp_path / "addr2line").symlink_to(shutil.which(installed("addr2line")))
    monkeypatch.setenv("PATH", str(tmp_path))
    own = [f for f in profile.data.functions if f.file.endswith("server.cpp")]
    found = Module(str(shared_bench.folder / "program")).source_lines(
        [1] + [f.address for f in own]
    )
    declared = {function.address: function for function in own}
    assert len(found) > len(own) / 2
    for address, (file, line) in found.items():
        assert file == declared[address].file
        assert 0 <= line - declared[address].line <= 3


def test_explain_and_exports_are_the_commands(shared_bench, profile):
    said = json.loads(shared_bench.deepprof("explain", "--slow", "p99.9", "--json").stdout)
    causes = profile.explain("p99.9").causes
    assert [(c.path, c.share) for c in causes] == [(c["path"], c["share"]) for c in said["causes"]]
    stream = io.BytesIO()
    profile.export("folded", stream, value="calls")
    command = ("export", "--format", "folded", "--value", "calls", "-o", "-")
    assert stream.getvalue().decode() == shared_bench.deepprof(*command).stdout


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda profile: deepprof.load("/nowhere"), "cannot read"),
        (lambda profile: profile.explain(0.99), "such as p99"),
        (lambda profile: profile.diff("/nowhere"), "cannot read /nowhere"),
        (lambda profile: deepprof.merge("/nowhere"), "cannot read /nowhere"),
        (lambda profile: deepprof.merge([profile]), "not a path"),
        (lambda profile: profile.export("folded", io.StringIO()), "is bytes"),
        (lambda profile: profile.export("../cli", io.BytesIO()), "speedscope"),
        (lambda profile: profile.export("pprof", io.BytesIO(), value="calls"), "folded counts"),
        (lambda profile: profile.export("chrome", io.BytesIO(), table="nodes"), "only parquet"),
        (lambda profile: profile.export("folded", profile.path), "the profile itself"),
    ],
)
def test_bad_input(profile, call, words):
    with pytest.raises(deepprof.DeepprofError, match=words):
        call(profile)


def test_the_manuals_example_runs(shared_bench, profile):
    code = (TOP / "docs/python.md").read_text().split("```python")[1].split("```")[0]
    done = shared_bench.run(sys.executable, "-c", code)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("Foo::bar 10000 ")


def test_importing_the_package_loads_no_numpy():
    code = "import sys, deepprof.cli.main; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@given(profiles())
def test_walking_the_roots_meets_each_node_once(data):
    trees = [root.tree for root in deepprof.Profile(data).roots if root.tree]
    nodes = [node for top in trees for node in top.walk()]
    assert sorted(node.id for node in nodes) == list(range(len(data.tables.nodes)))
    assert all(n.total_ns == n.self_ns + sum(c.total_ns for c in n.children) for n in nodes)
