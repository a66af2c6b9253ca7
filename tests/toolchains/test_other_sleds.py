"""-finstrument-functions, which gives trees alone, and -fpatchable-function-entry, which cannot."""

import pytest
from case_checks import CASES, check_case, in_turn, without_helpers
from harness import clang
from toolchains import Toolchain, on_x86

pytestmark = on_x86

# Inlined calls are seen too. A coroutine's parts all give one name.
UNSUITED = {"18_coroutines", "21_odd_conventions"}
TREE = {"root": 1, "root;leaf": 1}
SIMPLE = """LEAF(leaf)
INLINE void folded() { leaf(); }
FN void root() { folded(); }
int main() { root(); }"""
POINT = "--instrument"


def compiler(name):
    return clang(19) if name == "clang" else name


@pytest.mark.parametrize(("case", "name"), in_turn(sorted({*CASES} - UNSUITED), "g++", "clang"))
def test_case_with_instrumented_functions(bench, case, name):
    bench.toolchain = Toolchain(compiler(name), ["-finstrument-functions", "-w"])
    check_case(bench, case, helpers=True)


@pytest.mark.parametrize("name", ["g++", "clang"])
def test_instrumented_functions_show_inlined_calls_and_take_no_points(bench, name):
    bench.toolchain = Toolchain(compiler(name), ["-finstrument-functions", "-g"])
    program = bench.build(SIMPLE)
    assert bench.profile(program).paths == {"root": 1, "root;folded": 1, "root;folded;leaf": 1}
    report = bench.profile(program, roots=["folded"])
    assert (report.paths, report["warnings"]) == ({"folded": 1, "folded;leaf": 1}, [])
    said = bench.refusal("run", POINT, "ADD 'leaf' LOG ENTRY 'x'", "--", program)
    assert "allow only trees, coverage and counts" in said


@pytest.mark.parametrize("name", ["g++", "clang"])
@pytest.mark.parametrize(
    "leaving",
    ["try { folded(i, [] { throw 1; }); } catch (int) {}", "if (!setjmp(back)) folded(i, jump);"],
)
def test_an_inlined_call_that_is_left_without_its_exit(bench, name, leaving):
    bench.toolchain = Toolchain(compiler(name), ["-finstrument-functions"])
    program = bench.build(f"""
        static jmp_buf back;
        NO_SLEDS void jump() {{ longjmp(back, 1); }}
        LEAF(after)
        INLINE void folded(int i, void (*leave)()) {{ if (i % 2) leave(); }}
        FN void root() {{ for (volatile int i = 0; i < 50; i = i + 1) {{ {leaving} after(); }} }}
        int main() {{ root(); }}""")
    paths = without_helpers(bench.profile(program).paths)
    assert paths == {"root": 1, "root;folded": 50, "root;after": 50}
    assert bench.profile(program, roots=["folded"]).root["invocations"] == 50


@pytest.mark.parametrize("options", [[], ["-fno-pie", "-no-pie"]])
def test_a_point_comes_while_threads_are_paused_among_the_nops(bench, options):
    bench.toolchain = Toolchain("g++", ["-fpatchable-function-entry=5"])
    source = """
        #include <sys/prctl.h>
        FN long next(long n) { return n + 1; }
        int main() {
          prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
          puts("ready"), fflush(stdout);
          while (*(volatile unsigned char *)next == 0x90) usleep(1000);
          // As if each had been paused there since before the point came.
          for (int i = 0; i < 5; i++) printf("%ld", ((long (*)(long))((char *)next + i))(i));
        }"""
    server = bench.start(bench.build(source, *options))
    assert server.stdout.readline() == "ready\n"
    bench.deepprof("instrument", "-p", server.pid, "ADD 'next' SLEEP ENTRY 0", "--duration", "60s")
    assert (server.communicate(timeout=60)[0], server.returncode) == ("12345", 0)


def test_instrumented_functions_without_a_plt_get_probes(bench):
    bench.toolchain = Toolchain("g++", ["-finstrument-functions", "-fno-plt"])
    assert bench.profile(bench.build(SIMPLE)).paths == TREE


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("g++", "-fpatchable-function-entry=5"),
        ("g++", "-fpatchable-function-entry=16,4 -fcf-protection -fno-pie -no-pie"),
        ("g++", "-pg -mfentry"),
        ("clang", "-fpatchable-function-entry=5 -fcf-protection -fuse-ld=lld-19"),
        ("clang", "-fpatchable-function-entry=13,2"),
    ],
)
def test_entry_sleds_alone(bench, name, options):
    bench.toolchain = Toolchain(compiler(name), options.split())
    program = bench.build(SIMPLE)
    bench.profile(program, roots=[], options=[POINT, "ADD 'leaf' LOG ENTRY 'seen'"])
    logged = bench.deepprof("sql", "select count(*) from trace_log where handler = 'log'").stdout
    assert "1" in logged.split()
    assert bench.coverage(program, options=["--counts"])["leaf"].calls == 1
    report = bench.profile(program, options=[POINT, "ADD 'leaf' LOG EXIT 'out'"])
    assert (report.paths, report.process.stderr.count("LOG out")) == (TREE, 1)


def test_too_few_nops_are_no_sled(bench):
    bench.toolchain = Toolchain("g++", ["-fpatchable-function-entry=6,2"])
    assert bench.profile(bench.build(SIMPLE)).paths == TREE
