"""Past a limit calls are gathered and counted. The limits are lowered here, to be within reach."""

import sys

RUN = """
import os, sys
from deepprof.model.profile import Keep
from deepprof.record.shared.options import Limits, Options
from deepprof.record.run import run
options = Options(["root"], "profile.deepprof", limits=Limits({}), keep=Keep({}), adaptive=False)
sys.exit(run(["./program"], options, os.environb, print).status)
"""

# Every call is on a path of its own.
BRANCHING = """
FN void right(int);
FN void left(int n) { if (n) left(n - 1), right(n - 1); GO_ON; }
FN void right(int n) { if (n) left(n - 1), right(n - 1); asm volatile("nop"); }
FN void root() { left(DEPTH); GO_ON; }
int main() { for (int i = 0; i < TIMES; i++) root(); }
"""


def record(bench, depth, times, limits, keep=""):
    bench.build(BRANCHING, f"-DDEPTH={depth}", f"-DTIMES={times}")
    done = bench.run(sys.executable, "-c", RUN.format(limits, keep))
    assert done.returncode == 0, done.stderr
    report = bench.report()
    exact = {"root": times, "left": times * 2**depth, "right": times * (2**depth - 1)}
    assert +report.calls == exact
    return report


def test_paths(bench):
    report = record(bench, 12, 3, "paths=1000")
    assert len(report["nodes"]) < 1010
    gathered = sum(n for path, n in report.paths.items() if "(past the path limit)" in path)
    assert gathered == 3 * (2**13 - 1000)
    assert report.warns(f"{gathered:,} calls on paths with no room left")
    assert "(past the path limit)" in bench.deepprof("report").stdout


def test_depth(bench):
    report = record(bench, 9, 2, "depth=4")
    assert report.paths["root;(past the depth limit);right"] == 2 * (2**9 - 2**3)
    assert report.warns("over 4 deep")


def test_memory(bench):
    assert record(bench, 17, 1, "memory=16 << 20").warns("on paths with no room left")


def test_timelines(bench):
    report = record(bench, 6, 200, "timeline_memory=200_000", "all=True")
    kept = [timeline for timeline in report["timelines"] if "all" in timeline["kept_as"]]
    assert 50 < len(kept) < 66
    assert report.warns(f"{200 - len(kept)} timelines not kept")
    assert sum("slowest" in timeline["kept_as"] for timeline in report["timelines"]) == 20


def test_thousands_of_threads_inside_at_once(bench):
    program = bench.build("""
        static pthread_barrier_t all;
        FN void root() { pthread_barrier_wait(&all); GO_ON; }
        void *work(void *) { root(); return 0; }
        int main() {
          static pthread_t threads[3000];
          pthread_attr_t small;
          pthread_attr_init(&small), pthread_attr_setstacksize(&small, 16384);
          pthread_barrier_init(&all, 0, 3000);
          for (auto &thread : threads) if (pthread_create(&thread, &small, work, 0)) abort();
          for (auto &thread : threads) pthread_join(thread, 0);
        }""")
    report = bench.profile(program)
    assert (report.paths, report["warnings"]) == ({"root": 3000}, [])
