"""--follow-threads: work that a root hands to other threads."""

import json
from collections import Counter

import pytest
from attaching import START, attach, start
from harness import PROFILE, clang
from toolchains import Emulated, gcc, on_x86, stock, xray

import deepprof

WORKERS = """
#include <condition_variable>
#include <deepprof.h>
#include <deque>
#include <functional>
#include <future>
#include <thread>
LEAF(leaf)
FN void shard(int request) { leaf(); usleep(request == 7 ? 40000 : 1000); leaf(); GO_ON; }
std::mutex lock;
std::condition_variable ready;
std::deque<std::function<void()>> tasks;
FN void serve() {
  for (;;) {
    std::unique_lock<std::mutex> held(lock);
    ready.wait(held, [] { return !tasks.empty(); });
    auto task = tasks.front();
    tasks.pop_front(), held.unlock();
    if (!task) return;
    task();
  }
}
FN void submit(std::function<void()> task) {
  deepprof_token token = deepprof_hand_over();
  std::lock_guard<std::mutex> held(lock);
  tasks.push_back(task ? [=] { deepprof_work work(token); task(); } : task);
  ready.notify_one();
}
FN void *start(void *request) { shard((long)request); return 0; }
FN void spread(char mode, int request) {
  if (mode == 't') {
    pthread_t thread;
    pthread_create(&thread, 0, start, (void *)(long)request), pthread_join(thread, 0);
  } else if (mode == 'a') {
    std::async(std::launch::async, shard, request).get();
  } else if (mode == 'p') {
    auto done = std::make_shared<std::promise<void>>();
    submit([=] { shard(request), done->set_value(); });
    done->get_future().get();
  } else {
#pragma omp parallel for num_threads(2) schedule(static)
    for (int i = 0; i < 2; i++) i ? shard(request) : leaf();
  }
}
FN void root(char mode, int request) { spread(mode, request); GO_ON; }
int main(int, char **words) {
  std::thread pool(serve);
  for (int i = 0; i < 50; i++) root(*words[1], i), spread(*words[1], 0);
  submit(nullptr), pool.join();
}"""
BUILDS = {
    "clang": lambda: (xray(version=19), []),
    "gcc, stock": lambda: (stock("g++"), []),
    "clang, stock, -O0, no PLT": lambda: (stock(clang(19)), ["-O0", "-fno-plt"]),
}
FOLLOW = ["--follow-threads"]


def check_followed(report):
    [(path, calls)] = [item for item in report.paths.items() if item[0].endswith(";shard")]
    assert path.startswith("root;spread;") and ";(other threads);" in path
    assert (calls, report.paths[f"{path};leaf"], report.root["invocations"]) == (50, 100, 50)
    assert not report.warns("unseen") and not report.warns("--follow-threads")
    [shard] = [node for node in report["nodes"] if node["name"] == "shard"]
    assert (shard["other_thread"], shard["total_ns"]) == (True, 0)
    assert report["nodes"][0]["other_threads_ns"] > 80e6


@pytest.mark.parametrize("build", BUILDS)
def test_work_hangs_under_the_call_that_handed_it_over(bench, build):
    bench.toolchain, flags = BUILDS[build]()
    program = bench.build(WORKERS, "-fopenmp", *flags)
    for mode in ("thread", "async", "pool", "omp"):
        check_followed(bench.profile(program, mode, options=FOLLOW))
        slowest = deepprof.load(bench.folder / PROFILE).timelines
        assert all(len(timeline.parts) == 1 for timeline in slowest), mode
        assert all(timeline.parts[0].tid != timeline.tid for timeline in slowest)
        assert max(timeline.parts[0].duration_ns for timeline in slowest) >= 40e6


def test_work_on_the_other_architecture(tmp_path):
    with Emulated(tmp_path) as bench:
        program = bench.build(WORKERS, "-Wno-unknown-pragmas")
        for mode in ("thread", "async", "pool"):
            check_followed(bench.profile(program, mode, options=FOLLOW))


