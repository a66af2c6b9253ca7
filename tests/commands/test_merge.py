"""Merging files: exact, the same in any order, and truthful about what it was made of."""

import tracemalloc
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from fleet_profiles import chain, flat, fleets
from harness import TOP
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import paths_of

from deepprof.analysis.merge import profiles as merging
from deepprof.errors import DeepprofError
from deepprof.model import file
from deepprof.model import profile as model
from deepprof.model.profile import Costs, Keep, Kept, ModuleInfo, Process, Tables, table
from deepprof.model.warnings import warning


@pytest.fixture(scope="module")
def merged(tmp_path_factory):
    """Merges through files, and returns the result as a reader finds it."""
    folder = tmp_path_factory.mktemp("merged")

    def merge(*profiles):
        paths = [str(folder / f"{number}") for number in range(len(profiles))]
        for profile, path in zip(profiles, paths, strict=True):
            file.save(profile, path)
        file.save(merging.merge_files(paths), str(folder / "all"))
        merge.bytes = (folder / "all").read_bytes()
        return file.load(str(folder / "all"))

    return merge


def by_path(profile, name, column, *keys):
    paths = paths_of(profile.tables.nodes)
    sums = Counter()
    for index, row in enumerate(getattr(profile.tables, name)):
        path = paths[index if name == "nodes" else row["node"]]
        signatures = ";".join(profile.functions[function].signature for function in path)
        sums[(signatures, *(row[key] for key in keys))] += int(row[column])
    return sums


def calls_by_signature(profile):
    nodes = profile.tables.nodes[["function", "calls"]].tolist()
    return sorted((profile.functions[function].signature, calls) for function, calls in nodes)


@settings(max_examples=25)
@given(fleets(), st.permutations([0, 1, 2, 0]), st.integers(1, 3))
def test_it_is_exact_and_any_order_or_grouping_gives_the_same_bytes(merged, hosts, order, cut):
    parts = [*hosts, hosts[0]]
    whole, at_once = merged(*parts), merged.bytes
    for measure in (
        ("nodes", "calls"),
        ("nodes", "total_ns"),
        ("nodes", "overhead_ns"),
        ("cells", "total_ns", "band"),
        ("waits", "blocked_ns", "band"),
        ("histogram", "count", "bucket"),
        ("open_calls", "elapsed_ns"),
    ):
        assert by_path(whole, *measure) == sum((by_path(p, *measure) for p in parts), Counter())

    shuffled = [parts[index] for index in order]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(merging, "_BATCH_BYTES", 1)
        merged(*shuffled[cut:], merged(*shuffled[:cut]))
    assert merged.bytes == at_once


def test_functions_are_matched_by_address_in_a_build_and_by_name_across_builds(merged):
    twins = flat("root()", "helper()", "helper()", "old()")
    moved = replace(twins, modules=[ModuleInfo("/elsewhere/app", "aa")])
    same = merged(twins, moved)
    assert calls_by_signature(same) == [
        ("helper()", 2),
        ("helper()", 2),
        ("old()", 2),
        ("root()", 2),
    ]
    assert {module.build_id for module in same.modules} == {"aa"}

    for build in ("bb", ""):
        mixed = merged(twins, flat("root()", "new()", "helper()", build=build))
        expected = [("helper()", 3), ("new()", 1), ("old()", 1), ("root()", 2)]
        assert calls_by_signature(mixed) == expected
        builds = {f.name: mixed.modules[f.module].build_id for f in mixed.functions}
        assert builds == {"root": "", "helper": "", "old": "aa", "new": build}
        assert [mixed.functions[root].name for root in mixed.roots] == ["root"]


def test_a_stripped_copy_gets_its_names_but_addresses_do_not_match_across_builds(merged):
    stripped = flat("root()", "app+0x10")
    assert calls_by_signature(merged(stripped, flat("root()", "f()"))) == [
        ("f()", 2),
        ("root()", 2),
    ]
    other = merged(stripped, flat("root()", "app+0x10", build="bb"))
    assert calls_by_signature(other) == [("app+0x10", 1), ("app+0x10", 1), ("root()", 2)]


def test_the_run_and_the_warnings_describe_all_the_parts(merged):
    first = replace(
        flat("root()", host="b", command=["./app", "1"], waits_seen=1.0, keep=Keep(5, 0)),
        processes=[Process(7, 1, "./app", 1, 300, 1)],
        warnings=["everywhere", "here", warning("inferred", count=1)],
    )
    later = {"started": "2026-01-02T03:05:05+00:00", "costs": Costs(timed_ns=8.0)}
    second = replace(
        flat("root()", host="a", command=["/bin/app", "2"], **later),
        processes=[Process(7, 1, "./app", 1, 100, 1)],
        warnings=["everywhere", warning("inferred", count=1000)],
    )
    whole = merged(second, first)
    assert whole.parts == [first.run, second.run]
    assert [(p.part, p.invocations) for p in whole.processes] == [(0, 300), (1, 100)]
    assert whole.run == replace(
        first.run,
        command=["app", "..."],
        host="2 hosts",
        duration_ns=61 * 10**9,
        cpu_ns=10,
        keep=Keep(5, 20),
        costs=Costs(timed_ns=2.0),
        waits_seen=0.75,
    )
    expected = ["everywhere", "in 1 of 2 runs: here", warning("inferred", count=1001)]
    assert whole.warnings == expected
    assert merged(first).run == first.run


