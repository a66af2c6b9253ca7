"""Points and their hits in the chrome export, in Parquet, and through merging."""

import json
from collections import Counter
from dataclasses import replace

import duckdb
import pytest
from export_readers import exported, perfetto, profile_of
from hypothesis import given, settings
from hypothesis import strategies as st
from point_profiles import HELD, with_points
from timeline_profiles import NAMES, PARENTS, with_timelines

import deepprof
from deepprof.model import file
from deepprof.model.instrumentation import Hit

TIMES = st.integers(0, 12)


def call(start, length, tid=8, point=0):
    return [
        Hit(point, False, start, -1, 7, tid, "worker", 0, "", 0),
        Hit(point, True, start + length, length, 7, tid, "worker", 0, "", 0),
    ]


def with_hits(profile, hits):
    return replace(profile, instrumentation=replace(HELD, hits=hits))


def drawn(profile):
    """Each slice's category, name, start and end, and each instant's. Checks that they nest."""
    found, stack, now = [], [], 0
    for event in json.loads(exported(profile, "chrome"))["traceEvents"][2:]:
        assert round(event["ts"] * 1000) >= now
        now = round(event["ts"] * 1000)
        if event["ph"] == "B":
            stack.append((event["cat"], event["name"], now))
        elif event["ph"] == "E":
            assert stack[-1][:2] == (event["cat"], event["name"])
            found.append((*stack.pop(), now))
        else:
            found.append((event["cat"], event["name"], now, None))
    assert not stack
    return found


def test_perfetto_shows_hits_on_their_threads():
    slices = perfetto(exported(with_points(), "chrome"))
    assert {(s.path, s.category, s.start, s.duration, s.pid, s.tid, s.thread) for s in slices} == {
        (("f(int)",), "profile", 1000, 4500, 7, 8, "worker"),
        (("f(int)", "system.symbols"), "log", 2000, 0, 7, 8, "worker"),
        (("f(int)", "sleep 0.1 0.2 s"), "sleep", 3000, 0, 7, 8, "worker"),
        (("f(int)",), "profile", 6000, 0, 7, 9, "other"),
    }
    assert {s.process for s in slices} == {"app"}
    assert next(s.args for s in slices if s.category == "log") == {
        "point": 1,
        "function": "g",
        "stack[0]": "g at p.c:1",
        "stack[1]": "f(int) at p.c:4",
        "query_id": "q1",
        "cpu": 1,
        "entry_type": "Entry",
    }


def test_perfetto_takes_a_recursion_deeper_than_it_allows():
    hits = [hit for level in range(600) for hit in call(level, 2000 - 2 * level)]
    slices = perfetto(exported(with_hits(with_points(), hits), "chrome"))
    assert sorted(s.args["duration_ns"] for s in slices) == [*range(802, 2001, 2)]
    assert all(s.duration == s.args["duration_ns"] * (s.start < 510) for s in slices)


def test_an_entry_without_an_exit_is_an_instant():
    hits = [*call(10, 50), call(20, 0)[0], *call(70, 5), call(90, 0)[0]]
    found = [row[2:] for row in drawn(with_hits(with_points(), hits))]
    assert found == [(20, None), (10, 60), (70, 75), (90, None)]


@given(
    calls=st.lists(st.tuples(st.integers(1, 3), TIMES, TIMES), max_size=5),
    timed=st.lists(st.tuples(TIMES, TIMES), min_size=1, max_size=5),
    starts=st.lists(TIMES, min_size=1, max_size=2),
)
def test_hits_nest_with_timelines_and_move_none_of_their_calls(calls, timed, starts):
    profile = with_timelines(
        profile_of(NAMES, PARENTS), calls, start_ns=starts, duration_ns=9, pid=7, tid=8
    )
    found = drawn(with_hits(profile, [call(*times)[1] for times in timed]))
    assert [row for row in found if row[0] != "profile"] == drawn(profile)
    assert sorted(row[2] for row in found if row[0] == "profile") == sorted(t for t, _ in timed)


def test_a_slice_that_crosses_a_call_by_much_keeps_its_times_on_a_track_of_its_own():
    profile = with_timelines(
        profile_of(NAMES, PARENTS), start_ns=[1000], duration_ns=9000, pid=7, tid=8
    )
    trace = exported(with_hits(profile, [*call(500, 1000), *call(5000, 5100)]), "chrome")
    assert [(s.path, s.start, s.duration) for s in perfetto(trace)] == [
        (("root",), 1000, 9000),
        (("root", "f(int)"), 5000, 5000),
    ]
    began, ended = (e for e in json.loads(trace)["traceEvents"] if "id2" in e)
    assert (began["ph"], began["ts"], ended["ph"], ended["ts"]) == ("b", 0.5, "e", 1.5)
    assert (began["id2"], began["args"]["tid"]) == (ended["id2"], 8)


def test_what_cannot_be_exported_says_why():
    with pytest.raises(deepprof.DeepprofError, match="no point fired"):
        exported(with_hits(with_points(), []), "chrome")
    with pytest.raises(deepprof.DeepprofError, match="chrome or parquet"):
        exported(with_points(), "speedscope")


def test_parquet_holds_the_three_tables(tmp_path):
    deepprof.Profile(with_points()).export("parquet", tmp_path)
    names = ("symbols", "instrumentation", "trace_log")
    assert [len(duckdb.read_parquet(str(tmp_path / f"{n}.parquet"))) for n in names] == [2, 2, 5]
    log = duckdb.read_parquet(str(tmp_path / "trace_log.parquet"))
    assert log.select("duration_nanoseconds, lines").fetchall()[3] == (4500, ["p.c:3", ""])


def spelled(profile):
    held = profile.instrumentation
    return Counter(
        (profile.run_of(point.part).host, point.id, hit.time_ns, *held.stacks[hit.stack].symbols)
        for hit in held.hits
        for point in [held.points[hit.point]]
    )


@settings(max_examples=15)
@given(
    runs=st.lists(st.lists(st.sampled_from(HELD.hits), max_size=4), min_size=3, max_size=3),
    order=st.permutations(range(3)),
    most=st.sampled_from([3, 100]),
)
def test_merging_is_exact_and_bounded_in_any_order(tmp_path_factory, runs, order, most):
    folder = tmp_path_factory.mktemp("points")

    def merged(*names):
        deepprof.merge(folder / str(name) for name in names).save(folder / str(names))
        return names

    profiles = [
        with_points(replace(HELD, hits=hits, stacks=HELD.stacks[::step], dropped=2), host=host)
        for hits, host, step in zip(runs, "bca", (1, -1, 1), strict=True)
    ]
    for number, profile in enumerate(profiles):
        file.save(profile, str(folder / str(number)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("deepprof.analysis.merge.points.MOST_HITS", most)
        whole, grouped = merged(0, 1, 2), merged(order[0], merged(*order[1:]))
    assert (folder / str(whole)).read_bytes() == (folder / str(grouped)).read_bytes()

    result, every = file.load(str(folder / str(whole))), sum(map(spelled, profiles), Counter())
    held, lost = result.instrumentation, max(every.total() - most, 0)
    assert spelled(result) <= every
    assert (len(held.hits), held.dropped) == (every.total() - lost, 6 + lost)
    assert [warning.split()[0] for warning in result.warnings] == [str(lost)] * bool(lost)
    assert held.symbols == HELD.symbols
    assert held.points == [replace(point, part=n) for n in range(3) for point in HELD.points]
