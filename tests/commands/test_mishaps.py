"""What goes wrong around a recording is survived, or named."""

import os
import re
import shutil
import signal
import struct
import sys

import pytest
from harness import DEEPPROF, PROFILE, eventually

import deepprof
from deepprof.binary.diagnosis import obstacle
from deepprof.binary.program import Program
from deepprof.record.doctor import check_program

PROGRAM = """
KEEP void leaf() { asm volatile(""); }
KEEP void root() { leaf(); leaf(); asm volatile(""); }
int main(int count, char **) {
  for (int i = 0; i < 5 || count > 1; i++) root();
}
"""
FILTERED = """
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <unistd.h>
int main(int, char **words) {
  sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
  sock_fprog filter = {1, &allow};
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) return 3;
  execv(words[1], words + 1);
}
"""


@pytest.fixture(scope="module")
def program(shared_bench):
    return shared_bench.folder / shared_bench.build(PROGRAM)


@pytest.mark.parametrize("words", [("run", "--root", "root"), ("coverage",)])
def test_a_profile_that_cannot_be_saved_is_saved_elsewhere(bench, program, words):
    for name in ("out", "spare"):
        (bench.folder / name).mkdir()
    command = ("sh", "-c", f"{program}; rm -r out")
    spare = {"TMPDIR": str(bench.folder / "spare")}
    done = bench.deepprof(*words, "-o", "out/p", "--", *command, env=spare)
    [path] = re.findall(r"saved as (\S+) instead", done.stderr)
    assert (done.returncode, path.startswith(spare["TMPDIR"])) == (125, True)
    assert "leaf" in {function.name for function in deepprof.load(path).data.functions}


def test_a_periodic_save_loses_track_of_nothing(bench, program):
    bench.start(DEEPPROF, "run", "--root", "root", "--", program, "for ever")
    eventually((bench.folder / PROFILE).exists, "it has saved")
    report = bench.report()
    assert (report.warns("was running"), report.warns("never seen to finish")) == (True, False)


def test_sigsys_is_named(bench, program):
    done = bench.deepprof("run", "--root", "root", "--", "sh", "-c", f"{program}; kill -SYS $$")
    assert (done.returncode, bench.report().warns("seccomp")) == (-signal.SIGSYS, True)


def test_doctor_notices_a_filter_and_makes_a_real_recording(bench):
    filtered = bench.build(FILTERED, sleds=())
    done = bench.run(filtered, DEEPPROF, "doctor")
    assert "inherit a seccomp filter" in done.stdout
    assert (done.returncode, "a trial recording worked" in done.stdout) == (0, True)
    done = bench.run("sh", "-c", f"ulimit -f 1; exec {DEEPPROF} doctor")
    assert (done.returncode, "a trial recording failed" in done.stdout) == (1, True)


def test_a_child_with_a_new_environment_is_named(bench, program):
    report = bench.profile("sh", "-c", f"{program}; env -i {program}")
    assert (report.calls["root"], report.warns("ran without the runtime")) == (5, True)


@pytest.mark.parametrize("choice", [("--module", "late.so"), ("--only", "plug")])
def test_coverage_waits_for_a_library_that_an_interpreter_loads(bench, choice):
    source = 'extern "C" KEEP int plug(int x) { return x * 3; }\n'
    bench.build(source, "-shared", "-fPIC", name="late.so")
    script = "import ctypes; ctypes.CDLL('./late.so').plug(1)"
    assert bench.coverage(sys.executable, "-Sc", script, options=choice)["plug"].hit


def test_trace_log_has_clickhouses_columns_of_time_and_host(bench, program):
    bench.deepprof("run", "--instrument", "ADD 'root' PROFILE", "--", program)
    [row] = deepprof.sql(
        "select bool_and(hostname = host and event_date = event_time::date and "
        "event_time_microseconds - event_time < interval 1 second) as fits from system.trace_log",
        bench.folder / PROFILE,
    )
    assert row == {"fits": True}


def test_a_python_that_was_built_for_an_old_glibc_will_do(bench, program):
    (bench.folder / "sitecustomize.py").write_text(
        "import fcntl, os, re\n"
        "for module in fcntl, os:\n"
        "    for name in filter(re.compile('memfd|pidfd|MFD_|SEAL').search, dir(module)):\n"
        "        delattr(module, name)\n"
    )
    older = {"PYTHONPATH": str(bench.folder)}
    assert bench.profile(program, env=older).paths == {"root": 5, "root;leaf": 10}
    running = bench.start(program, "for ever")
    attach = ("attach", "-p", str(running.pid), "--root", "root", "--count", "5", "-o", PROFILE)
    assert bench.deepprof(*attach, env=older).returncode == 0
    assert bench.report().paths == {"root": 5, "root;leaf": 10}


def test_musl_is_named(bench):
    program = bench.build(PROGRAM, "-Wl,--dynamic-linker=/lib/ld-musl.so.1")
    assert "uses musl" in bench.refusal("run", "--root", "root", "--", program)


def test_file_capabilities_are_named(bench, program, monkeypatch):
    copy = shutil.copy(program, bench.folder)
    bind_service = struct.pack("<5I", 0x0200_0001, 1 << 10, 0, 0, 0)
    grant = f"import os; os.setxattr({copy!r}, 'security.capability', {bind_service!r})"
    assert bench.run("unshare", "-r", sys.executable, "-c", grant).returncode == 0
    monkeypatch.setattr(os, "getuid", lambda: 0)
    assert obstacle(Program.load(copy)) is None
    monkeypatch.setattr(os, "getuid", lambda: 1000)
    assert "has file capabilities" in str(obstacle(Program.load(copy)))


def test_doctor_finds_a_program_that_cannot_be_started(bench, program):
    shutil.copyfile(program, bench.folder / "plain")
    lost = bench.build(PROGRAM, "-Wl,--dynamic-linker=/no/ld.so")
    for path, words in (("./plain", "may not be executed"), (lost, "needs the loader /no/ld.so")):
        found = [
            one for one in check_program(str(bench.folder / path), ["root"]) if words in one.text
        ]
        assert [one[0] for one in found] == ["problem"]
