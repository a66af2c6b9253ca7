"""-finstrument-functions, which gives trees alone, and -fpatchable-function-entry, which cannot."""

import pytest
from harness import clang
from test_cases import CASES, check_case, in_turn
from toolchains import Toolchain, gcc, on_x86

pytestmark = on_x86

# Inlined calls are seen too. A coroutine's parts all give one name.
UNSUITED = {"18_coroutines", "21_odd_conventions"}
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


def test_instrumented_functions_without_a_plt_are_refused(bench):
    bench.toolchain = Toolchain("g++", ["-finstrument-functions", "-fno-plt"])
    assert "use no PLT" in bench.refusal("run", "--root", "root", "--", bench.build(SIMPLE))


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
    for wanted in (
        ("--root", "root"),
        (POINT, "ADD 'leaf' LOG EXIT 'x'"),
        (POINT, "ADD 'leaf' PROFILE"),
    ):
        said = bench.refusal("run", *wanted, "--", program)
        assert "allow only ENTRY points" in said
        assert " ".join(gcc().sleds) in said


def test_too_few_nops_are_no_sled(bench):
    bench.toolchain = Toolchain("g++", ["-fpatchable-function-entry=6,2"])
    assert "has no sleds" in bench.refusal("run", "--root", "root", "--", bench.build(SIMPLE))
