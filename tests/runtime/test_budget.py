"""--max-overhead: every invocation is counted, and what recording cost is said."""

import json

import pytest

TIGHT = ["--max-overhead", "1%"]
LAPS = 300_000


def test_invocations_too_short_to_time_are_all_counted(bench):
    program = bench.build(f"""
        LEAF(leaf)
        FN void root() {{ leaf(); GO_ON; }}
        void *serve(void *) {{ for (int i = 0; i < {LAPS}; i++) root(); return 0; }}
        int main() {{
          pthread_t thread;
          pthread_create(&thread, 0, serve, 0), serve(0), pthread_join(thread, 0);
          raise(SIGKILL);
        }}""")
    report = bench.profile(program, options=TIGHT)
    root = report.root
    assert root["invocations"] == 2 * LAPS
    assert root["recorded"] <= root["timed"] < LAPS
    assert report.warns(f"{2 * LAPS - root['timed']:,} invocations counted but not timed")
    assert f"({root['timed']:,} timed, {root['recorded']:,} recorded)" in report.process.stderr
    assert "counted but not timed" in " ".join(bench.deepprof("explain").stdout.split())
    bench.deepprof("merge", "-o", "twice", "profile.deepprof", "profile.deepprof")
    assert bench.report("twice").root["invocations"] == 4 * LAPS


SHAPES = {
    "recursion": "FN void root(int i) { if (i % 7 == 0) root(1), between(1); GO_ON; }",
    "a jump back": """FN void again(int) { root(1); }
        FN void root(int i) { GO_ON; if (i % 7 == 0) again(i); }""",
    "a jump away": """FN void away(int i) { if (i % 7 == 0) root(1); GO_ON; }
        FN void root(int i) { away(i); }""",
    "a throw": "FN void root(int i) { if (i % 700 == 0) throw 1; GO_ON; }",
    "a handler": "FN void root(int i) { if (i % 700 == 0) raise(SIGUSR1); GO_ON; }",
}


@pytest.mark.parametrize("shape", SHAPES)
def test_only_outermost_calls_are_counted_from_any_depth(bench, shape):
    program = bench.build(f"""
        FN void root(int i);
        FN void between(int i) {{ char room[200]; asm volatile("" :: "m"(room)); root(i); GO_ON; }}
        {SHAPES[shape]}
        FN void deeper(int i) {{ char pad[900]; asm volatile("" :: "m"(pad)); between(i); GO_ON; }}
        int main() {{
          char room[1 << 16];
          stack_t own = {{room, 0, sizeof room}};
          struct sigaction action = {{}};
          action.sa_handler = [](int) {{ root(1); GO_ON; }}, action.sa_flags = SA_ONSTACK;
          sigaltstack(&own, 0), sigaction(SIGUSR1, &action, 0);
          for (int i = 0; i < {LAPS}; i++)
            try {{ i % 5 == 0 ? deeper(i) : i % 3 == 0 ? between(i) : root(i); }} catch (int) {{}}
        }}""")
    root = bench.profile(program, options=TIGHT).root
    assert root["invocations"] == LAPS
    assert (root["timed"] == LAPS) == (shape == "a jump back")


def test_the_timed_share_is_drawn_at_random(bench):
    program = bench.build("""
        FN void root(int i) {
          if (i % 64 == 0) for (volatile int k = 0; k < 20000; k = k + 1);
          GO_ON;
        }
        int main() { for (int i = 0; i < 2000000; i++) root(i); }""")
    root = bench.profile(program, options=["--max-overhead", "5%"]).root
    assert root["timed"] < root["invocations"] / 2
    query = "select sum(invocations) slow from histogram where from_ns > 4000"
    [row] = json.loads(bench.deepprof("sql", query, "--json").stdout)
    assert 0.5 / 64 < row["slow"] / root["timed"] < 2 / 64


def test_children_share_one_budget(bench):
    program = bench.build("""
        LEAF(leaf)
        FN void root() { for (int i = 0; i < 100000; i++) leaf(); GO_ON; }
        int main() { for (int i = 0; i < 200; i++) { if (!fork()) root(), _exit(0); wait(0); } }""")
    report = bench.profile(program, options=["--max-overhead", "5%"])
    assert report.root["invocations"] == 200
    assert 1 <= report.root["recorded"] <= report.root["timed"] < 200
    assert report.root["recorded"] < 100


def test_children_that_only_count_count_only_outermost_calls(bench):
    program = bench.build("""
        FN void root(int depth) { if (depth) root(depth - 1); GO_ON; }
        int main() {
          for (int i = 0; i < 100; i++) {
            if (!fork()) {
              for (int k = 0; k < (i == 99 ? 5000 : 3); k++) root(2);
              _exit(0);
            }
            wait(0);
          }
        }""")
    report = bench.profile(program, options=TIGHT)
    assert report.root["invocations"] == 99 * 3 + 5000
    assert len(report["processes"]) < 50


def test_what_bystanders_pay_is_charged(bench):
    program = bench.build("""
        LEAF(shared)
        FN void root() { shared(); GO_ON; }
        int main() {
          for (int i = 0; i < 100; i++) { root(); for (int k = 0; k < 5000000; k++) shared(); }
        }""")
    report = bench.profile(program, options=["--max-overhead", "10%"])
    if not report["run"]["costs"]["sample_ns"]:
        pytest.skip("the kernel gives no samples here")
    assert report.root["recorded"] < 80


