"""The control thread, attached or dormant, in a program that gives up privileges."""

import os
from pathlib import Path

import pytest
from attaching import START, attach, start
from harness import DEEPPROF, eventually
from old_glibc import old_glibc
from toolchains import on_x86

from deepprof.record.shared.layout import RUNTIME_PATH

pytestmark = on_x86
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="takes root")

SOURCE = rf"""{START}
#include <grp.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#define IS(word) !strcmp(how, word)
#define MUST(condition) if (!(condition)) _exit(__LINE__)
#define SECCOMP 317 // old headers lack it
const char *how;

NO_SLEDS void keep_only(unsigned permitted, unsigned effective = -1) {{
  unsigned header[2] = {{_LINUX_CAPABILITY_VERSION_3}};
  unsigned sets[6] = {{effective & permitted, permitted}};
  MUST(!syscall(SYS_capset, header, sets));
}}

NO_SLEDS void filter(unsigned call, unsigned action, unsigned flags) {{
  sock_filter rules[] = {{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 1),
      BPF_STMT(BPF_RET, action), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)}};
  sock_fprog all = {{4, rules}};
  MUST(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !syscall(SECCOMP, 1, flags, &all));
}}

NO_SLEDS void drop() {{
  gid_t groups[] = {{12, 345}};
  if (IS("keeps one") || IS("first thread ended")) {{
    MUST(!prctl(PR_SET_KEEPCAPS, 1) && !setuid(65534));
    keep_only(1 << CAP_SETGID);
    MUST(!setgroups(2, groups) && !setgid(65533));
  }}
  if (IS("keeps none")) {{
    keep_only(0);
    MUST(setgid(65534) && errno == EPERM);
  }}
  if (IS("bare call")) MUST(!syscall(SYS_setuid, 65534) && setuid(0) && errno == EPERM);
  if (IS("chroot")) MUST(!chroot(".") && !setgroups(0, 0) && !setgid(65534) && !setuid(65534));
  if (IS("for a while")) MUST(!seteuid(65534));
  if (IS("filter")) {{
    filter(SYS_setgid, SECCOMP_RET_ERRNO | EPERM, 0);
    MUST(setgid(getgid()) && errno == EPERM);
  }}
  if (IS("filter for all")) {{
    filter(SYS_setresuid, SECCOMP_RET_TRAP, 1);
    MUST(!setuid(65534));
  }}
  prctl(PR_SET_DUMPABLE, 1);
}}

NO_SLEDS void *live(void *) {{
  rendezvous("ready");
  drop();
  say("dropped");
  getchar();
  exit(prctl(PR_GET_DUMPABLE) != 1);
}}

int main(int count, char **words) {{
  how = words[1];
  if (count > 2) return drop(), 0;
  if (IS("on and off"))
    for (say("ready");; root()) {{
      keep_only(1 << CAP_SETGID, 0);
      MUST(setgroups(0, 0));
      keep_only(1 << CAP_SETGID);
      MUST(!setgroups(0, 0));
      for (int i = 0; i < 100000; i++) GO_ON; // where it can be borrowed
    }}
  pthread_t thread;
  if (IS("first thread ended")) pthread_create(&thread, 0, live, 0), pthread_exit(0);
  live(0);
}}
"""
WAYS = ("keeps one", "keeps none", "bare call", "chroot", "for a while", "first thread ended")
DORMANT = ("env", f"LD_PRELOAD={RUNTIME_PATH}")


@pytest.fixture(scope="module")
def program(shared_bench):
    return shared_bench.folder / shared_bench.build(SOURCE)


