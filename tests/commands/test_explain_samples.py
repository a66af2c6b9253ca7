"""What samples add to `deepprof explain`, on real programs."""

import json

import pytest
from toolchains import gcc

# Loops are counted and not timed: a clock would put a library function inside each of them.
WORK = """
INLINE void work(long turns) {
  volatile unsigned long x = 1;
  while (turns--) x = x * 33 + 7;
}
"""

WORKERS = """
#include <semaphore.h>
FN void probe() { work(PROBE); }
FN void rehash() { work(10000000); }
FN void *shard(void *grow) { probe(); if (grow) rehash(); GO_ON; return 0; }
sem_t posted[2], done;
void *volatile jobs[2];
FN void *serve(void *number) {
  pthread_setname_np(pthread_self(), "pool");
  for (;;) sem_wait(&posted[(long)number]), shard(jobs[(long)number]), sem_post(&done);
}
FN void root(char mode, long grow) {
  if (mode == 'p') {
    jobs[1] = (void *)grow;
    sem_post(&posted[0]), sem_post(&posted[1]), sem_wait(&done), sem_wait(&done);
  } else if (mode == 't') {
    pthread_t threads[2];
    for (long i = 0; i < 2; i++) pthread_create(&threads[i], 0, shard, (void *)(i & grow));
    for (pthread_t thread : threads) pthread_join(thread, 0);
  } else {
#pragma omp parallel for num_threads(2) schedule(static)
    for (long i = 0; i < 2; i++) shard((void *)(i & grow));
  }
  GO_ON;
}
int main(int, char **argv) {
  pthread_t thread;
  for (long i = 0; i < 2; i++) pthread_create(&thread, 0, serve, (void *)i);
  for (int i = 0; i < 1500; i++) root(argv[1][0], i % 50 == 7);
}
"""

SERVER = """
#include <semaphore.h>
pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
sem_t wanted, held;
char from[1 << 24], to[1 << 24];
volatile size_t size = sizeof from;
FN void evict() { work(10000000); }
FN void *hold(void *) {
  pthread_setname_np(pthread_self(), "janitor");
  for (;;) {
    sem_wait(&wanted), pthread_mutex_lock(&mutex), sem_post(&held);
    evict();
    pthread_mutex_unlock(&mutex);
  }
}
FN void *bystand(void *) { for (;;) work(1000); }
FN void parse() { work(150000); }
FN void take_lock() { pthread_mutex_lock(&mutex), pthread_mutex_unlock(&mutex); GO_ON; }
FN void back_off() { timespec nap = {0, 20000000}; nanosleep(&nap, 0); GO_ON; }
FN void snapshot() { for (int i = 0; i < 8; i++) { memcpy(to, from, size); GO_ON; } }
FN void rebuild() { work(10000000); }
FN void lookup(bool miss) { if (miss) rebuild(); GO_ON; }
FN void root(const char *trouble) {
  parse();
  take_lock();
  lookup(strstr(trouble, "miss"));
  if (strstr(trouble, "nap")) back_off();
  if (strstr(trouble, "copy")) snapshot();
  GO_ON;
}
int main(int, char **argv) {
  pthread_t thread;
  pthread_create(&thread, 0, hold, 0);
  if (strstr(argv[1], "busy")) pthread_create(&thread, 0, bystand, 0);
  for (int i = 0; i < 3000; i++) {
    const char *trouble = i % 100 == 37 ? argv[1] : "";
    if (strstr(trouble, "lock")) sem_post(&wanted), sem_wait(&held);
    root(trouble);
  }
}
"""
UNTRACED = {"depth": ("--depth", "0"), "sample": ("--sample", "1/50")}


@pytest.fixture(scope="module")
def server(shared_bench):
    return shared_bench.build(WORK + SERVER, "-g", name="server")


def explained(bench, *command, options=(), **keywords):
    """The root's explanation, and the same as text."""
    report = bench.profile(*command, options=options, same_output=False, **keywords)
    assert report.process.returncode == 0, report.process.stderr
    if not report["run"]["costs"]["sample_ns"]:
        pytest.skip("the kernel gives no samples here")
    [root] = json.loads(bench.deepprof("explain", "--json").stdout)["roots"]
    return root, bench.deepprof("explain").stdout


