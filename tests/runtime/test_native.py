"""The runtime by itself."""

import platform
import re

from harness import TESTS, TOP, clang

from deepprof.record.shared.layout import RUNTIME_PATH

NATIVE = TOP / "native"


def test_the_monitor_set_under_thread_sanitizer(bench):
    built = bench.run(
        *(clang(), "-x", "c", "-O1", "-g", "-fsanitize=thread", "-D_GNU_SOURCE", "-o", "race"),
        *(f"-I{NATIVE}", f"-I{NATIVE / 'arch' / platform.machine()}"),
        *(NATIVE / "patch" / "monitor.c", TESTS / "programs" / "monitor_race.c"),
    )
    assert built.returncode == 0, built.stderr
    done = bench.run("./race")
    assert (done.returncode, done.stdout, done.stderr) == (0, "passed\n", "")


def test_it_links_libc_alone_and_exports_only_its_api(bench):
    needed = re.findall(r"NEEDED +(\S+)", bench.run("objdump", "-p", RUNTIME_PATH).stdout)
    assert needed
    assert all(re.match(r"(libc|libdl|libpthread)\.so|ld-linux", name) for name in needed)
    exported = bench.run("nm", "-D", "--defined-only", "-j", RUNTIME_PATH).stdout.split()
    assert exported
    assert all(name.startswith("deepprof_") or name == "__gmon_start__" for name in exported)


def test_it_touches_no_vector_or_x87_register(bench):
    code = bench.run("objdump", "-d", RUNTIME_PATH).stdout
    assert "hook_entry" in code
    # It reads floating-point arguments, and sets the result that RETURN asks for.
    meant = [f"movq %xmm{n},{f'{8 * n:#x}' * bool(n)}(%rdi)" for n in range(8)] + [
        "movq %rdi,%xmm0"
    ]
    found = re.findall(r"[^\t\n]*%(?:[xyz]?mm\d|st\b).*", code)
    assert [" ".join(line.split()) for line in found] == meant * (platform.machine() == "x86_64")
