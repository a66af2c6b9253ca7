"""Attaching to a process without sleds whose threads never rest, and points in one."""

import signal
from collections import Counter
from pathlib import Path

import pytest
from harness import DEEPPROF, PROFILE, eventually
from toolchains import on_x86, stock

from deepprof.model.file import load
from deepprof.record.shared.layout import RUNTIME_PATH

pytestmark = on_x86

# Nothing near `busy` and `faults` has room for a pad, so their probes replace several instructions.
SERVER = r"""
#include <sys/epoll.h>
#include <sys/prctl.h>
asm(R"(
  .macro fn name; .globl \name; .type \name, @function; \name:; .endm
  .macro fill; .rept 100; inc %eax; .endr; .endm
  .text; .balign 64
  fn before; fill; ret; .size before, . - before
  fn busy; push %rbx; push %rbp; pop %rbp; pop %rbx; lea 1(%rdi), %rax; ret; .size busy, . - busy
  fn faults; push %rbx; mov (%rdi), %eax; pop %rbx; nop; fill; ret; .size faults, . - faults)");
extern "C" long busy(long), faults(void *);
FN long leaf(long x) { GO_ON; return x; }
FN long root(long x) { long y = busy(x); return leaf(y); }
volatile bool trapped;
void *spin(void *) {
  for (long x = 0;; x++)
    if (root(x) != x + 1) abort();
    else if (x % 10000 == 0) usleep(500);
}
void *wait_for_nothing(void *) {
  epoll_event event;
  epoll_wait(epoll_create1(0), &event, 1, -1);
  abort();
}
void *be_trapped(void *) {
  signal(SIGSEGV, [](int) { for (trapped = true;;) pause(); });
  return (void *)faults(0);
}
extern "C" const volatile char __executable_start[], etext[];
INLINE unsigned long digest() {
  unsigned long sum = 0;
  if (getenv("ALL_CODE"))
    for (auto at = __executable_start; at < etext; at++) sum = sum * 31 + *at;
  for (auto at : {(volatile long *)busy, (volatile long *)faults, (volatile long *)root})
    sum = sum * 31 + (*at & 0xffffffffff);
  return sum;
}
int main() {
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  pthread_t thread;
  for (auto work : {spin, spin, wait_for_nothing, be_trapped}) pthread_create(&thread, 0, work, 0);
  while (!trapped) usleep(100);
  for (unsigned long first = digest();;) rendezvous(digest() == first ? "off" : "on");
}
"""


def start(bench, *prefix):
    bench.toolchain = stock("g++")
    server = bench.start(*prefix, bench.build(f"#include <initializer_list>{SERVER}"))
    assert server.stdout.readline()
    return server


def answer(server):
    server.stdin.write("\n")
    return server.stdout.readline().split()[0]


def attach(bench, server):
    done = bench.deepprof("attach", "-p", server.pid, "--root", "root", "--count", 5000)
    assert done.returncode == 0, done.stderr
    return bench.report()


def mapped_bytes(server):
    lines = Path(f"/proc/{server.pid}/maps").read_text().splitlines()
    spans = (line.split()[0].split("-") for line in lines)
    return sum(int(end, 16) - int(start, 16) for start, end in spans)


def test_the_tree_is_exact_and_the_probes_come_out(bench):
    server, sizes = start(bench, "env", "ALL_CODE=1"), []
    for _ in range(3):
        report = attach(bench, server)
        assert report.paths == {"root": 5000, "root;busy": 5000, "root;leaf": 5000}
        assert report.warns("faults: a thread was paused in its first instructions")
        assert answer(server) == "off"
        eventually(lambda: len(list(Path(f"/proc/{server.pid}/task").iterdir())) == 5, "it is over")
        sizes.append(mapped_bytes(server))
    assert sizes[1] == sizes[2]


def test_the_process_survives_deepprof(bench):
    server = start(bench)
    attached = bench.start(DEEPPROF, "attach", "-p", server.pid, "--root", "root")
    eventually(lambda: answer(server) == "on", "the probes are in")
    attached.send_signal(signal.SIGKILL)
    eventually(lambda: answer(server) == "off", "the probes have gone")


def test_without_ptrace_only_single_instructions_are_replaced(bench):
    server = start(bench, "env", f"LD_PRELOAD={RUNTIME_PATH}")
    tracer = bench.build(
        """
        #include <sys/ptrace.h>
        int main(int, char **words) {
          rendezvous(ptrace(PTRACE_SEIZE, atoi(words[1]), 0, 0) ? "failed" : "seized");
        }""",
        name="tracer",
    )
    assert bench.start(tracer, server.pid).stdout.readline().startswith("seized")
    report = attach(bench, server)
    assert report.paths == {"root": 5000, "root;leaf": 5000}
    assert report.warns("busy: the process could not be stopped")


def test_points_come_and_go_in_a_running_process(bench):
    server = start(bench)
    script = "ADD 'leaf' PROFILE; ADD 'busy' LOG EXIT 'out'"
    done = bench.deepprof("instrument", "-p", server.pid, "--duration", "300ms", script)
    assert (done.returncode, "out" in done.stderr + done.stdout) == (0, True), done.stderr
    assert answer(server) == "off"


POINTS = """
FN void inner(int n) { if (n == 2) throw n; usleep(2000); GO_ON; }
FN void outer(int n) { inner(n); }
FN void root() { for (int i = 0; i < 4; i++) try { outer(i); } catch (int) {} }
int main() { root(); outer(0); }
"""


@pytest.mark.parametrize("roots", [(), ("root",)])
@pytest.mark.parametrize("compiler", [None, "g++"])
def test_points_at_entries_and_exits(bench, compiler, roots):
    bench.toolchain = stock(compiler)
    statements = ["ADD 'outer' PROFILE", "ADD 'inner' LOG ENTRY 'in'", "ADD 'inner' LOG EXIT 'out'"]
    options = [word for statement in statements for word in ("--instrument", statement)]
    report = bench.profile(bench.build(POINTS), roots=roots, options=options)
    assert report.paths == ({"root": 1, "root;outer": 4, "root;outer;inner": 4} if roots else {})
    hits = load(str(bench.folder / PROFILE)).instrumentation.hits
    assert Counter((hit.point, hit.at_exit) for hit in hits) == {
        **{(0, False): 5, (0, True): 4, (1, False): 5, (2, True): 4}
    }
    assert all(hit.duration_ns >= 2e6 for hit in hits if hit.point == 0 and hit.at_exit)
