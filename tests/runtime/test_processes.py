"""Wrappers, children and daemons."""

import signal
import sys

import pytest
from harness import DEEPPROF

SIMPLE = """
LEAF(leaf)
FN void root() { leaf(); GO_ON; }
int main() { root(); puts("done"); return 3; }
"""

FAMILY = """
LEAF(in_parent) LEAF(in_child) LEAF(in_new_program)
FN void root(void (*step)()) { step(); GO_ON; }
int main(int count, char **words) {
  if (count > 1) return root(in_new_program), 0;
  root(in_parent);
  for (int i = 0; i < 3; i++)
    if (pid_t child = FORK) waitpid(child, 0, 0);
    else {
      root(in_child);
      if (i) _exit(0);
      execl(words[0], words[0], "again", nullptr);
    }
  root(in_parent);
}
"""


@pytest.mark.parametrize(
    "wrapper",
    [
        ["env", "A=1", "./program"],
        ["sh", "-c", "true; ./program; exit $?"],
        ["./script"],
        [sys.executable, "-c", "import subprocess; exit(subprocess.call('./program'))"],
        ["timeout", "100", "nice", "./program"],
    ],
    ids=lambda words: words[0].rpartition("/")[2],
)
def test_wrappers_are_followed(bench, wrapper):
    bench.build(SIMPLE)
    (bench.folder / "script").write_text("#!/bin/sh\ncd /\nexec $OLDPWD/program\n")
    (bench.folder / "script").chmod(0o755)
    report = bench.profile(*wrapper)
    assert report.paths == {"root": 1, "root;leaf": 1}
    assert "root root in program" in report.process.stderr


def test_an_extension_that_python_loads(bench):
    bench.build(SIMPLE, "-shared", "-fPIC", name="extension.so")
    script = "import ctypes; lib = ctypes.CDLL('./extension.so'); lib.root(); lib.root()"
    assert bench.profile(sys.executable, "-c", script).paths == {"root": 2, "root;leaf": 2}


@pytest.mark.parametrize("fork", ["fork()", "syscall(SYS_fork)"])
def test_children_are_followed_under_their_own_pids(bench, fork):
    program = bench.build(FAMILY, f"-DFORK={fork}")
    report = bench.profile(program)
    steps = {"root;in_parent": 2, "root;in_child": 3, "root;in_new_program": 1}
    assert report.paths == {"root": 6} | steps
    assert sorted(process["invocations"] for process in report["processes"]) == [1, 1, 1, 1, 2]
    assert len({timeline["pid"] for timeline in report["timelines"]}) == 4

    alone = bench.profile(program, options=["--no-children"])
    assert alone.paths == {"root": 2, "root;in_parent": 2}


def test_forking_while_another_thread_patches(bench):
    program = bench.build("""
        static volatile bool done;
        LEAF(in_child) LEAF(other)
        FN void root(void (*step)()) { step(); GO_ON; }
        void *toggle(void *) { while (!done) root(other); return 0; }
        int main() {
          pthread_t thread;
          pthread_create(&thread, 0, toggle, 0);
          int failures = 0;
          for (int i = 0, status; i < 300; i++) {
            if (!fork()) root(in_child), _exit(0);
            failures += wait(&status) < 0 || status;
          }
          done = true;
          pthread_join(thread, 0);
          return failures;
        }""")
    assert bench.profile(program, options=["--linger", "0"]).paths["root;in_child"] == 300


def test_spawning_from_inside_a_root(bench):
    program = bench.build("""
        LEAF(after)
        FN void replace() { execl("/bin/echo", "echo", "spawned", nullptr); _exit(1); }
        FN void root() {
          if (!vfork()) replace();
          wait(0);
          after();
          printf("%d\\n", system("exit 4"));
          after();
          GO_ON;
        }
        int main() { root(); }""")
    assert bench.profile(program).paths == {"root": 1, "root;replace": 1, "root;after": 2}


DAEMON = """
LEAF(leaf)
FN void root() { leaf(); GO_ON; }
int main() {
  if (fork()) return 0;
  setsid();
  if (fork()) _exit(0);
  rendezvous("daemon");
  for (int descriptor = 0; descriptor < 1024; descriptor++) close(descriptor);
  chdir("/");
  root();
}
"""


def test_a_daemon_is_waited_for(bench):
    deepprof = bench.start(DEEPPROF, "run", "--root", "root", "--", bench.build(DAEMON))
    assert any("is still being recorded" in line for line in deepprof.stderr)
    deepprof.communicate("\n")
    assert deepprof.returncode == 0
    assert bench.report().paths == {"root": 1, "root;leaf": 1}


def test_waiting_for_a_daemon_can_be_interrupted(bench):
    deepprof = bench.start(DEEPPROF, "run", "--root", "root", "--", bench.build(DAEMON))
    assert any("is still being recorded" in line for line in deepprof.stderr)
    deepprof.send_signal(signal.SIGINT)
    assert deepprof.wait() == 0
    assert bench.report().warns("never called")


def test_a_background_job_without_a_root_is_not_waited_for(bench):
    bench.build(SIMPLE)
    script = "exec 3<&0; cat <&3 >/dev/null 2>&1 & ./program"
    assert bench.start(DEEPPROF, "run", "--root", "root", "--", "sh", "-c", script).wait(60) == 3
