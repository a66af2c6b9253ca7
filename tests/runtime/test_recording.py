"""What `run` records: roots, times, bands, timelines, and the switching of the sleds."""

import json

import numpy as np
import pytest
from case_checks import check_case
from harness import PROFILE

from deepprof.model import histogram
from deepprof.model.file import load
from deepprof.record.shared.clock import counter_is_reliable

CHAIN = """
LEAF(leaf)
FN void inner() { leaf(); GO_ON; }
FN void outer() { inner(); leaf(); GO_ON; }
FN void root() { outer(); inner(); GO_ON; }
FN void other() { inner(); GO_ON; }
int main() { root(); root(); other(); }
"""

# Prints how long the root took by the program's own clock: seen from inside it, and from outside.
TIMED = """
static long inside;
FN void spin(long ns) { long start = now_ns(); while ((inside = now_ns() - start) < ns) continue; }
LEAF(rare)
FN void root(int i) { if (i % 25 == 0) rare(); spin(i % 25 ? 20000 + 100 * i : 3000000); GO_ON; }
int main() {
  for (int i = 0; i < 200; i++) {
    long start = now_ns();
    root(i);
    long outside = now_ns() - start;
    printf("%ld %ld\\n", inside, outside);
  }
}
"""


def bounds(report):
    return np.array([line.split() for line in report.process.stdout.splitlines()], np.int64).T


def test_several_roots_and_one_inside_another(bench):
    report = bench.profile(bench.build(CHAIN), roots=["root", "other", "outer"])
    invocations = {root["name"]: root["invocations"] for root in report["roots"]}
    assert invocations == {"root": 2, "other": 1, "outer": 0}
    assert report.paths["root;outer;inner;leaf"] == 2
    assert report.paths["other;inner;leaf"] == 1
    assert report.warns("'outer' was called only inside other roots (2 times)")


@pytest.mark.parametrize(
    ("options", "paths"),
    [
        (["--depth", "0"], {"root"}),
        (["--depth", "1"], {"root", "root;outer", "root;inner"}),
        (["--exclude", "inner"], {"root", "root;outer", "root;outer;leaf"}),
        (["--exclude", "outer", "--exclude", "leaf"], {"root", "root;inner"}),
    ],
)
def test_depth_and_exclude_agree_when_recording_and_reporting(bench, options, paths):
    program = bench.build(CHAIN)
    assert bench.profile(program, options=options).paths == dict.fromkeys(paths, 2)
    bench.profile(program)
    narrowed = json.loads(bench.deepprof("report", "--json", *options).stdout)
    assert len(narrowed["nodes"]) == len(paths)
    assert {node["name"] for node in narrowed["nodes"]} == {p.split(";")[-1] for p in paths}


@pytest.mark.parametrize("clock", ["counter", "monotonic"])
def test_durations_lie_between_the_programs_own_readings(bench, monkeypatch, clock):
    report = bench.profile(bench.build(TIMED), same_output=False, env={"DEEPPROF_CLOCK": clock})
    inside, outside = np.sort(bounds(report))
    root = report.root
    assert (root["invocations"], root["recorded"]) == (200, 200)
    for key, rank in (("min_ns", 0), ("p50_ns", 99), ("p99_ns", 197), ("max_ns", 199)):
        assert 0.99 * inside[rank] <= root[f"raw_{key}"] <= 1.01 * outside[rank]
    assert (
        0.99 * inside.sum() <= report.by_path("raw_total_ns")["root;spin"] <= 1.01 * outside.sum()
    )
    monkeypatch.setenv("DEEPPROF_CLOCK", "counter")
    uses_counter = clock == "counter" and counter_is_reliable()
    assert report["run"]["clock"] == ("cycle counter" if uses_counter else "clock_gettime")


@pytest.mark.parametrize("case", ["03_tail_calls", "04_exception_caught", "13_avx", "16_errno"])
def test_cases_without_the_cycle_counter(bench, case):
    check_case(bench, case, env={"DEEPPROF_CLOCK": "monotonic"})