def test_the_best_timelines_overall_keep_their_calls_and_their_hosts(merged):
    def host(name, second, durations, ranks, starts):
        profile = flat("root()", host=name, keep=Keep(1, 1, 1))
        timelines = table(
            model.TIMELINE,
            duration_ns=durations,
            sample_rank=ranks,
            start_ns=starts,
            kept_as=[Kept.SLOWEST, Kept.SAMPLE, Kept.LAST],
            call_count=[2, 0, 1],
            switch_count=1,
        )
        tables = Tables(
            profile.tables.nodes,
            timelines=timelines,
            calls=table(model.CALL, duration_ns=np.repeat(durations, [2, 0, 1])),
            switches=table(model.SWITCH, duration_ns=durations),
        )
        run = replace(profile.run, started=f"2026-01-02T03:04:0{second}+00:00")
        return replace(profile, run=run, tables=tables)

    early = host("early", 0, [90, 2, 3], [0, 4, 0], [5, 6, 7000])
    whole = merged(host("late", 1, [80, 5, 6], [0, 9, 0], [3, 2, 4]), early, early)
    assert [
        (whole.run_of(row["part"]).host, row["kept_as"], [*calls["duration_ns"]], waits[0][-1])
        for row, calls, waits in model.each_timeline(whole.tables)
    ] == [
        ("early", Kept.SLOWEST, [90, 90], 90),
        ("late", Kept.SAMPLE, [], 5),
        ("late", Kept.LAST, [6], 6),
    ]


def test_profiles_that_are_empty_deep_or_too_large_to_add(merged):
    empty = replace(flat("root()", started="never"), tables=Tables())
    assert len(merged(empty, empty).tables.nodes) == 0
    assert merged(chain(100_000), empty, chain(50_000)).tables.nodes["calls"].sum() == 150_000
    huge = flat("root()")
    huge.tables.nodes["calls"] = 2**61
    with pytest.raises(DeepprofError, match="would pass"):
        merged(huge, huge)


def test_memory_does_not_grow_with_the_number_of_files(tmp_path, monkeypatch):
    profile = flat("root()", keep=Keep(slowest=1))
    timelines = table(model.TIMELINE, kept_as=[Kept.SLOWEST], call_count=20_000)
    tables = replace(profile.tables, timelines=timelines, calls=np.zeros(20_000, model.CALL))
    paths = [str(tmp_path / f"{number}") for number in range(100)]
    for path in paths:
        file.save(replace(profile, run=replace(profile.run, host=path), tables=tables), path)
    monkeypatch.setattr(merging, "_BATCH_BYTES", 1 << 20)

    def peak(count):
        tracemalloc.start()
        try:
            assert merging.merge_files(paths[:count]).tables.nodes["calls"] == [count]
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(100) < 1.5 * peak(10)


def test_a_file_that_changes_between_its_readings_is_named(monkeypatch):
    saves = iter([flat("root()"), flat("root()"), flat("root()", "f()")])
    monkeypatch.setattr(file, "load", lambda path: next(saves))
    with pytest.raises(DeepprofError, match="live changed while"):
        merging.merge_files(["live"])


def test_the_command_on_real_runs(bench):
    program = bench.build(TOP / "examples/server.cpp")
    counts = Counter()
    for name, requests in (("a", "3000"), ("b", "1000")):
        counts.update(bench.profile(program, requests, roots=["Foo::bar"], same_output=False).paths)
        (bench.folder / "profile.deepprof").rename(bench.folder / name)
    assert "2 runs on 1 host" in bench.deepprof("merge", "a", "b", "-o", "all").stderr
    report = bench.report("all")
    assert report.paths == counts
    durations = [t["duration_ns"] for name in "ab" for t in bench.report(name)["timelines"]]
    slowest = [t["duration_ns"] for t in report["timelines"] if "slowest" in t["kept_as"]]
    assert sorted(slowest) == sorted(durations)[-20:]
    for command in (["report"], ["explain"], ["export", "--format", "speedscope", "-o", "-"]):
        assert "Foo::bar" in bench.deepprof(*command, "all").stdout

    before = (bench.folder / "all").read_bytes()
    (bench.folder / "cut").write_bytes(before[:-100])
    assert "cut is damaged" in bench.refusal("merge", "a", "cut", "b", "-o", "all", status=2)
    assert (bench.folder / "all").read_bytes() == before

    again = bench.deepprof("merge", "all", "b", "-o", "all")
    assert "1 run given more than once" in again.stderr
    assert (bench.folder / "all.old").read_bytes() == before
    assert bench.report("all").paths == counts + Counter(bench.report("b").paths)
