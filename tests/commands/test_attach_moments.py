"""Attaching at the worst moment. To choose it, these tests inject from their own process."""

import os
import signal
from subprocess import TimeoutExpired

import pytest
from harness import eventually, installed
from toolchains import on_x86

from deepprof.errors import DeepprofError
from deepprof.record.process import injection, ptrace
from deepprof.record.process.borrowing import Loan
from deepprof.record.process.control import controlling
from deepprof.record.process.safe_points import candidates, would_be_cut_short
from deepprof.record.process.target import Target

pytestmark = on_x86

SOURCE = r"""
#include <poll.h>
#include <sys/epoll.h>
#include <sys/rseq.h>
#define IS(word) !strcmp(words[1], word)
char **words;
volatile int handled;
INLINE void say(const char *text) { printf("%s\n", text), fflush(stdout); }

long wait_in_call() {
  epoll_event event = {EPOLLIN};
  pollfd input = {0, POLLIN};
  int events = epoll_create1(0);
  epoll_ctl(events, EPOLL_CTL_ADD, 0, &event);
  sigset_t none = {}, own = {}, now = {};
  if (IS("sigsuspend")) sigaddset(&own, SIGUSR1);
  sigprocmask(SIG_SETMASK, &own, 0);
  say("ready");
  long result = IS("epoll_wait")   ? epoll_wait(events, &event, 1, -1)
                : IS("poll")       ? poll(&input, 1, 600000)
                : IS("sigsuspend") ? sigsuspend(&none)
                                   : read(0, &event, 1);
  sigprocmask(SIG_SETMASK, 0, &now);
  if (memcmp(&own, &now, 8)) abort();
  return result;
}

// It never leaves the critical section but by an abort, or by finding that it has lost protection.
void stay_in_rseq() {
  char *area = (char *)__builtin_thread_pointer() + __rseq_offset;
  say(__rseq_size ? "ready" : "no rseq");
  asm volatile(R"(
    .pushsection .data; .balign 32; 3: .quad 0, 1f, 2f - 1f, 4f; .popsection
    jmp 4f; .long 0x53053053
    4: lea 3b(%%rip), %%rax; mov %%rax, 8(%0)
    1: cmpq $0, 8(%0); jne 1b
    2:)" :: "r"(area) : "rax", "cc", "memory");
}

void *execute(void *) {
  rendezvous("ready");
  execv(words[0], words);
  abort();
}

int main(int, char **given) {
  words = given;
  pthread_t thread;
  if (IS("exec")) execute(0);
  if (IS("exec_by_thread"))
    for (pthread_create(&thread, 0, execute, 0);;) pause();
  if (IS("rseq")) return stay_in_rseq(), 1;
  if (IS("handler")) {
    signal(SIGUSR1, [](int) { for (write(1, "ready\n", 6);;) GO_ON; });
    raise(SIGUSR1);
  }
  struct sigaction action = {};
  action.sa_handler = [](int) { handled = 1, write(1, "handled\n", 8); };
  action.sa_flags = IS("restarted_read") ? SA_RESTART : 0;
  sigaction(SIGUSR1, &action, 0);
  say(wait_in_call() == 1 ? "input" : errno == EINTR && handled ? "interrupted" : "failed");
}
"""


@pytest.fixture(scope="module")
def program(shared_bench):
    return shared_bench.folder / shared_bench.build(SOURCE)


@pytest.fixture
def started(bench, program):
    targets = []

    def start(mode, *prefix):
        process = bench.start(*prefix, program, mode)
        assert process.stdout.readline().startswith("ready")
        targets.append(target := Target(process.pid))
        if mode not in ("rseq", "handler"):
            eventually(lambda: target.status(process.pid)["State"][0] == "S", "it waits")
        return process, target

    yield start
    for target in targets:
        target.close()


def serve(target):
    with controlling(target) as (_, memory):
        os.close(memory)


def execute_again(process):
    process.stdin.write("\n")
    assert process.stdout.readline().startswith("ready")


def before(monkeypatch, owner, name, action):
    """Once, at the next call."""
    real = getattr(owner, name)

    def call(*arguments):
        monkeypatch.setattr(owner, name, real)
        action()
        return real(*arguments)

    monkeypatch.setattr(owner, name, call)


def stop_all(target, action):
    ptrace.while_stopped(target, lambda *_: action())


@pytest.mark.parametrize("same_addresses", [False, True])
@pytest.mark.parametrize("mode", ["exec", "exec_by_thread"])
def test_an_exec_after_the_process_was_read(started, monkeypatch, mode, same_addresses):
    process, target = started(mode, *[installed("setarch"), "-R"] * same_addresses)
    before(monkeypatch, injection, "candidates", lambda: execute_again(process))
    serve(target)
    execute_again(process)


