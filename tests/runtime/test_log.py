"""The log and its fold: which calls stay off the careful path, and what outlives the program."""

import signal

import pytest

LAPS = 20_000
SHAPES = """
LEAF(leaf)
FN void eight(long, long, long, long, long, long, long g, long h) { if (g + h < 0) leaf(); GO_ON; }
static void (*volatile pointer)() = leaf;
FN void direct_tail() { leaf(); }
FN void indirect_tail() { pointer(); }
NO_SLEDS void bare() { leaf(); GO_ON; }
NO_SLEDS void bare_twice() { bare(); GO_ON; }
NO_SLEDS void dead_end() { GO_ON; }
NO_SLEDS void hop() { pointer(); }
FN void tail_to_bare() { bare(); }
FN void tail_to_dead_end() { dead_end(); }
FN void tail_through_bare() { hop(); }
FN void tail_to_library() { sched_yield(); }
FN void grows(long i) { asm volatile("" :: "r"(alloca(i % 100 * 16))); leaf(); GO_ON; }
FN int compare(const void *, const void *) { GO_ON; return 0; }
FN void sorts() { static int four[4]; qsort(four, 4, sizeof(int), compare); GO_ON; }
FN void root(long laps) { for (long i = 0; i < laps; i++) { SHAPE; } GO_ON; }
int main(int, char **words) { root(atol(words[1])); }
"""


def careful_events(report):
    return sum(process["careful_events"] for process in report["processes"])


@pytest.mark.parametrize("flags", [[], ["-fno-omit-frame-pointer"]], ids=["plain", "frames"])
def test_no_shape_of_call_takes_the_careful_path(bench, flags):
    shapes = {
        "leaf(); eight(i, i, i, i, i, i, i, i)": {"leaf": 1, "eight": 1},
        "direct_tail()": {"direct_tail": 1, "direct_tail;leaf": 1},
        "indirect_tail()": {"indirect_tail": 1, "indirect_tail;leaf": 1},
        "bare(); bare_twice()": {"leaf": 2},
        "tail_to_bare()": {"tail_to_bare": 1, "tail_to_bare;leaf": 1},
        "tail_to_dead_end()": {"tail_to_dead_end": 1},
        "tail_through_bare()": {"tail_through_bare": 1, "tail_through_bare;leaf": 1},
        "tail_to_library()": {"tail_to_library": 1},
        "grows(i)": {"grows": 1, "grows;leaf": 1},
        "sorts()": {"sorts": 1, "sorts;compare": 4},
    }
    program = bench.build(SHAPES, f"-DSHAPE={'; '.join(shapes)}", *flags)
    report = bench.profile(program, LAPS)
    expected = {"root": 1}
    for paths in shapes.values():
        for path, calls in paths.items():
            expected[f"root;{path}"] = expected.get(f"root;{path}", 0) + calls * LAPS
    assert report.paths == expected
    assert careful_events(report) < 10


def test_a_throw_does_take_the_careful_path(bench):
    program = bench.build("""
        FN void fails() { throw 1; }
        FN void root() { for (int i = 0; i < 100; i++) try { fails(); } catch (int) {} }
        int main() { root(); }""")
    assert careful_events(bench.profile(program)) >= 200


@pytest.mark.parametrize("ending", ["GO_ON", "", "return next(i)"])
def test_short_invocations_stay_off_the_careful_path(bench, ending):
    program = bench.build(f"""
        LEAF(leaf)
        FN void next(int) {{ leaf(); GO_ON; }}
        FN void root(int i) {{ leaf(); if (i % 2) sched_yield(); {ending}; }}
        int main() {{ for (int i = 0; i < {LAPS}; i++) root(i); }}""")
    report = bench.profile(program)
    assert report.paths["root;leaf"] == report.root["invocations"] == LAPS
    assert careful_events(report) < 10


@pytest.mark.parametrize("laps", [3, 20, 100_000])
def test_the_log_survives_a_sigkill(bench, laps):
    program = bench.build(f"""
        LEAF(leaf) LEAF(hidden)
        FN void excluded() {{ hidden(); GO_ON; }}
        FN void tail() {{ leaf(); }}
        NO_SLEDS void bare() {{ leaf(); GO_ON; }}
        FN void dies() {{ leaf(); raise(SIGKILL); GO_ON; }}
        FN void last() {{ dies(); }}
        FN void work() {{
          for (int i = 0; i < {laps}; i++) tail(), bare(), excluded();
          last(); GO_ON;
        }}
        FN void root() {{ work(); GO_ON; }}
        int main() {{ root(); }}""")
    report = bench.profile(program, options=["--exclude", "excluded"])
    assert report.process.returncode == -signal.SIGKILL
    once = ["root", "root;work", "root;work;last", "root;work;last;dies"]
    repeated = ["root;work;tail", "root;work;tail;leaf", "root;work;leaf"]
    assert report.paths == dict.fromkeys([*once, f"{once[-1]};leaf"], 1) | dict.fromkeys(
        repeated, laps
    )
    assert len(report["open_calls"]) == len(once)


