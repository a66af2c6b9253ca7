"""Time off the CPU, against what the program itself is told by the kernel."""

import json
import os

import numpy as np
import pytest
from harness import DEEPPROF, PROFILE
from hypothesis import given
from hypothesis import strategies as st

import deepprof
from deepprof.model.profile import table
from deepprof.record.collect.absences import Spans, place
from deepprof.record.kernel.switches import ABSENCE
from deepprof.record.shared.layout import runtime, struct

MS = 1_000_000
CPU = max(os.sched_getaffinity(0))
HELPERS = f"""
#include <sched.h>
INLINE long cpu_ns() {{
  timespec time;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec * 1000000000L + time.tv_nsec;
}}
INLINE long switches(long rusage::*which) {{
  rusage used;
  getrusage(RUSAGE_THREAD, &used);
  return used.*which;
}}
INLINE void pin() {{
  cpu_set_t one = {{}};
  CPU_SET({CPU}, &one);
  sched_setaffinity(0, sizeof one, &one);
}}
"""


def waits_by_name(profile, column):
    waits, nodes = profile.data.tables.waits, profile.data.tables.nodes
    totals = np.bincount(nodes["function"][waits["node"]], waits[column])
    return {profile.data.functions[f].name: int(ns) for f, ns in enumerate(totals) if ns}


@pytest.mark.parametrize("clock", ["", "monotonic"])
def test_sleeps_are_blocked_time_in_their_call_and_their_timeline(bench, clock):
    program = bench.build(f"""{HELPERS}
        FN void nap() {{ usleep(5000); GO_ON; }}
        FN void spin() {{ for (long end = cpu_ns() + 1000000; cpu_ns() < end;); }}
        FN void root() {{ spin(); nap(); spin(); nap(); GO_ON; }}
        int main() {{
          pin();
          pthread_setname_np(pthread_self(), "caf\\xc3\\xa9 \\x1b\\xff");
          for (int i = 0; i < 30; i++) root();
        }}""")
    bench.profile(program, options=["--keep-all"], env={"DEEPPROF_CLOCK": clock})
    profile = deepprof.load(bench.folder / PROFILE).raw()
    assert profile.data.run.waits_seen == 1
    assert len(profile.timelines) == 30
    for timeline in profile.timelines:
        assert (timeline.cpu, timeline.thread_name) == (CPU, "caf\u00e9 \\x1b\\xff")
        naps = [call for call in timeline.calls if call.node.name == "nap"]
        sleeps = [w for w in timeline.waits if w.node.name == "nap" and not w.preempted]
        assert len(sleeps) == 2
        for nap, sleep in zip(naps, sleeps, strict=True):
            middle = sleep.start_ns + sleep.duration_ns // 2
            assert nap.start_ns < middle < nap.start_ns + nap.duration_ns
            assert sleep.cpu == CPU
    along = sum(w.duration_ns for t in profile.timelines for w in t.waits if not w.preempted)
    blocked = waits_by_name(profile, "blocked_ns")
    assert sum(blocked.values()) == pytest.approx(along, abs=1000)
    [nap] = [node for node in profile.tree.children if node.name == "nap"]
    assert 250 * MS < blocked["nap"] <= nap.total_ns


def test_preemptions_are_told_apart_and_blamed_on_no_function(bench):
    program = bench.build(f"""{HELPERS}
        volatile int crowded, done;
        NO_SLEDS void *hog(void *) {{
          while (!done) if (!crowded) usleep(100);
          return 0;
        }}
        FN void innocent() {{
          for (long end = cpu_ns() + 20000; cpu_ns() < end;);
          for (long end = now_ns() + 40000000 * crowded; now_ns() < end;) sched_yield();
        }}
        FN void root() {{ innocent(); GO_ON; }}
        int main() {{
          pin();
          pthread_t thread;
          pthread_create(&thread, 0, hog, 0);
          for (int i = 0; i < 2000; i++) crowded = i % 100 == 99, root();
          done = 1;
        }}""")
    bench.profile(program)
    [root] = json.loads(bench.deepprof("explain", "--json").stdout)["roots"]
    assert root["slow"]["preempted_ns"] > root["slow"]["blocked_ns"]
    assert root["preempted_share"] > 0.4
    assert sum(cause["share"] for cause in root["causes"]) <= 1.001 - root["preempted_share"]
    assert "another thread had the CPU" in bench.deepprof("explain").stdout


