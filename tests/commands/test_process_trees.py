"""Recording several processes into one profile, and leaving each as it was."""

import os
import shutil
import signal
import tempfile
from pathlib import Path

import psutil
import pytest
from harness import DEEPPROF, eventually, installed
from toolchains import on_x86, stock

pytestmark = on_x86
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its user")

# Each process does what a signal tells it to, and answers with a line. Without sleds, the probe of
# `wide` replaces several instructions, and so is put in by stopping each process.
SERVER = r"""
#include <sys/prctl.h>
asm(R"(
  .macro fn name; .globl \name; .type \name, @function; \name:; .endm
  .macro fill; .rept 100; inc %eax; .endr; .endm
  .text; .balign 64
  fn before; fill; ret; .size before, . - before
  fn wide; push %rbx; push %rbp; pop %rbp; pop %rbx; nop; fill; ret; .size wide, . - wide)");
extern "C" void wide();
LEAF(leaf)
FN void root() { leaf(); wide(); GO_ON; }
INLINE long code() { return *(volatile short *)root * 65537L + *(volatile short *)wide; }
INLINE void answer(long number) {
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  dprintf(1, "%ld\n", number);
}
int main(int, char **words) {
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, 0);
  signal(SIGCHLD, SIG_IGN);
  long untouched = code();
  answer(getpid());
  for (;;) switch (sigwaitinfo(&all, 0) - SIGRTMIN) {
    case 0: root(), answer(0); break;
    case 1: answer(code() != untouched); break;
    case 2: if (!fork()) answer(getpid()); break;
    case 3: execv(words[0], words); abort();
    case 4: execlp("sh", "sh", "-c", "echo 0; read line", nullptr); abort();
    case 5: answer(setuid(65534)); break;
  }
}
"""
CALL, IS_PATCHED, FORK, EXEC_SELF, EXEC_SHELL, CHANGE_USER = range(6)
NAME = f"tree-{os.getpid()}"


class Server:
    def __init__(self, bench, *prefix, name=NAME):
        if not (bench.folder / name).exists():
            bench.build(SERVER, name=name)
        self.process = bench.start(*prefix, f"./{name}")
        self.pid = int(self.process.stdout.readline())

    def ask(self, pid, request):
        os.kill(pid, signal.SIGRTMIN + request)
        return int(self.process.stdout.readline())


def attach(bench, *words, prefix=()):
    """Returns once it is recording."""
    attached = bench.start(*prefix, DEEPPROF, "attach", "--root", "root", *words)
    said = ""
    while "recording process" not in said:
        line = attached.stderr.readline()
        said += line
        assert line, said
    return attached


def finish(bench, attached, interrupt=True):
    if interrupt:
        attached.send_signal(signal.SIGINT)
    said = attached.communicate(timeout=60)[1]
    assert attached.returncode == 0, said
    return bench.report()


def invocations(report):
    return {process["pid"]: process["invocations"] for process in report["processes"]}


def mappings(pid):
    return Path(f"/proc/{pid}/maps").read_text()


def await_left_alone(pids):
    def is_left_alone(pid):
        return psutil.Process(pid).num_threads() == 1 and "rw-s" not in mappings(pid)

    eventually(lambda: all(map(is_left_alone, pids)), "the runtime's threads have ended")


@pytest.mark.parametrize("sleds", [True, False], ids=["sleds", "stock"])
def test_descendants_now_and_later_are_counted_and_left_as_they_were(bench, sleds):
    bench.toolchain = None if sleds else stock("g++")
    server = Server(bench)
    pids = [server.pid, child := server.ask(server.pid, FORK), server.ask(child, FORK)]
    sizes = []
    for _ in range(3):
        attached = attach(bench, "-p", NAME, "--children")
        pids += [later := server.ask(child, FORK), server.ask(later, FORK)]
        expected = {pid: number for number, pid in enumerate(pids) if number}
        for pid, number in expected.items():
            for _ in range(number):
                server.ask(pid, CALL)
        pids.append(idle := server.ask(server.pid, FORK))
        assert server.ask(idle, IS_PATCHED)
        report, total = finish(bench, attached), sum(expected.values())
        assert invocations(report) == expected
        paths = ["root", "root;leaf"] + ["root;wide"] * (not sleds)
        assert report.paths == dict.fromkeys(paths, total)
        assert not report.warns("not here")
        assert not report.warns("still running")
        assert not any(server.ask(pid, IS_PATCHED) for pid in pids)
        await_left_alone(pids)
        sizes.append([psutil.Process(pid).memory_info().vms for pid in pids[:6]])
    assert sizes[1] == sizes[2]


def test_all_ends_with_a_deepprof_that_is_killed(bench):
    server = Server(bench)
    child = server.ask(server.pid, FORK)
    attached = attach(bench, "-p", server.pid, "--children")
    pids = [server.pid, child, busy := server.ask(child, FORK), server.ask(child, FORK)]
    server.ask(busy, CALL)
    assert all(server.ask(pid, IS_PATCHED) for pid in pids)
    assert "follows its parent" in bench.refusal("attach", "-p", busy, "--root", "leaf", status=2)
    attached.kill()
    await_left_alone(pids)
    assert not any(server.ask(pid, IS_PATCHED) for pid in pids)