def test_the_cost_is_said_with_its_figure(bench):
    program = bench.build("""
        FN void root() { GO_ON; }
        int main() { for (int i = 0; i < 5000000; i++) root(); }""")
    report = bench.profile(program, options=["--max-overhead", "0.1%"])
    costs = report["run"]["costs"]
    assert costs["spent_share"] > costs["budget_share"] == 0.001
    assert report.warns(f"cost about {costs['spent_share']:.2%} and not 0.10%")
    assert "of 0.1% allowed" in report.process.stderr


def test_a_quiet_time_does_not_outweigh_a_busy_one(bench):
    program = bench.build("""
        FN void root(long ns) {
          for (long end = ns ? now_ns() + ns : 0; end && now_ns() < end;) continue;
          GO_ON;
        }
        int main() {
          for (int i = 0; i < 1000000; i++) root(0);
          for (int i = 0; i < 5000; i++) root(100000);
        }""")
    root = bench.profile(program, options=TIGHT).root
    assert root["timed"] < 50_000
    assert root["p99_ns"] < 50_000 < root["max_ns"]


def test_a_daemon_that_is_one_of_many_children_is_waited_for(bench):
    program = bench.build("""
        LEAF(root)
        int main() {
          for (int i = 0; i < 30; i++) { if (!fork()) _exit(0); wait(0); }
          if (fork()) return 0;
          setsid(), close(1), close(2), usleep(500000);
          for (int i = 0; i < 50; i++) root();
        }""")
    assert bench.profile(program, options=TIGHT).root["invocations"] == 50


def test_recursion_on_fibers_that_take_turns(bench):
    program = bench.build("""
        ucontext_t home, fibers[2];
        char stacks[2][1 << 16];
        int turn;
        FN void root(int depth) { if (depth) swapcontext(&fibers[turn], &home), root(0); GO_ON; }
        void body() { for (int i = 0; i < 20000; i++) root(1); }
        int main() {
          for (int i = 0; i < 2; i++) {
            getcontext(&fibers[i]);
            fibers[i].uc_stack = {stacks[i], 0, sizeof stacks[i]}, fibers[i].uc_link = &home;
            makecontext(&fibers[i], body, 0);
          }
          for (int i = 0; i < 40002; i++) swapcontext(&home, &fibers[turn = i % 2]);
        }""")
    assert bench.profile(program, options=TIGHT).root["invocations"] == 40_000


# Two threads on one CPU pass a byte to and fro, many thousands of times a second.
SWITCHING = """
    #include <sched.h>
    int there[2], back[2];
    char byte;
    void *echo(void *) {
      while (read(there[0], &byte, 1) > 0 && write(back[1], &byte, 1) > 0) continue;
      return 0;
    }
    INLINE void spin(long ns) { for (long end = now_ns() + ns; now_ns() < end;) continue; }
    FN void quick() { spin(3000); GO_ON; }
    FN void slow() { spin(30000); GO_ON; }
    FN void stall() { usleep(3000); GO_ON; }
    FN void root(int i) { quick(), slow(); if (i % 400 == 399) stall(); GO_ON; }
    FN void nap() { usleep(100000); GO_ON; }
    FN bool rare() { nap(); return IS_ON(nap); }
    volatile bool done;
    void *now_and_then(void *) {
      for (int i = 0, on = 0; i < 50 && on < 4; i++) usleep(300000), on += rare();
      return done = true, nullptr;
    }
    int main(int words, char **) {
      pthread_t thread;
      if (words > 1) pthread_create(&thread, 0, now_and_then, 0);
      cpu_set_t one = {};
      CPU_SET(sched_getcpu(), &one), sched_setaffinity(0, sizeof one, &one);
      if (pipe(there) || pipe(back) || pthread_create(&thread, 0, echo, 0)) return 1;
      for (int i = 0; words > 1 ? !done : i < 80000; i++)
        if (root(i), write(there[1], &byte, 1) + read(back[0], &byte, 1) != 2) return 1;
    }"""


def test_a_program_that_switches_too_often_is_watched_in_turns(bench):
    program = bench.build(SWITCHING, sleds=())
    report = bench.profile(program, options=["--max-overhead", "0.5%"], same_output=False)
    if not report["run"]["costs"]["sample_ns"]:
        pytest.skip("the kernel gives no samples here")
    assert report.warns("context switches were recorded only part of the time")
    assert report.root["invocations"] == 80_000
    assert report.calls["slow"] == report.calls["quick"] == report.root["recorded"] > 0
    [root] = json.loads(bench.deepprof("explain", "--json").stdout)["roots"]
    slowest = max(root["bands"], key=lambda band: band["invocations"] * (band["from_ns"] > 2e6))
    assert slowest["blocked_ns"] > slowest["mean_ns"] / 4
    assert "stall" in json.dumps(root["causes"])


def test_a_rare_root_in_such_a_program_is_recorded_with_its_waits(bench):
    program, options = bench.build(SWITCHING), ["--max-overhead", "5%"]
    report = bench.profile(program, "rare", roots=["rare"], options=options, same_output=False)
    if not report["run"]["costs"]["sample_ns"]:
        pytest.skip("the kernel gives no samples here")
    assert report.calls["nap"] == report.root["recorded"] == 4
    explained = json.loads(bench.deepprof("explain", "--json").stdout)
    assert (
        max(band["blocked_ns"] / band["mean_ns"] for band in explained["roots"][0]["bands"]) > 0.5
    )
