"""The runtime's threads keep no program alive that ends its own by bare system calls."""

import pytest
from attaching import START, start
from harness import DEEPPROF, eventually
from old_glibc import old_glibc
from toolchains import on_x86

from deepprof.record.process.liveness import is_alive
from deepprof.record.shared.layout import RUNTIME_PATH

pytestmark = on_x86

SOURCE = f"""{START}
NO_SLEDS void *outlive(void *) {{ getchar(), say("last"), exit(9); }}
int main(int count, char **words) {{
  char how = words[1][0];
  rendezvous("ready");
  int status;
  if (how == 'f' && fork()) return wait(&status), WEXITSTATUS(status);
  pthread_t thread;
  if (how == 'o') pthread_create(&thread, 0, outlive, 0);
  if (how != 'i') root();
  syscall(SYS_exit, 7);
}}
"""
DORMANT = ("env", f"LD_PRELOAD={RUNTIME_PATH}")


def record(bench, process, *options):
    words = ("attach", "-p", process.pid, "--root", "root", "--linger", "1h", *options)
    attached = bench.start(DEEPPROF, *words)
    assert any("Ctrl-C" in line for line in attached.stderr)
    return attached


@pytest.mark.parametrize("how", ["idle", "busy", "forked"])
def test_an_attached_program_ends_with_its_status(bench, how):
    process = start(bench, bench.build(SOURCE), how)
    attached = record(bench, process, *["--children"] * (how == "forked"))
    process.stdin.write("\n")
    assert (process.wait(60), attached.wait(60)) == (7, 0)


@pytest.mark.parametrize("glibc", ["this", "2.17"])
@pytest.mark.parametrize("how", ["idle", "forked"])
def test_a_dormant_program_ends_with_its_status(bench, glibc, how):
    bench.toolchain = old_glibc() if glibc == "2.17" else None
    assert bench.run(*DORMANT, bench.build(SOURCE), how).returncode == 7


def test_a_thread_that_outlives_the_first_goes_on(bench):
    process = start(bench, *DORMANT, bench.build(SOURCE), "outlived")
    attached = record(bench, process)
    process.stdin.write("\n")
    eventually(lambda: not is_alive(process.pid), "the first thread has ended")
    attached.terminate()
    assert attached.wait(60) == 0
    assert process.communicate("\n")[0] == "last\n"
    assert process.returncode == 9