def functions_meanwhile(cause):
    return {name for other in cause["meanwhile"] for name in other["path"].split(";")}


@pytest.mark.parametrize("mode", ["pool", "threads", "openmp", "spinning"])
def test_what_the_workers_ran_is_named(bench, mode):
    policy, mode = ("active", "openmp") if mode == "spinning" else ("passive", mode)
    bench.toolchain = gcc() if mode == "openmp" else None  # clang's OpenMP is a package of its own
    # A spin is known only from samples, so the heavy shard must not be most of the run.
    probe = f"-DPROBE={1_500_000 if policy == 'active' else 40_000}"
    program = bench.build(WORK + WORKERS, probe, *["-fopenmp"] * (mode == "openmp"))
    root, text = explained(
        bench, program, mode, env={"OMP_WAIT_POLICY": policy, "OMP_PROC_BIND": "true"}
    )
    assert root["causes"][0]["meanwhile"], text
    other = root["causes"][0]["meanwhile"][0]
    assert other["path"].endswith("shard;rehash"), text
    assert 0 < other["share"] <= 1
    assert (other["thread_name"] == "pool") == (mode == "pool")
    assert "shard > rehash" in text
    assert "coincidence" in text


@pytest.mark.parametrize("options", [(), *UNTRACED.values()], ids=["traced", *UNTRACED])
def test_the_holder_of_a_mutex_is_named_and_a_busy_bystander_is_not(shared_bench, server, options):
    root, text = explained(shared_bench, server, "lock busy", options=options)
    cause = root["causes"][0]
    assert cause["path"] == "root;take_lock", text
    assert [other["thread_name"] for other in cause["meanwhile"]] == ["janitor"], text
    assert "evict" in functions_meanwhile(cause)


@pytest.mark.parametrize("options", [(), *UNTRACED.values()], ids=["traced", *UNTRACED])
def test_a_sleep_is_named_and_no_thread_is_blamed_for_it(shared_bench, server, options):
    root, text = explained(shared_bench, server, "nap busy", options=options)
    cause = root["causes"][0]
    assert (cause["path"], cause["meanwhile"]) == ("root;back_off", []), text
    assert (cause["inside"][0]["name"], cause["inside"][0]["kind"]) == ("nanosleep", "library")
    assert 2 * cause["inside"][0]["self_ns"] > cause["excess_ns"]
    assert "blocked in nanosleep" in text


def test_a_rare_wait_in_a_tiny_function_is_not_its_callers(bench):
    source = """
        FN void rarely(int i) { if (i % 200 == 199) usleep(10000); GO_ON; }
        FN void root(int i) { work(10000); rarely(i); GO_ON; }
        int main() { for (int i = 0; i < 12000; i++) root(i); }"""
    explained(bench, bench.build(WORK + source))
    report = bench.report()
    assert report.by_path("total_ns")["root;rarely"] > 0.8 * 60 * 10_000_000


def test_a_copy_is_named(shared_bench, server):
    root, text = explained(shared_bench, server, "copy")
    cause = root["causes"][0]
    assert (cause["path"], cause["inside"][0]["name"]) == ("root;snapshot", "memcpy"), text
    assert cause["excess_ns"] / 2 < cause["inside"][0]["self_ns"] <= cause["excess_ns"]
    assert "in memcpy" in text


@pytest.mark.parametrize("options", UNTRACED.values(), ids=UNTRACED)
def test_a_rare_cause_is_found_in_untraced_invocations(shared_bench, server, options):
    root, text = explained(shared_bench, server, "miss", options=options)
    assert root["causes"][0]["path"] == "root;lookup;rebuild", text
    assert root["slow"]["invocations"] >= 30
    assert root["untraced"] > 2500
    assert "no counts" in text
    assert shared_bench.deepprof("export", "--format", "html").returncode == 0