TASKS = """
#include <omp.h>
#include <threads.h>
LEAF(leaf)
FN void shard() { leaf(); usleep(200); leaf(); GO_ON; }
FN int start(void *) { shard(); return 0; }
FN void spread(char mode) {
  thrd_t thread;
  if (mode == 'c') {
    for (int i = 0; i < 6; i++) thrd_create(&thread, start, 0), thrd_join(thread, 0);
    return;
  }
#pragma omp parallel num_threads(3)
  if (omp_get_thread_num() == (mode == 'w')) {
    for (int i = 0; i < 3; i++) {
#pragma omp task
      shard();
    }
#pragma omp taskloop nogroup grainsize(1)
    for (int i = 0; i < 3; i++) shard();
    usleep(2000);
  }
}
FN void root(char mode) { spread(mode); GO_ON; }
int main(int, char **words) { for (int i = 0; i < 30; i++) root(*words[1]), spread(*words[1]); }"""


@pytest.mark.parametrize("build", BUILDS)
def test_tasks_that_run_after_their_region_and_the_threads_of_c11(bench, build):
    bench.toolchain, flags = BUILDS[build]()
    program = bench.build(TASKS, "-fopenmp", *flags)
    for mode in ("master", "worker", "c11"):
        report = bench.profile(program, mode, options=FOLLOW)
        assert (report.calls["shard"], report.calls["leaf"]) == (180, 360), mode
        shards = [path for path in report.paths if path.endswith(";shard")]
        assert all(path.startswith("root;spread;") for path in shards)
        assert max(path.count("(other threads)") for path in shards) == 1
        assert [process["invocations"] for process in report["processes"]] == [30]
    assert bench.profile(program, "c11").warns("180 times a root started a thread")


TASKS_OF_A_ROOT_IN_A_REGION = """
#include <omp.h>
LEAF(work_a) LEAF(work_b) LEAF(work_c)
volatile int queued, done;
FN void spawn(void (*work)(), bool nested) {
#pragma omp task
  {
    while (!queued) usleep(100);
    nested ? spawn(work, false) : work();
    __sync_fetch_and_add(&done, 1);
  }
  GO_ON;
}
FN void a() { for (int i = 0; i < 4; i++) spawn(work_a, i % 2); GO_ON; }
FN void b() { for (int i = 0; i < 4; i++) spawn(work_b, i % 2); GO_ON; }
FN void root() { a(); b(); GO_ON; }
FN void other() { for (int i = 0; i < 4; i++) spawn(work_c, i % 2); GO_ON; }
int main() {
#pragma omp parallel num_threads(3)
#pragma omp single
  for (int i = 0; i < 10; i++) {
    queued = done = 0, root(), other(), queued = 1;
    while (done < 18) usleep(100);
  }
}"""


@pytest.mark.parametrize("build", BUILDS)
def test_the_tasks_of_a_root_inside_a_region_hang_under_that_root(bench, build):
    bench.toolchain, flags = BUILDS[build]()
    program = bench.build(TASKS_OF_A_ROOT_IN_A_REGION, "-fopenmp", *flags)
    found = Counter()
    for path, calls in bench.profile(
        program, roots=["root", "other"], options=FOLLOW
    ).paths.items():
        if ";work_" in path:
            found[path.partition(";(other threads)")[0], path[-1]] += calls
    assert found == {("root", "a"): 40, ("root", "b"): 40, ("other", "c"): 40}


def test_work_that_is_open_at_the_end_is_no_invocation(bench):
    program = bench.build("""
        volatile bool begun;
        FN void *task(void *) { for (begun = true;;) pause(); }
        FN void root() {
          pthread_t thread;
          for (pthread_create(&thread, 0, task, 0); !begun;) usleep(100);
        }
        int main() { root(), _exit(0); }""")
    report = bench.profile(program, options=FOLLOW)
    assert report.warns("1 task on other threads had not finished")
    assert not report.warns("had not returned")