def statuses(pid):
    """Of each living thread."""
    found = {}
    for folder in Path(f"/proc/{pid}/task").iterdir():
        try:
            lines = (folder / "status").read_text().splitlines()
        except OSError:
            continue
        fields = {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
        if not fields["State"].startswith("Z"):
            found[int(folder.name)] = fields
    return found


def privileges(pid):
    keys = ("Uid", "Gid", "Groups", "CapPrm", "CapEff")
    return {tuple(fields[key] for key in keys) for fields in statuses(pid).values()}


def is_served(pid):
    return any(Path(f"/proc/{pid}/task/{tid}/fd/201").exists() for tid in statuses(pid))


def with_control_thread(bench, mode, *command):
    """Returns once that has answered a request."""
    process = start(bench, *DORMANT * (mode == "dormant"), *command)
    if mode == "dormant":
        attach(bench, process.pid, "--duration", "1ms")
    else:
        attached = bench.start(DEEPPROF, "attach", "-p", process.pid, "--root", "root")
        assert any("Ctrl-C" in line for line in attached.stderr)
    return process


def drop(process):
    process.stdin.write("\n")
    assert process.stdout.readline(), process.wait()


def end(process):
    process.stdin.write("\n")
    assert process.wait(60) == 0


@pytest.mark.parametrize("mode", ["attached", "dormant"])
@pytest.mark.parametrize("how", ["filter", *(pytest.param(way, marks=as_root) for way in WAYS)])
def test_it_gives_up_the_same_and_the_program_is_unharmed(bench, program, mode, how):
    process = with_control_thread(bench, mode, program, how)
    drop(process)
    eventually(lambda: len(privileges(process.pid)) == 1, "all threads are alike")
    assert is_served(process.pid)
    for descriptor in Path(f"/proc/{process.pid}/task").glob("*/fd/*"):
        assert not descriptor.is_dir() or how != "chroot"
    end(process)


@pytest.mark.parametrize("glibc", ["this", "2.17"])
@pytest.mark.parametrize("how", ["filter", pytest.param("keeps one", marks=as_root)])
def test_a_dormant_program_may_drop_them_at_once(bench, glibc, how):
    bench.toolchain = old_glibc() if glibc == "2.17" else None
    assert bench.run(*DORMANT, bench.build(SOURCE), how, "at once").returncode == 0


@as_root
def test_with_an_old_glibc_it_follows_too(bench):
    bench.toolchain = old_glibc()
    program = bench.build(SOURCE)
    process = with_control_thread(bench, "attached", program, "keeps one")
    drop(process)
    eventually(lambda: len(privileges(process.pid)) == 1, "all threads are alike")
    end(process)


@as_root
@pytest.mark.parametrize("mode", ["attached", "dormant"])
def test_under_a_new_filter_it_ends_instead(bench, program, mode):
    process = with_control_thread(bench, mode, program, "filter for all")
    drop(process)
    eventually(lambda: len(statuses(process.pid)) <= 1, "the runtime's threads have ended")
    end(process)


@as_root
def test_they_may_change_while_the_runtime_loads(bench, program):
    process = start(bench, program, "on and off")
    for _ in range(2):
        assert attach(bench, process.pid).paths["root"] == 50
    assert process.poll() is None


@as_root
def test_the_end_of_such_a_recording_is_not_taken_for_an_exec(bench, program):
    process = start(bench, program, "filter for all")
    attached = bench.start(DEEPPROF, "attach", "-p", process.pid, "--root", "root")
    assert any("Ctrl-C" in line for line in attached.stderr)
    drop(process)
    said = attached.stderr.read()
    assert "ended as it gave up privileges" in said and "executed" not in said
    end(process)


JAILED = f"""{START}
int main(int count, char **) {{
  if (chroot(".") || (count > 1 && fork() && wait(0)) || seteuid(65534)) return 1;
  printf("%d\\n", getpid()), fflush(stdout), getchar();
}}"""


@as_root
@pytest.mark.parametrize("forks", [False, True])
def test_a_chroot_at_once_leaves_no_thread_as_root(bench, forks):
    """A child that is forked inside has never seen /proc, so there the thread can only end."""
    program = bench.build(JAILED)
    for _ in range(5):
        process = bench.start(*DORMANT, program, *["fork"] * forks)
        pid = int(process.stdout.readline())
        eventually(lambda pid=pid: len(privileges(pid)) == 1, "all threads are alike")
        assert is_served(pid) != forks
        process.stdin.close()
