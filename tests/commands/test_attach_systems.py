"""Attaching on hardened kernels, in sandboxes, and to programs of unusual shapes."""

import os
import shutil
import signal
import sys
from contextlib import closing
from pathlib import Path

import pytest
from harness import DEEPPROF, eventually, installed
from toolchains import on_x86

from deepprof.record.process.mappings import parse_mappings
from deepprof.record.process.target import Target

pytestmark = on_x86

SOURCE = r"""
#include <link.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#define IS(word) !strcmp(words[1], word)
// Without sleds, it has no room for a pad near it, so its probe goes in under ptrace.
asm(R"(.text; .balign 64; .type before, @function; .type wide, @function; .type after, @function
  before: .rept 100; inc %eax; .endr; ret; .size before, . - before
  wide: push %rbx; push %rbp; pop %rbp; pop %rbx; nop; ret; .size wide, . - wide
  after: .rept 100; inc %eax; .endr; ret; .size after, . - after)");
extern "C" void wide();
LEAF(leaf)
FN void root() { leaf(); leaf(); wide(); GO_ON; }
NO_SLEDS void *serve(void *) { for (;;) root(), usleep(200); }

NO_SLEDS int move_code(dl_phdr_info *module, size_t, void *) {
  for (auto *part = module->dlpi_phdr; part < module->dlpi_phdr + module->dlpi_phnum; part++)
    if (part->p_type == PT_LOAD && part->p_flags & PF_X) {
      size_t at = module->dlpi_addr + part->p_vaddr, size = at % 4096 + part->p_memsz;
      void *old = (void *)(at - at % 4096);
      void *copy = mmap(0, size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      mprotect(memcpy(copy, old, size), size, PROT_READ | PROT_EXEC);
      if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, old) != old) abort();
    }
  return 1;
}

NO_SLEDS void forbid(unsigned call, unsigned how = SECCOMP_RET_KILL_PROCESS) {
  sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
                         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
                         BPF_STMT(BPF_RET | BPF_K, how),
                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  sock_fprog filter = {4, rules};
  rlimit no_core = {};
  setrlimit(RLIMIT_CORE, &no_core), prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) abort();
}

int main(int count, char **words) {
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  if (IS("moved")) dl_iterate_phdr(move_code, 0);
  if (IS("filtered")) forbid(SYS_memfd_create);
  if (IS("filtered_later")) forbid(SYS_times);
  if (IS("refusing")) forbid(SYS_rt_sigprocmask, SECCOMP_RET_ERRNO | EPERM);
  if (IS("loading"))
    for (int i = 2; i < count; i++) dlopen(words[i], RTLD_NOW);
  pthread_t thread;
  if (IS("headless") || IS("filtered_later")) pthread_create(&thread, 0, serve, 0);
  if (IS("filtered_later")) rendezvous("ready"), syscall(SYS_times, 0);
  printf("ready\n"), fflush(stdout);
  if (IS("headless")) pthread_exit(0);
  serve(0);
}
"""
TREE = {"root": 5, "root;leaf": 10}


@pytest.fixture(scope="module")
def program(shared_bench):
    return shared_bench.folder / shared_bench.build(SOURCE)


@pytest.fixture(scope="module")
def stock_program(shared_bench):
    return shared_bench.folder / shared_bench.build(SOURCE, name="stock", sleds=[])


def start(bench, *command):
    process = bench.start(*command)
    assert process.stdout.readline().startswith("ready"), process.stderr.read()
    return process


def attach(bench, who, deepprof=(DEEPPROF,)):
    done = bench.run(*deepprof, "attach", "-p", who, "--root", "root", "--count", 5)
    assert done.returncode == 0, done.stderr
    return bench.report().paths


def recording(bench, process):
    attached = bench.start(DEEPPROF, "attach", "-p", process.pid, "--root", "root")
    said = ""
    while "Ctrl-C" not in said:
        said += (line := attached.stderr.readline())
        assert line, said
    return attached, said


# deepprof, with the rule of a kernel that has CONFIG_PROC_MEM_FORCE_PTRACE or _NO_FORCE.
HARDENED = r"""
import errno, os, re, runpy, sys, threading
rule, pwrite = sys.argv.pop(1), os.pwrite
def checked(descriptor, data, at):
    if found := re.fullmatch(r"(/proc/.*)/mem", os.readlink(f"/proc/self/fd/{descriptor}")):
        assert f"TracerPid:\t{threading.get_native_id()}\n" in open(f"{found[1]}/status").read()
        if rule == "never":
            raise OSError(errno.EIO, "refused")
    return pwrite(descriptor, data, at)
os.pwrite = checked
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


@pytest.mark.parametrize("rule", ["tracer", "never"])
def test_a_kernel_that_restricts_writes_to_memory(bench, stock_program, rule):
    process = start(bench, stock_program, "plain")
    deepprof = (sys.executable, "-c", HARDENED, rule, DEEPPROF)
    assert attach(bench, process.pid, deepprof) == TREE | {"root;wide": 5}


@pytest.mark.skipif(
    os.geteuid() or not Path("/proc/sys/vm/memfd_noexec").exists(),
    reason="takes root, Linux 6.3",
)
def test_memfds_that_may_not_be_executed(bench, program):
    """The setting is a pid namespace's own."""
    script = f"echo 2 > /proc/sys/vm/memfd_noexec; exec {program} plain"
    unshare = (installed("unshare"), "--mount-proc", "--pid", "--fork")
    outer = start(bench, *unshare, "sh", "-ec", script)
    inner = Path(f"/proc/{outer.pid}/task/{outer.pid}/children").read_text().strip()
    assert attach(bench, inner) == TREE