def test_bands_add_up_to_the_tree_and_hold_their_own_invocations(bench):
    report = bench.profile(bench.build(TIMED), same_output=False)
    profile = load(str(bench.folder / PROFILE))
    nodes, cells = profile.tables.nodes, profile.tables.cells
    assert (np.bincount(cells["node"], cells["calls"]) == nodes["calls"]).all()
    for band in report.root["bands"]:
        mean = band["raw_total_ns"] / band["invocations"]
        assert band["from_ns"] - 1 <= mean <= band["below_ns"]
    [rare] = [node["id"] for node in report["nodes"] if node["name"] == "rare"]
    slow = histogram.bucket_of(2_970_000) // histogram.BAND_BUCKETS
    assert cells["band"][cells["node"] == rare].min() >= slow


def test_kept_timelines_are_the_slowest_and_the_last_of_all(bench):
    options = ["--keep-all", "--keep-last", "3", "--keep-slowest", "5"]
    report = bench.profile(bench.build(TIMED), options=options, same_output=False)
    timelines = sorted(report["timelines"], key=lambda timeline: timeline["start_ns"])
    assert [t["call_count"] for t in timelines] == [3 if i % 25 == 0 else 2 for i in range(200)]

    def kept(reason):
        return [timeline for timeline in timelines if reason in timeline["kept_as"]]

    assert kept("last") == timelines[-3:]
    durations = sorted(timeline["duration_ns"] for timeline in timelines)
    assert sorted(timeline["duration_ns"] for timeline in kept("slowest")) == durations[-5:]
    assert len(kept("sample")) == 20
    assert abs(durations[-1] - report.root["raw_max_ns"]) <= 1


def test_sample_is_uniform_over_threads_of_unequal_load(bench):
    program = bench.build("""
        LEAF(root)
        void *work(void *count) { for (long i = 0; i < (long)count; i++) root(); return 0; }
        int main() {
          pthread_t thread;
          root();
          pthread_create(&thread, 0, work, (void *)90000);
          pthread_join(thread, 0);
          work((void *)9999);
        }""")
    report = bench.profile(program, options=["--keep-sample", "2000", "--keep-slowest", "0"])
    assert len(report["timelines"]) == 2000
    on_main = sum(timeline["tid"] == timeline["pid"] for timeline in report["timelines"])
    assert 100 < on_main < 300  # 200 are expected, give or take 13


def test_a_long_timeline_keeps_its_longest_calls(bench):
    program = bench.build("""
        LEAF(tiny)
        FN void slow() { usleep(20000); GO_ON; }
        FN void root() { for (int i = 0; i < 300000; i++) { tiny(); if (i == 250000) slow(); } }
        int main() { root(); }""")
    report = bench.profile(program, options=["--timing", "all"])
    [timeline] = report["timelines"]
    assert report.paths["root;tiny"] == 300_000
    assert timeline["shortest_ns"] > 0
    assert timeline["call_count"] <= 65_536
    called = load(str(bench.folder / PROFILE)).tables.calls["node"]
    assert {"root", "slow"} <= {report["nodes"][node]["name"] for node in called}


SWITCHING = """
LEAF(bystander)
void (*volatile reachable)() = bystander;
FN int root() { GO_ON; return IS_ON(bystander); }
int main(int count, char **) {
  printf("%d%d", IS_ON(root), IS_ON(bystander));
  for (int i = 0; i < 3; i++) {
    printf(" %d", root());
    printf("%d", count > 1 ? !EVENTUALLY(!IS_ON(bystander)) : IS_ON(bystander));
  }
}
"""


@pytest.mark.parametrize(
    ("options", "arguments", "seen", "switchings"),
    [
        (["--linger", "0"], [], "10 10 10 10", 3),
        (["--linger", "1h"], [], "10 11 11 11", 1),
        ([], ["wait"], "10 10 10 10", 3),
        (["--depth", "0"], [], "10 00 00 00", 0),
    ],
)
def test_sleds_are_on_only_for_a_root_and_its_linger(bench, options, arguments, seen, switchings):
    report = bench.profile(bench.build(SWITCHING), *arguments, options=options, same_output=False)
    assert report.process.stdout == seen
    assert report["processes"][0]["switchings"] == switchings