def test_a_kill_during_a_fold_counts_nothing_twice(bench):
    program = bench.build("""
        static volatile long *laps;
        LEAF(leaf)
        FN void middle() { leaf(); leaf(); GO_ON; }
        FN void root() { for (;;) middle(), *laps = *laps + 1; }
        int main() {
          laps = (long *)mmap(0, 4096, 3, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
          long all = 0;
          for (int i = 0; i < 40; i++, all += *laps, *laps = 0) {
            int child = fork();
            if (!child) root();
            while (*laps < 5000) usleep(100);
            kill(child, SIGKILL), wait(0);
          }
          printf("%ld", all);
        }""")
    report = bench.profile(program, same_output=False)
    laps = int(report.process.stdout)
    assert report.paths.keys() == {"root", "root;middle", "root;middle;leaf"}
    assert laps <= report.calls["middle"] <= laps + 40
    assert 2 * laps <= report.calls["leaf"] <= 2 * (laps + 40)


def test_a_fork_that_runs_no_handlers_keeps_its_callers(bench):
    program = bench.build("""
        #include <sys/syscall.h>
        LEAF(leaf) LEAF(in_child)
        FN void inner() {
          if (syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0)) wait(0);
          else in_child(), _exit(0);
          GO_ON;
        }
        FN void outer() { leaf(); inner(); GO_ON; }
        FN void root() { outer(); GO_ON; }
        int main() { root(); root(); }""")
    paths = [
        "root",
        "root;outer",
        "root;outer;leaf",
        "root;outer;inner",
        "root;outer;inner;in_child",
    ]
    assert bench.profile(program).paths == dict.fromkeys(paths, 2)


def test_a_handler_that_jumps_out_of_short_invocations(bench):
    program = bench.build("""
        static volatile long handled, laps;
        static sigjmp_buf again;
        LEAF(leaf)
        FN void root() { leaf(); leaf(); GO_ON; }
        int main() {
          signal(SIGALRM, [](int) { handled = handled + 1; siglongjmp(again, 1); });
          itimerval every = {{0, 200}, {0, 200}};
          if (!sigsetjmp(again, 1)) setitimer(ITIMER_REAL, &every, 0);
          while (handled < 500) root(), laps = laps + 1;
          signal(SIGALRM, SIG_IGN);
          printf("%ld %ld", handled, laps);
        }""")
    report = bench.profile(program, same_output=False)
    handled, laps = map(int, report.process.stdout.split())
    assert laps <= report.calls["root"] <= laps + handled
    assert 2 * laps <= report.paths["root;leaf"] <= 2 * (laps + handled)
    assert report["processes"][0]["threads"] == 1


EXCLUDING = """
LEAF(leaf) LEAF(hidden)
NO_SLEDS void bare() { char room[500]; asm volatile("" :: "m"(room)); leaf(); GO_ON; }
NO_SLEDS void dead_end() { GO_ON; }
FN void excluded(int i) { hidden(); if (i == THROWS) throw i; if (i % 2) dead_end(); }
FN void root() { for (int i = 0; i < 1000; i++) { try { excluded(i); } catch (int) {} bare(); } }
int main() { root(); }
"""


def test_calls_after_an_excluded_one_are_seen_however_it_ends(bench):
    report = bench.profile(
        bench.build(EXCLUDING, "-DTHROWS=500"), options=["--exclude", "excluded"]
    )
    assert report.paths == {"root": 1, "root;leaf": 1000}
    assert not report.warns("an excluded function ended unseen")


def test_an_excluded_call_that_ends_unannounced_is_warned_of(bench):
    program = bench.build(EXCLUDING, "-DTHROWS=500", "-static-libstdc++", "-static-libgcc")
    report = bench.profile(program, options=["--exclude", "excluded"])
    assert report.paths["root;leaf"] >= 999
    assert report.warns("an excluded function ended unseen")


def test_threads_that_start_together_take_little_memory(bench):
    program = bench.build("""
        enum { THREADS = 1000 };
        static pthread_barrier_t all;
        LEAF(leaf)
        FN void root() { for (int i = 0; i < 20; i++) leaf(); GO_ON; }
        void *work(void *) {
          for (int step = 0; step < 4; step++) {
            pthread_barrier_wait(&all);
            for (int i = 0; step == 1 && i < 100; i++) root();
          }
          return 0;
        }
        NO_SLEDS long resident_kb() {
          long size, pages;
          return fscanf(fopen("/proc/self/statm", "r"), "%ld %ld", &size, &pages) * 0 + pages * 4;
        }
        int main() {
          static pthread_t threads[THREADS];
          pthread_barrier_init(&all, 0, THREADS + 1);
          for (auto &thread : threads) if (pthread_create(&thread, 0, work, 0)) abort();
          pthread_barrier_wait(&all);
          long before = resident_kb();
          pthread_barrier_wait(&all), pthread_barrier_wait(&all);
          printf("%ld", (resident_kb() - before) / THREADS);
          pthread_barrier_wait(&all);
          for (auto &thread : threads) pthread_join(thread, 0);
        }""")
    report = bench.profile(program, same_output=False)
    assert report.paths == {"root": 100_000, "root;leaf": 2_000_000}
    assert int(report.process.stdout) < 100