def test_a_program_whose_first_thread_has_ended(bench, program, stock_program):
    for path, more in ((program, {}), (stock_program, {"root;wide": 5})):
        name = f"headless{len(more)}{os.getpid() % 10**6}"
        process = start(bench, shutil.copy(path, bench.folder / name), "headless")
        state = Path(f"/proc/{process.pid}/stat")
        eventually(lambda state=state: ") Z " in state.read_text(), "its first thread has ended")
        assert attach(bench, name) == TREE | more


@pytest.mark.parametrize("layout", ["separate-code", "noseparate-code"])
def test_code_that_was_moved_to_anonymous_memory(bench, layout):
    process = start(bench, bench.build(SOURCE, f"-Wl,-z,{layout}"), "moved")
    assert attach(bench, process.pid) == TREE


@pytest.mark.parametrize("copy", ["rwxp 0 00:00 0 ", "r-xp 0 00:01 9 /memfd:huge (deleted)"])
def test_other_copies_of_code_are_their_files_too(copy):
    moved, _ = parse_mappings(f"1000-2000 {copy}\n2000-3000 r--p 2000 08:01 7 /bin/app\n")
    assert (moved.path, moved.offset) == ("/bin/app", 0x1000)


def test_generated_code_is_no_files():
    jit, *_ = parse_mappings(
        "1000-2000 r-xp 00000000 00:00 0 \n"
        "2000-3000 r--p 00000000 08:01 7 /lib/a.so\n"
        "3000-4000 r-xp 00001000 08:01 7 /lib/a.so\n"
    )
    assert not jit.is_code_of_a_file


def test_no_room_for_static_tls_is_named(bench, program):
    source = '__thread char block[64] __attribute__((tls_model("initial-exec")));\n'
    plugin = bench.build(f"{source}char *use() {{ return block; }}", "-shared", "-fPIC", sleds=[])
    copies = [shutil.copy(bench.folder / plugin, bench.folder / f"{n}.so") for n in range(80)]
    process = start(bench, program, "loading", *copies)
    said = bench.refusal("attach", "-p", process.pid, "--root", "root", status=2)
    assert "static TLS block" in said
    assert "memfd" not in said and "/proc/" not in said
    tunable = next(word for word in said.split() if word.startswith("GLIBC_TUNABLES=")).strip(",")
    assert process.poll() is None
    assert attach(bench, start(bench, "env", tunable, program, "loading", *copies).pid) == TREE


@pytest.mark.parametrize("privileged", [True, False])
def test_a_file_outside_the_container_with_the_same_path_and_inode(bench, program, privileged):
    """Each new tmpfs numbers its inodes alike."""
    bench.build("LEAF(unrelated)\nint main() {}", name="other")
    (bench.folder / "private").mkdir()
    fill = "mount -t tmpfs none private; cp {} private/program"
    powerless = "" if privileged else f"{installed('setpriv')} --bounding-set=-all"
    (bench.folder / "script").write_text(f"""
        {fill.format("other")}; mkfifo ready
        unshare -m sh -ec '{fill.format(program)}; exec {powerless} private/program plain' > ready &
        read line < ready
        {powerless} {DEEPPROF} attach -p $! --root root --count 5""")
    as_root = ["--map-root-user"] * (os.geteuid() != 0)
    outer = bench.start(installed("unshare"), *as_root, "--mount", "sh", "-e", "script")
    assert outer.wait(120) == 0
    assert bench.report().paths == TREE


def test_a_process_that_is_stopped_meanwhile_does_not_hold_deepprof(bench, program):
    process = start(bench, program, "plain")
    attached, _ = recording(bench, process)
    process.send_signal(signal.SIGSTOP)
    with closing(Target(process.pid)) as target:
        eventually(lambda: all(map(target.is_stopped, target.threads())), "it has stopped")
        attached.terminate()
        assert attached.wait(25) == 0
        assert "once it goes on" in attached.stderr.read()
        assert bench.report()["run"]["ending"] == "was left running"
        process.send_signal(signal.SIGCONT)
        eventually(lambda: target.threads() == [process.pid], "the runtime's threads have ended")


def test_a_filter_that_kills_at_once_is_named(bench, program):
    process = start(bench, program, "filtered")
    said = bench.refusal("attach", "-p", process.pid, "--root", "root", status=2)
    assert said.index("has a seccomp filter") < said.index("was killed by SIGSYS")


def test_a_filter_that_refuses_signal_masks_does_no_harm(bench, program):
    process = start(bench, program, "refusing")
    assert [attach(bench, process.pid) for _ in range(3)] == [TREE] * 3
    assert process.poll() is None


def test_a_filter_that_kills_later_is_named(bench, program):
    process = start(bench, program, "filtered_later")
    attached, said = recording(bench, process)
    assert "has a seccomp filter" in said
    process.stdin.write("\n")
    assert attached.wait(60) == 0
    assert "was killed by SIGSYS" in attached.stderr.read()
    assert bench.report()["run"]["ending"] == "ended by SIGSYS"