@pytest.mark.parametrize("leave", ["throw 1", "longjmp(out, 1)"])
def test_a_root_that_is_left_without_returning_leaves_the_set_at_once(bench, leave):
    program = bench.build(f"""
        static jmp_buf out;
        LEAF(bystander)
        void (*volatile reachable)() = bystander;
        FN void root() {{ usleep(20000); {leave}; }}
        int main() {{
          long start = now_ns();
          if (!setjmp(out)) try {{ root(); }} catch (int) {{}}
          printf("%d %ld", IS_ON(bystander), now_ns() - start);
          usleep(100000);
        }}""")
    report = bench.profile(program, options=["--linger", "0"], same_output=False)
    is_on, outside = map(int, report.process.stdout.split())
    assert not is_on
    assert 20_000_000 <= report.root["max_ns"] <= 1.01 * outside
    assert report["nodes"][0]["inferred"] == 1
    assert report.warns("1 call closed by inference")


def test_patching_is_in_no_functions_time(bench):
    """There is so much code that switching it dwarfs an empty root."""
    functions = "".join(f"__attribute__((aligned(4096))) LEAF(f{i})\n" for i in range(3000))
    program = bench.build(f"""{functions}
        LEAF(root)
        int main() {{
          for (int i = 0; i < 21; i++) {{
            long start = now_ns();
            root();
            printf("0 %ld\\n", now_ns() - start);
          }}
        }}""")
    report = bench.profile(program, options=["--linger", "0"], same_output=False)
    assert report.root["min_ns"] * 20 < bounds(report)[1].min()


@pytest.mark.parametrize("options", [[], ["--depth", "0"]])
def test_a_root_lasts_through_its_tail_calls(bench, options):
    program = bench.build("""
        FN void nap() { usleep(20000); }
        FN void root() { nap(); }
        int main() {
          long start = now_ns();
          root();
          printf("0 %ld\\n", now_ns() - start);
          usleep(100000);
        }""")
    report = bench.profile(program, options=options, same_output=False)
    assert 20_000_000 <= report.root["max_ns"] <= 1.01 * bounds(report)[1][0]
    assert report["warnings"] == []


def test_a_root_that_is_hidden_by_depth_is_not_said_to_be_idle(bench):
    report = bench.profile(bench.build(CHAIN), roots=["root", "leaf"], options=["--depth", "1"])
    assert report["warnings"] == []
    report = bench.profile("./program", roots=["root", "outer"], options=["--depth", "0"])
    assert report.warns("'outer' was called only inside other roots (2 times)")


def test_a_root_that_is_also_inlined_says_so(bench):
    program = bench.build(
        """void root() { puts("root"); }
        void (*volatile pointer)() = root;
        int main() { [] { GO_ON; }(); root(); pointer(); }""",
        "-g",
    )
    assert bench.profile(program).warns("not counted\n  inlined into  main")


def test_shared_libraries_and_roots_in_them(bench):
    library = "LEAF(in_library) FN void api(void (*back)()) { in_library(); back(); }\n"
    bench.build(library, "-shared", "-fPIC", name="libpart.so")
    program = bench.build(
        """extern "C" void api(void (*)());
        LEAF(callback)
        FN void root() { api(callback); }
        int main() { root(); api(callback); }""",
        *("-L.", "-lpart", "-Wl,-rpath,$ORIGIN"),
    )
    under = {"api": 1, "api;in_library": 1, "api;callback": 1}
    assert bench.profile(program).paths == {"root": 1} | {f"root;{p}": 1 for p in under}
    assert bench.profile(program, roots=["api"]).paths == dict.fromkeys(under, 2)


def test_threads_that_come_and_go_with_no_linger(bench):
    program = bench.build("""
        LEAF(leaf)
        FN void middle() { leaf(); leaf(); }
        FN void root() { middle(); GO_ON; }
        static volatile bool done;
        void *busy(void *) { while (!done) middle(); return 0; }
        void *work(void *) { for (int i = 0; i < 1000; i++) root(); return 0; }
        int main() {
          pthread_t bystander, threads[8];
          pthread_create(&bystander, 0, busy, 0);
          for (auto &thread : threads) pthread_create(&thread, 0, work, 0);
          for (auto &thread : threads) pthread_join(thread, 0);
          done = true;
          pthread_join(bystander, 0);
        }""")
    report = bench.profile(program, options=["--linger", "0"])
    assert report.paths == {"root": 8000, "root;middle": 8000, "root;middle;leaf": 16000}
    assert report["processes"][0]["threads"] == 8
