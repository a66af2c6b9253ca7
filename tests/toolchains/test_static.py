"""Static programs, which link libdeepprof.a."""

import pytest
from case_checks import CASES, CLANG_ONLY, check_case
from toolchains import FOREIGN, gcc, xray

# These load a plugin, or bring an allocator that clashes with libc.a's.
UNSUITED = {"19_dlopen", "24_own_malloc"}
SIMPLE = "LEAF(leaf)\nFN void root() { leaf(); }\nint main() { root(); }"


@pytest.mark.parametrize("case", [case for case in CASES if case not in UNSUITED])
def test_case(bench, case):
    by_gcc = CASES.index(case) % 2 and FOREIGN == "aarch64" and case not in CLANG_ONLY
    bench.toolchain = gcc("--link", "--static") if by_gcc else xray("--link", "--static")
    check_case(bench, case, ["-w"])


def test_without_the_archive_it_is_refused_with_the_flags(bench):
    program = bench.build(SIMPLE, "-static")
    assert "deepprof flags --link --static" in bench.refusal("run", "--root", "root", "--", program)


def test_it_may_be_position_independent_and_started_by_a_script(bench):
    compiler, sleds, link = xray("--link", "--static")
    link = [word.replace("-static", "-static-pie") if word == "-static" else word for word in link]
    program = bench.build(SIMPLE, "-fPIE", *link, compiler=compiler, sleds=sleds)
    assert bench.profile("sh", "-c", program).paths == {"root": 1, "root;leaf": 1}
    assert "holds the runtime" in bench.deepprof("doctor", program).stdout


def test_coverage_calls_nothing_of_libc_never_run(bench):
    bench.toolchain = xray("--link", "--static")
    covered = bench.coverage(bench.build(SIMPLE))
    assert (covered["leaf"].state, covered["__libc_setup_tls"].state) == ("hit", "not probed")
    assert "deepprof_serve" not in covered