def test_an_exec_while_another_thread_is_stopped(started):
    process, target = started("exec_by_thread")
    ptrace.while_stopped(target, lambda *_: execute_again(process), process.pid)
    # The exec waits until any thread but the first has been reaped.
    with controlling(target) as (control, memory):
        os.close(memory)
        ptrace.while_stopped(target, lambda *_: execute_again(process), control.tid)
    assert target.status(process.pid)["TracerPid"] == "0"
    execute_again(process)


@pytest.mark.parametrize("moment", ["borrowed", "all_stopped"])
@pytest.mark.parametrize("call", ["epoll_wait", "poll", "read", "sigsuspend", "restarted_read"])
def test_a_signal_ends_a_call_as_it_would_alone(started, monkeypatch, call, moment):
    process, target = started(call)
    if moment == "borrowed":
        before(monkeypatch, Loan, "give_back", lambda: os.kill(process.pid, signal.SIGUSR1))
        injection.inject(target)
    else:
        stop_all(target, lambda: os.kill(process.pid, signal.SIGUSR1))
    assert process.stdout.readline() == "handled\n"
    if call == "restarted_read":
        process.stdin.write("\n")
    assert process.wait(60) == 0
    assert process.stdout.read() == ("input\n" if call == "restarted_read" else "interrupted\n")


def test_an_ignored_signal_ends_no_call(started):
    process, target = started("epoll_wait")
    stop_all(target, lambda: os.kill(process.pid, signal.SIGWINCH))
    assert process.communicate("\n")[0] == "input\n"


@pytest.mark.parametrize("call", ["epoll_wait", "poll"])
def test_a_thread_that_is_not_given_back_goes_on_by_itself(started, monkeypatch, call):
    process, target = started(call)
    monkeypatch.setattr(Loan, "give_back", lambda _: None)
    injection.inject(target)
    assert process.communicate("\n")[0] == "input\n"


def test_a_signal_ends_the_call_of_a_thread_that_goes_on_by_itself(started, monkeypatch):
    process, target = started("epoll_wait")
    monkeypatch.setattr(Loan, "give_back", lambda _: os.kill(process.pid, signal.SIGUSR1))
    injection.inject(target)
    assert (process.wait(60), process.stdout.read()) == (0, "handled\ninterrupted\n")


def test_the_first_thread_keeps_the_signals_while_another_can_be_borrowed(started):
    process, target = started("exec_by_thread")
    assert [*candidates(target, strict=True), process.pid] == sorted(
        target.threads(), key=process.pid.__eq__
    )


def test_no_stop_cuts_a_write_short(bench):
    source = """
        static char much[1 << 20];
        LEAF(root)
        void *pour(void *) { _exit(write(1, much, sizeof much) != sizeof much); }
        int main() {
          pthread_t thread;
          pthread_create(&thread, 0, pour, 0);
          for (;;) root(), usleep(1000);
        }"""
    process = bench.start(bench.build(source, "-O0", sleds=[], compiler="g++"))
    target = Target(process.pid)
    eventually(lambda: would_be_cut_short(target), "the pipe is full")
    target.close()
    done = bench.deepprof("attach", "-p", process.pid, "--root", "root", "--count", 1)
    assert "cut short" in done.stderr and "never called" not in done.stderr
    assert (len(process.stdout.read()), process.wait()) == (1 << 20, 0)


def test_an_rseq_critical_section_is_aborted(started):
    process, target = started("rseq")
    for _ in range(5):
        serve(target)
    with pytest.raises(TimeoutExpired):
        process.wait(0.1)


def test_a_handler_that_has_interrupted_libc_is_not_borrowed(started, monkeypatch):
    process, target = started("handler")
    monkeypatch.setattr(injection, "_PATIENCE_SECONDS", 0.3)
    with pytest.raises(DeepprofError, match="busy in libc"):
        serve(target)
    assert target.threads() == [process.pid]


def test_a_stop_while_attaching_is_named_and_kept(started, monkeypatch):
    process, target = started("poll")

    def stop():
        os.kill(process.pid, signal.SIGSTOP)
        eventually(target.is_stopped, "it has stopped")

    before(monkeypatch, Loan, "give_back", stop)
    with pytest.raises(DeepprofError, match="kill -CONT"):
        serve(target)
    eventually(target.is_stopped, "it is stopped still")
    os.kill(process.pid, signal.SIGCONT)
    assert process.communicate("\n")[0] == "input\n"