def test_work_is_not_among_the_invocations_that_attach_waits_for(bench):
    source = f"""{START}
        FN void *task(void *) {{ leaf(); return 0; }}
        FN void handle() {{
          pthread_t threads[9];
          for (auto &thread : threads) pthread_create(&thread, 0, task, 0);
          for (auto &thread : threads) pthread_join(thread, 0);
        }}
        int main() {{ for (say("ready");; usleep(10000)) handle(); }}"""
    report = attach(bench, start(bench, bench.build(source)).pid, *FOLLOW, root="handle")
    assert (report.calls["handle"], report.calls["task"]) == (50, 450)


def test_without_the_flag_it_says_that_there_was_more(bench):
    program = bench.build(WORKERS, "-fopenmp", version=19)
    for mode in ("thread", "async", "pool", "omp"):
        report = bench.profile(program, mode)
        assert report.warns("50 times a root started a thread"), mode
        assert "shard" not in report.calls


def test_work_follows_keys_depths_and_exports(bench):
    program = bench.build(WORKERS, "-Wno-unknown-pragmas")
    report = bench.profile(program, "thread", options=[*FOLLOW, "--by", "arg1", "--depth", "3"])
    assert max(report.paths, key=len) == "root;spread;(other threads);start;shard"
    profile = deepprof.load(bench.folder / PROFILE)
    assert profile.key("7").tree.other_threads_ns > 35e6
    assert [node.calls for node in profile.key("7").tree.walk()] == [1] * 5
    assert "other threads" in bench.deepprof("report").stdout
    profile.export("chrome", trace := bench.folder / "trace.json")
    events = json.loads(trace.read_text())["traceEvents"]
    tids = {name: {e["tid"] for e in events if e["name"] == name} for name in ("root", "start")}
    assert tids["start"] and not tids["root"] & tids["start"]
    query = "select calls from nodes where other_thread and name = 'shard'"
    assert deepprof.sql(query, profile) == [{"calls": 50}]


def test_each_of_many_keys_has_its_work(bench):
    program = bench.build("""
        FN void *start(void *) { return 0; }
        FN void root(long key) {
          pthread_t thread;
          pthread_create(&thread, 0, start, (void *)key), pthread_join(thread, 0);
        }
        int main() { for (int i = 0; i < 300; i++) root(i); }""")
    assert bench.profile(program, options=[*FOLLOW, "--by", "arg0"]).calls["start"] == 300


def test_work_that_hands_work_on(bench):
    program = bench.build("""
        LEAF(leaf)
        FN void *inner(void *) { leaf(); GO_ON; pthread_exit(0); }
        FN void in_thread(void *(*body)(void *)) {
          pthread_t thread;
          pthread_create(&thread, 0, body, 0), pthread_join(thread, 0);
        }
        FN void *outer(void *) { in_thread(inner); return 0; }
        FN void root() { in_thread(outer); GO_ON; }
        int main() { for (int i = 0; i < 3; i++) root(); }""")
    path = "root;in_thread;(other threads);outer;in_thread;(other threads);inner;leaf"
    assert bench.profile(program, options=FOLLOW).paths[path] == 3


@on_x86
@pytest.mark.parametrize("toolchain", [gcc, lambda: xray(version=19)])
def test_a_root_that_ends_in_a_parallel_region_gets_its_true_time(bench, toolchain):
    bench.toolchain = toolchain()
    program = bench.build(
        """
        FN void cell(int i) { usleep(i ? 30000 : 100); GO_ON; }
        FN void root() {
        #pragma omp parallel for num_threads(2) schedule(static)
          for (int i = 0; i < 2; i++) cell(i);
        }
        int main() { for (int i = 0; i < 3; i++) root(); }""",
        "-fopenmp",
    )
    report = bench.profile(program)
    assert report.root["raw_min_ns"] > 29e6 and not report.warns("unseen")
