"""`deepprof coverage -p PID`, on a process without sleds whose threads never rest."""

import signal
from pathlib import Path

import pytest
from harness import DEEPPROF, eventually

from deepprof.model.coverage import HIT, NEVER_RUN, NOT_PROBED
from deepprof.record.shared.layout import RUNTIME_PATH

SERVER = """
#include <sys/epoll.h>
#include <sys/prctl.h>
asm(R"(
  .text; .balign 16; .globl busy; .type busy, @function
busy: push %rbx; push %rbp; pop %rbp; pop %rbx; lea 1(%rdi), %rax; ret; .size busy, . - busy
  .balign 16; .globl faults; .type faults, @function
faults: push %rbx; mov (%rdi), %eax; pop %rbx; nop; ret; .size faults, . - faults
  .balign 16; .globl one_piece; .type one_piece, @function
one_piece: mov $1, %eax; ret; .size one_piece, . - one_piece)");
extern "C" long busy(long), faults(void *), one_piece();
FN long asked(long x) { return busy(x); }
FN long unasked(long x) { return busy(x) * 3; }
FN void in_child() { usleep(1000); GO_ON; }
volatile bool trapped;
void *spin(void *) {
  for (long x = 0;; x++)
    if (busy(x) != x + 1) abort();
    else if (x % 100000 == 0) usleep(500);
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
int main(int count, char **) {
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  if (count > 1 && !fork())
    for (prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);;) in_child();
  pthread_t thread;
  for (auto work : (void *(*[])(void *)){spin, spin, wait_for_nothing, be_trapped})
    pthread_create(&thread, 0, work, 0);
  while (!trapped) usleep(100);
  for (volatile long x = 0;; x = asked(x) + one_piece())
    rendezvous(*(volatile char *)(void *)busy == 0x53 ? "off" : "on");
}
"""


def start(bench, *words, **options):
    program = bench.build(SERVER, "-fno-ipa-icf", compiler="g++", sleds=())
    server = bench.start(*options.get("prefix", ()), program, *words)
    assert server.stdout.readline()
    return server


def answer(server):
    server.stdin.write("\n")
    return server.stdout.readline().split()[0]


def cover(bench, server, *options, prefix=(), ending=signal.SIGINT):
    """While the server answers three times."""
    deepprof = bench.start(*prefix, DEEPPROF, "coverage", "-p", server.pid, *options)
    assert "recording process" in deepprof.stderr.readline()
    answers = [answer(server) for _ in range(3)]
    deepprof.send_signal(ending)
    errors = deepprof.communicate()[1]
    assert deepprof.returncode == (0 if ending == signal.SIGINT else -ending), errors
    return answers


def mapped_bytes(server):
    lines = Path(f"/proc/{server.pid}/maps").read_text().splitlines()
    spans = (line.split()[0].split("-") for line in lines)
    return sum(int(end, 16) - int(start, 16) for start, end in spans)


def test_counts_are_exact_and_it_can_be_repeated(bench):
    server, sizes = start(bench), []
    for _ in range(3):
        assert cover(bench, server, "--counts") == ["on"] * 3
        covered = bench.covered()
        assert [covered[name].calls for name in ("asked", "one_piece", "unasked")] == [3, 3, 0]
        assert covered["busy"].calls >= 3
        assert "paused in its first" in covered["faults"].reason
        assert answer(server) == "off"
        eventually(lambda: len(list(Path(f"/proc/{server.pid}/task").iterdir())) == 5, "it is over")
        sizes.append(mapped_bytes(server))
    assert sizes[1] == sizes[2]


def test_children_that_are_there_already_are_probed_too(bench):
    server = start(bench, "child")
    assert cover(bench, server)[-1] == "off"
    covered = bench.covered()
    assert [covered[name].state for name in ("busy", "unasked", "faults")] == [
        HIT,
        NEVER_RUN,
        NOT_PROBED,
    ]
    done = bench.deepprof("coverage", "-p", server.pid, "--duration", "1s", "--only", "in_child")
    assert "and 1 descendant" in done.stderr
    assert bench.covered()["in_child"].hit


@pytest.mark.parametrize("module", ["late.so", "never.so"])
def test_a_module_is_waited_for(bench, module):
    plugin = "volatile int calls;\nFN void plug() { calls = calls + 1; }"
    bench.build(plugin, "-shared", "-fPIC", name="late.so", sleds=())
    source = """
        #include <dlfcn.h>
        #include <sys/prctl.h>
        int main() {
          prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
          for (rendezvous("started");; rendezvous("called"))
            ((void (*)())dlsym(dlopen("./late.so", RTLD_NOW), "plug"))();
        }"""
    server = bench.start(bench.build(source, "-ldl", sleds=()))
    assert server.stdout.readline()
    deepprof = bench.start(DEEPPROF, "coverage", "-p", server.pid, "--counts", "--module", module)
    assert "waiting for one" in deepprof.stderr.readline()
    assert "recording process" in deepprof.stderr.readline()
    assert [answer(server), answer(server)] == ["called"] * 2
    deepprof.send_signal(signal.SIGINT)
    errors = deepprof.stderr.read()
    if module == "late.so":
        assert (deepprof.wait(), bench.covered()["plug"].calls) == (0, 2)
    else:
        assert deepprof.wait() == 125
        assert "fits none" in errors
        assert not list(bench.folder.glob("*.deepprof"))


def test_the_process_survives_deepprof(bench):
    server = start(bench)
    assert cover(bench, server, "--counts", ending=signal.SIGKILL) == ["on"] * 3
    eventually(lambda: answer(server) == "off", "the probes have gone")


def test_without_ptrace_only_single_instructions_are_replaced(bench):
    server = start(bench, prefix=("env", f"LD_PRELOAD={RUNTIME_PATH}"))
    tracer = bench.build(
        """
        #include <sys/ptrace.h>
        int main(int, char **words) {
          rendezvous(ptrace(PTRACE_SEIZE, atoi(words[1]), 0, 0) ? "failed" : "seized");
        }""",
        name="tracer",
    )
    assert bench.start(tracer, server.pid).stdout.readline().startswith("seized")
    assert cover(bench, server, "--counts") == ["off"] * 3
    covered = bench.covered()
    assert covered["one_piece"].calls == 3
    assert "could not be stopped" in covered["busy"].reason
