"""Where `attach` cannot record, it says why and what to do."""

import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from attaching import SERVER, answer, attach, start, state
from harness import DEEPPROF, eventually, installed

from deepprof.record.process import denials
from deepprof.record.process.target import Target
from deepprof.record.shared.layout import RUNTIME_PATH


@pytest.fixture
def server(bench):
    return start(bench, bench.build(SERVER))


def test_of_two_at_once_one_is_told_of_the_other(bench, server):
    both = [bench.start(DEEPPROF, "attach", "-p", server.pid, "--root", "root") for _ in range(2)]
    [loser] = eventually(lambda: [p for p in both if p.poll() is not None], "one has given up")
    [winner] = set(both) - {loser}
    assert f"deepprof attach (pid {winner.pid})" in loser.stderr.read()


TRACER = """
#include <sys/ptrace.h>
int main(int, char **argv) {
  for (int i = 1; argv[i]; i++) ptrace(PTRACE_SEIZE, atoi(argv[i]), 0, 0);
  rendezvous("tracing");
}
"""


def trace(bench, process):
    tids = [thread.id for thread in psutil.Process(process.pid).threads()]
    return start(bench, bench.build(TRACER, name="debugger", sleds=[]), *tids)


def test_a_debugger_is_named_and_a_dormant_runtime_gets_round_it(bench, server):
    debugger = trace(bench, server)
    said = bench.refusal("attach", "-p", server.pid, "--root", "root", status=2)
    assert f"debugger (pid {debugger.pid})" in said
    assert "deepprof flags --preload" in said

    preload = bench.deepprof("flags", "--preload").stdout.strip()
    dormant = start(bench, "./program", env=os.environ | {"LD_PRELOAD": preload})
    eventually(lambda: "deepprof-control" in Path(f"/proc/{dormant.pid}/maps").read_text(), "ready")
    trace(bench, dormant)
    for root in ("root", "other"):
        assert attach(bench, dormant.pid, root=root).paths[root] == 50
        assert answer(dormant) == "off"
    assert state(dormant.pid)["descriptors"].keys() == {"0", "1", "2"}


def test_a_program_that_run_records_is_refused_until_that_ends(bench):
    running = bench.start(DEEPPROF, "run", "--root", "root", "-o", "run", "--", bench.build(SERVER))
    pid = running.stdout.readline().split()[1]
    said = bench.refusal("attach", "-p", pid, "--root", "other", status=2)
    assert f"deepprof run (pid {running.pid})" in said
    running.kill()
    running.wait()
    assert attach(bench, pid, root="other").paths == {"other": 50, "other;leaf": 50}


def test_refusals_come_before_the_process_is_touched(bench, server):
    plain = start(bench, bench.build(SERVER, name="plain", sleds=[]))
    ended = subprocess.Popen(["true"])
    ended.wait()
    for who, options, words in [
        (server.pid, ("--root", "rooot"), "did you mean"),
        (server.pid, ("--root", "root", "-o", "/nowhere/file"), "cannot write"),
        (server.pid, ("--root", "root", "--count", "0"), "more than 0"),
        (plain.pid, ("--root", "rooot"), "did you mean"),
        (ended.pid, ("--root", "root"), "there is no process"),
        ("no such program", ("--root", "root"), "no process is called"),
    ]:
        assert words in bench.refusal("attach", "-p", who, *options, status=2)
    server.send_signal(signal.SIGSTOP)
    eventually(lambda: psutil.Process(server.pid).status() == "stopped", "it has stopped")
    assert "kill -CONT" in bench.refusal("attach", "-p", server.pid, "--root", "root", status=2)
    assert "deepprof" not in Path(f"/proc/{server.pid}/maps").read_text()


def test_a_process_that_is_not_ours_to_inspect(bench):
    program = bench.build(SERVER.replace("int main() {", "int main() { prctl(PR_SET_DUMPABLE, 0);"))
    process = start(bench, program, env=os.environ | {"LD_PRELOAD": RUNTIME_PATH})
    powerless = (installed("setpriv"), "--bounding-set=-all") if os.geteuid() == 0 else ()
    done = bench.run(*powerless, DEEPPROF, "attach", "-p", process.pid, "--root", "root")
    assert done.returncode == 2
    assert "as that user, or as root" in done.stderr


@pytest.mark.parametrize(("scope", "words"), [("1", "own children"), ("3", "next boot")])
def test_yama_is_named(tmp_path, monkeypatch, scope, words):
    (tmp_path / "scope").write_text(f"{scope}\n")
    monkeypatch.setattr(denials, "YAMA", tmp_path / "scope")
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    target = Target(os.getpid())
    said = str(denials.ptrace_denied(target, PermissionError(1, "Operation not permitted")))
    target.close()
    assert words in said
    assert "LD_PRELOAD" in said
