"""Causes are planted in real programs, and `deepprof explain` has to name them."""

import json

import pytest
from harness import TESTS

# Each planted cause adds most of a second, which is far more than a busy machine's noise.
PLANTED = """
INLINE void work(long ns) {
  timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  for (long start = now.tv_sec * 1000000000L + now.tv_nsec;
       now.tv_sec * 1000000000L + now.tv_nsec < start + ns;)
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
}
pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
volatile int held;
NO_SLEDS void *hold(void *) {
  pthread_mutex_lock(&mutex);
  held = 1;
  usleep(30000);
  pthread_mutex_unlock(&mutex);
  return 0;
}
FN void parse() { work(5000); }
FN void rebuild() { work(20000000); }
FN void lookup(bool miss) { if (miss) rebuild(); GO_ON; }
FN void visit() { work(10000); }
FN void scan(int rows) { while (rows--) visit(); GO_ON; }
FN void take_lock() { pthread_mutex_lock(&mutex); pthread_mutex_unlock(&mutex); GO_ON; }
FN void commit() { take_lock(); GO_ON; }
FN void root(bool miss, int rows) { parse(); lookup(miss); scan(rows); commit(); GO_ON; }
int main(int, char **argv) {
  for (int i = 0; i < 6000; i++) {
    // The first thousands are quick, so that the tiny functions are by then no longer timed.
    int turn = i < 3000 ? -1 : i % 100;
    pthread_t holder;
    bool locked = strstr(argv[1], "lock") && turn == 70;
    if (locked)
      held = 0, pthread_create(&holder, 0, hold, 0), EVENTUALLY(held);
    root(strstr(argv[1], "branch") && turn == 10, strstr(argv[1], "loop") && turn == 40 ? 2000 : 2);
    if (locked)
      pthread_join(holder, 0);
  }
}
"""
CAUSES = {
    "branch": ("root;lookup;rebuild", "runs only in slow calls"),
    "loop": ("root;scan;visit", "called more often"),
    "lock": ("root;commit;take_lock", "slower per call"),
}


@pytest.fixture(scope="module")
def planted(shared_bench):
    return shared_bench.build(PLANTED, "-g", "-w")


@pytest.mark.parametrize("names", ["branch", "loop", "lock", "branch loop", "branch lock"])
def test_planted_causes_are_named(shared_bench, planted, names):
    shared_bench.profile(planted, names, same_output=False)
    found = json.loads(shared_bench.deepprof("explain", "--json").stdout)
    expected = {CAUSES[name] for name in names.split()}
    largest = found["causes"][: len(expected)]
    assert {(cause["path"], cause["kind"]) for cause in largest} == expected
    for cause in largest:
        assert (2 * cause["blocked_ns"] > cause["excess_ns"]) == ("take_lock" in cause["path"])

    text = shared_bench.deepprof("explain", "--slow", "10 MS").stdout
    for path, kind in expected:
        line = 2 + next(
            number
            for number, code in enumerate(PLANTED.split("\n"))
            if code.startswith(f"FN void {path.rpartition(';')[2]}(")
        )
        assert f"{path.replace(';', ' > ')} (program.cpp:{line})" in text
        assert kind in text


def test_the_tags_of_the_slowest_are_named(bench):
    program = bench.build("""
        #include <deepprof.h>
        FN void root(int i) { if (i % 100 == 7) usleep(200000); GO_ON; }
        int main() {
          for (int i = 0; i < 300; i++)
            deepprof_set_tag(i % 100 == 7 ? "scan\\x1b" : "get"), root(i);
        }""")
    bench.profile(program)
    [root] = json.loads(bench.deepprof("explain", "--json").stdout)["roots"]
    assert (root["tags"][0]["tag"], root["tags"][0]["invocations"]) == ("scan\\x1b", 3)
    assert "tagged 'scan\\x1b' (3 of them, up to " in bench.deepprof("explain").stdout


def test_a_bad_limit_is_refused(bench):
    sample = TESTS / "samples" / "version-1.deepprof"
    for limit in ("99", "p100", "p5", "fast"):
        assert "such as p99" in bench.refusal("explain", sample, "--slow", limit, status=2)
