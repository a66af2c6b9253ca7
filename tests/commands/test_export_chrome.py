"""The trace is checked by Perfetto's own trace processor."""

import json
from collections import Counter
from dataclasses import replace

import pytest
from export_readers import exported, perfetto, profile_of
from hypothesis import given
from hypothesis import strategies as st
from strategies import paths_of
from timeline_profiles import NAMES, PARENTS, with_timelines

from deepprof.errors import DeepprofError
from deepprof.model.file import load
from deepprof.model.profile import Process, each_timeline

SLEEPERS = """
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>
extern "C" {
__attribute__((noinline)) void leaf() { asm volatile(""); }
__attribute__((noinline)) void tail() { leaf(); }
__attribute__((noinline)) void nap() { usleep(2000); asm volatile(""); }
__attribute__((noinline)) void root() { tail(); nap(); tail(); }
}
void *work(void *name) {
  cpu_set_t here;
  CPU_ZERO(&here);
  CPU_SET(sched_getcpu(), &here);
  sched_setaffinity(0, sizeof here, &here);
  pthread_setname_np(pthread_self(), (char *)name);
  printf("%d %d %d %s\\n", getpid(), gettid(), sched_getcpu(), (char *)name);
  for (int i = 0; i < 3; i++) root();
  return 0;
}
int main() {
  pthread_t other;
  pthread_create(&other, 0, work, (void *)"\\"second\\"");
  work((void *)"first");
  pthread_join(other, 0);
}
"""


def spans(profile):
    """Each slice's path, start and end. Also checks that they nest."""
    found, stack, now = [], [], 0
    for event in json.loads(exported(profile, "chrome"))["traceEvents"]:
        if event["ph"] != "M":
            assert event["ts"] >= now
            now = event["ts"]
            if event["ph"] == "B":
                stack.append(event)
                continue
            path, began = ";".join(outer["name"] for outer in stack), stack.pop()
            assert (began["name"], began["cat"]) == (event["name"], event["cat"])
            found.append((path, round(began["ts"] * 1000), round(now * 1000)))
    assert not stack
    return found


def test_perfetto_shows_a_real_run(bench):
    options = ["--keep-all", "--timing", "all"]
    report = bench.profile(bench.build(SLEEPERS), options=options, same_output=False)
    assert bench.deepprof("export", "--format", "chrome").returncode == 0
    slices = perfetto((bench.folder / "profile.trace.json").read_bytes())
    profile = load(str(bench.folder / "profile.deepprof"))

    roots = [s for s in slices if s.category == "invocation"]
    threads = Counter(f"{s.pid} {s.tid} {s.args['cpu']} {s.thread}" for s in roots)
    assert threads == dict.fromkeys(report.process.stdout.splitlines(), 3)
    assert {s.process for s in slices} == {"program"}

    paths = [tuple(profile.functions[f].name for f in p) for p in paths_of(profile.tables.nodes)]
    assert Counter(
        (s.tid, s.path, s.start, s.duration) for s in slices if s.category != "wait"
    ) == (
        Counter(
            (row["tid"], paths[node], row["start_ns"] + start, duration)
            for row, calls, _ in each_timeline(profile.tables)
            for node, start, duration in calls.tolist()
        )
    )
    waits = [s.path for s in slices if s.category == "wait"]
    assert len(waits) == len(profile.tables.switches)
    assert (("root", "nap", "(blocked)") in waits) == (profile.run.waits_seen > 0)