def test_each_thread_and_child_has_as_many_as_the_kernel_counted(bench):
    program = bench.build(f"""{HELPERS}
        long counted;
        FN void nap() {{
          long before = switches(&rusage::ru_nvcsw);
          usleep(300);
          __atomic_fetch_add(&counted, switches(&rusage::ru_nvcsw) - before, __ATOMIC_RELAXED);
        }}
        FN void root() {{ nap(); GO_ON; }}
        NO_SLEDS void *serve(void *) {{
          for (int i = 0; i < 200; i++) root(), usleep(100);
          return 0;
        }}
        int main() {{
          int child = fork();
          for (int round = 0; round < 2; round++) {{
            pthread_t threads[3];
            for (auto &thread : threads) pthread_create(&thread, 0, serve, 0);
            for (auto &thread : threads) pthread_join(thread, 0);
          }}
          if (child) wait(0);
          printf("%ld\\n", counted);
        }}""")
    report = bench.profile(program, options=["--keep-all"], same_output=False)
    profile = deepprof.load(bench.folder / PROFILE)
    assert len({timeline.tid for timeline in profile.timelines}) == 12
    sleeps = [w for t in profile.timelines for w in t.waits if not w.preempted]
    counted = sum(map(int, report.process.stdout.split()))
    # The runtime's own chores may block too, and are in no call.
    assert sum(wait.node.name == "nap" for wait in sleeps) == pytest.approx(counted, rel=0.01)


def test_where_the_kernel_refuses_it_is_said_once_and_all_else_works(bench):
    refuser = bench.build(
        """
        #include <linux/filter.h>
        #include <linux/seccomp.h>
        #include <sys/prctl.h>
        int main(int, char **argv) {
          sock_filter rules[] = {
              BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
              BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_perf_event_open, 0, 1),
              BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EACCES),
              BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
          sock_fprog filter = {4, rules};
          prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
          prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
          execvp(argv[1], argv + 1);
        }""",
        name="refuser",
        sleds=[],
    )
    program = bench.build("""
        FN void stall() { usleep(200000); GO_ON; }
        FN void root(int i) { if (i % 100 == 99) stall(); GO_ON; }
        int main() { for (int i = 0; i < 300; i++) root(i); }""")
    done = bench.run(refuser, DEEPPROF, "run", "--root", "root", "--", program)
    assert (done.returncode, done.stderr.count("context switches")) == (0, 1)
    assert "perf_event_paranoid" in done.stderr
    explanation = deepprof.load(bench.folder / PROFILE).explain()
    assert explanation.causes[0].path == "root;stall"
    assert explanation.roots[0].slow.blocked_ns is None
    assert bench.deepprof("explain").stdout.count("waiting cannot be told from working") == 1


def test_invocations_that_deepprof_was_too_late_for_are_counted(bench):
    program = bench.build("""
        #include <sys/prctl.h>
        FN void root() { usleep(20); GO_ON; }
        int main() {
          prctl(PR_SET_TIMERSLACK, 1);
          root();
          kill(getppid(), SIGSTOP);
          for (int i = 0; i < 40000; i++) root();
          kill(getppid(), SIGCONT);
        }""")
    assert bench.profile(program, same_output=False).root["invocations"] == 40001
    assert 0 < deepprof.load(bench.folder / PROFILE).data.run.waits_seen < 0.5
    assert "waits are estimates" in bench.deepprof("explain").stdout
    bands = deepprof.load(bench.folder / PROFILE).raw().explain().roots[0].bands
    assert sum(band.invocations for band in bands if 2 * band.blocked_ns > band.mean_ns) > 30000


STEPS = st.lists(st.tuples(st.sampled_from("()pw."), st.integers(1, 50)), max_size=20)


@given(st.lists(STEPS, min_size=1, max_size=3))
def test_absences_are_placed_as_a_simulation_has_them(invocations):
    """A step opens or closes a call, pauses the recorder's clock, waits, or runs."""
    spans, absences, expected, real = [], [], [], 1000
    for band, steps in enumerate(invocations):
        absences.append((real, real + 5))  # between invocations
        real += 10
        paused, opened, stack, calls = 0, real, [(0, real)], []
        for node, (step, length) in enumerate([*steps, *[(")", 1)] * len(steps)], 1):
            real += 2
            if step == "(":
                stack.append((node, real - paused))
            elif step == ")" and len(stack) > 1:
                inner, start = stack.pop()
                calls.append(
                    (start, real - paused - start, inner, 0, runtime.DP_SPAN_CALL, 0, 0, 0)
                )
            elif step == "p":
                spans.append((real - paused, paused + length, 0, 0, runtime.DP_SPAN_PAUSE, 0, 0, 0))
                absences.append((real, real + length))
                paused += length
            elif step == "w":
                absences.append((real, real + length))
                expected.append((band, stack[-1][0], real - paused - opened, length))
            real += length * (step in "pw.")
        real += 2
        root = (opened, real - paused - opened, 0, 7, runtime.DP_SPAN_INVOCATION, band, 0, 0)
        spans += [*calls, root]
    left, back = zip(*absences, strict=True)
    placed = place(
        Spans.of(np.array(spans, struct("dp_span"))), table(ABSENCE, left=left, back=back, tid=7)
    )
    assert placed[["band", "node", "start", "ticks"]].tolist() == expected