def test_each_p_adds_a_process_with_sleds_or_without(bench):
    servers = [Server(bench)]
    bench.toolchain = stock("g++")
    servers += [Server(bench, name="stock"), Server(bench, name="stock")]
    words = [word for server in servers * 2 for word in ("-p", server.pid)]
    attached = attach(bench, *words)
    servers[0].ask(servers[0].ask(servers[0].pid, FORK), CALL)
    for server in servers:
        server.ask(server.pid, CALL)
    report = finish(bench, attached)
    assert invocations(report) == {server.pid: 1 for server in servers}
    assert report.calls == {"root": 3, "leaf": 3, "wide": 3}
    for command in ("coverage", "instrument"):
        done = bench.deepprof(command, *words)
        assert done.returncode
        assert "takes one process" in done.stderr


def test_children_are_suggested_and_an_exec_is_named(bench):
    server = Server(bench)
    child = server.ask(server.pid, FORK)
    attached = attach(bench, "-p", server.pid, "--no-children")
    server.ask(child, CALL)
    assert finish(bench, attached).warns("add --children")

    attached = attach(bench, "-p", child)
    server.ask(child, EXEC_SHELL)
    report = finish(bench, attached, interrupt=False)
    assert report["run"]["ending"] == "executed another program"
    assert report.warns(f"process {child} ended as it executed {psutil.Process(child).exe()}")
    assert not report.warns("add --children")


def test_an_exec_is_followed_under_a_wrapper_and_others_are_passed_over(bench):
    server = Server(bench, "sh", "-c", '"$0"; exit')
    stopped, shell = (server.ask(server.pid, FORK) for _ in range(2))
    server.ask(shell, EXEC_SHELL)
    os.kill(stopped, signal.SIGSTOP)
    eventually(lambda: psutil.Process(stopped).status() == "stopped", "it has stopped")
    said = bench.refusal("attach", "-p", server.process.pid, "--root", "root", status=2)
    assert "add --children" in said

    attached = attach(bench, "-p", server.process.pid, "--children")
    server.ask(server.pid, CALL)
    server.ask(server.pid, EXEC_SELF)
    eventually(lambda: server.ask(server.pid, IS_PATCHED), "it is recorded again")
    server.ask(server.pid, CALL)
    report = finish(bench, attached)
    assert report.paths == {"root": 2, "root;leaf": 2}
    assert report.warns(f"1 process are not here ({stopped}): process {stopped} is stopped")
    assert report.warns(f"attach to them are not here\n  {NAME}")
    assert "deepprof" not in mappings(shell) + mappings(server.process.pid)


@as_root
def test_workers_of_another_user(bench):
    server = Server(bench)
    worker = server.ask(server.pid, FORK)
    assert server.ask(worker, CHANGE_USER) == 0
    attached = attach(bench, "-p", server.pid, "--children")
    later, idle = (server.ask(server.pid, FORK) for _ in range(2))
    for pid in (later, idle):
        assert server.ask(pid, CHANGE_USER) == 0
        eventually(lambda pid=pid: psutil.Process(pid).num_threads() == 1, "no thread is root's")
    for pid in (worker, later):
        server.ask(pid, CALL)
    assert invocations(finish(bench, attached)) == {worker: 1, later: 1}
    assert not any(server.ask(pid, IS_PATCHED) for pid in (worker, later, idle))


@as_root
def test_a_tree_in_a_container(bench):
    server = Server(bench, installed("unshare"), "--mount-proc", "--pid", "--net", "--fork")
    [top] = psutil.Process(server.process.pid).children()
    server.ask(top.pid, FORK)
    attached = attach(bench, "-p", server.process.pid, "--children")
    server.ask(top.pid, FORK)
    for child in top.children():
        server.ask(child.pid, CALL)
    report = finish(bench, attached)
    assert invocations(report) == {child.pid: 1 for child in top.children()}
    assert [process["parent_pid"] for process in report["processes"]] == [top.pid] * 2


def test_a_process_takes_one_descriptor_and_the_limit_is_named(bench):
    server = Server(bench)
    pids = [server.ask(server.pid, FORK) for _ in range(40)]
    words = ("-p", server.pid, "--children")
    done = bench.run(
        installed("prlimit"), "--nofile=64", DEEPPROF, "attach", "--root", "root", *words
    )
    assert done.returncode == 2
    assert "limit of 64 open files is too low to attach to 41 processes" in done.stderr

    attached = attach(bench, *words, prefix=("prlimit", "--nofile=110"))
    for pid in pids:
        server.ask(pid, CALL)
    report = finish(bench, attached)
    assert invocations(report) == dict.fromkeys(pids, 1)
    assert report.warns("raise it with ulimit -n")


@as_root
def test_run_names_a_change_of_user(bench):
    program = bench.build("LEAF(root)\nint main() { root(); }")
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        command = (
            installed("setpriv"),
            "--reuid=65534",
            shutil.copy(bench.folder / program, folder),
        )
        done = bench.deepprof("run", "--root", "root", "--", *command)
    assert "changed to user nobody" in done.stderr