def test_perfetto_keeps_hosts_apart_and_takes_ties_and_depth():
    depth = 600
    profile = profile_of(["root", "rec"], range(-1, depth), [0] + [1] * depth)
    parts = [
        replace(profile.run, host=host, started=started)
        for host, started in (
            ("b", "2026-02-01T00:00:00+00:00"),
            ("a", "2026-01-01T00:00:00+00:00"),
        )
    ]
    processes = [Process(7, 1, "/bin/app", 1, 1, 1, part) for part in (0, 1)]
    profile = with_timelines(
        replace(profile, parts=parts, processes=processes),
        [(node, 1001, 0 if node > 100 else 1006) for node in range(1, depth + 1)],
        part=[0, 0, 1, 1],
        pid=7,
        tid=[7, 8, 7, 8],
        cpu=-1,
        start_ns=3,
        duration_ns=2007,
        thread_name="é".encode(),
    )
    slices = perfetto(exported(profile, "chrome"))
    roots, month = [s for s in slices if len(s.path) == 1], 31 * 86_400 * 10**9
    assert {(s.pid, s.process, s.tid, s.thread, s.start, s.duration) for s in roots} == {
        (7, "app on b", 7, "é", month + 3, 2007),
        (7, "app on b", 8, "é", month + 3, 2007),
        (5_000_000, "app on a (pid 7)", 5_000_000, "é (tid 7)", 3, 2007),
        (5_000_000, "app on a (pid 7)", 5_000_001, "é (tid 8)", 3, 2007),
    }
    assert Counter(len(s.path) for s in slices) == dict.fromkeys(range(1, 501), 4)
    assert all(s.args["calls_left_out_past_depth_500"] == 101 for s in roots)
    assert not any("cpu" in s.args for s in slices)


def test_a_call_whose_caller_is_missing_does_not_fall_into_the_call_before():
    calls = [(2, 10, 10), (3, 20, 0), (1, 30, 10), (3, 40, 5)]
    profile = with_timelines(profile_of(NAMES, PARENTS), calls, duration_ns=[50])
    assert spans(profile) == [
        ("root;b", 10, 20),
        ("root;c", 20, 20),
        ("root;a", 30, 40),
        ("root;c", 40, 45),
        ("root", 0, 50),
    ]


@pytest.mark.parametrize("waits_seen", [1.0, 0.5])
def test_waits_and_moves_between_cpus(waits_seen):
    profile = profile_of(NAMES, PARENTS)
    profile = replace(profile, run=replace(profile.run, waits_seen=waits_seen))
    calls, switches = [(1, 10, 30), (2, 60, 10)], [(1, 0, 5, 8, 20), (0, 1, 6, 45, 10)]
    profile = with_timelines(profile, calls, switches, duration_ns=[80], cpu=4, shortest_ns=3)
    assert {("root;a;(blocked)", 10, 28), ("root;(pre-empted)", 45, 55)} < set(spans(profile))
    events = json.loads(exported(profile, "chrome"))["traceEvents"]
    assert {e["name"]: e["args"] for e in events if e["ph"] == "B" and "args" in e} == {
        "root": {"cpu": 4, "kept_as": "", "without_calls_under_ns": 3},
        "(blocked)": {"resumed_on_cpu": 5},
        "(pre-empted)": {"resumed_on_cpu": 6},
    } | ({"a": {"cpu": 4}, "b": {"cpu": 6}} if waits_seen == 1 else {})


TIMES, NODES = st.integers(0, 12), st.integers(1, 3)


@given(
    calls=st.lists(st.tuples(NODES, TIMES, TIMES), max_size=8),
    switches=st.lists(st.tuples(NODES, st.integers(0, 1), TIMES, TIMES, TIMES), max_size=3),
    starts=st.lists(TIMES, min_size=1, max_size=3),
    length=TIMES,
)
def test_slices_nest_whatever_the_times(calls, switches, starts, length):
    profile = with_timelines(
        profile_of(NAMES, PARENTS), calls, switches, start_ns=starts, duration_ns=length
    )
    found = spans(profile)
    assert [end - start for path, start, end in found if path == "root"] == [length] * len(starts)
    assert sum("(" not in path for path, _, _ in found) == (len(calls) + 1) * len(starts)
    assert all(path.startswith("root") and ");" not in path for path, _, _ in found)


def test_without_timelines_it_says_how_to_get_some():
    with pytest.raises(DeepprofError, match=r"(?s)no timelines.*--keep-slowest.*speedscope"):
        exported(profile_of(NAMES, PARENTS), "chrome")
