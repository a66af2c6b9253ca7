"""Each program in cases/, built by each clang. support/case_checks.py explains their headers."""

import itertools

import pytest
from case_checks import CASES, check_case
from harness import VERSIONS, installed

LEVELS = ("-O0", "-O1", "-O2", "-O3", "-Os")
OPTIONS = {
    "plain": "",
    "no-pie": "-fno-pie -no-pie",
    "lto": "-flto -fuse-ld=lld",
    "cet": "-fcf-protection",
    "lld": "-fuse-ld=lld",
    "no-pie-lto-cet": "-fno-pie -no-pie -flto -fuse-ld=lld -fcf-protection",
}
MATRIX = list(itertools.product(VERSIONS, LEVELS, OPTIONS))


def pytest_generate_tests(metafunc):
    """By default: a build by each compiler. One is plain; the others cover every option."""
    if "build" not in metafunc.fixturenames:
        return
    chosen = []
    for number, case in enumerate(CASES):
        ways = [("-O2", "plain")]
        ways += [MATRIX[(2 * number + turn) * 37 % len(MATRIX)][1:] for turn in range(2)]
        builds = [(VERSIONS[(number + k) % len(VERSIONS)], *way) for k, way in enumerate(ways)]
        for build in MATRIX:
            name = "{}-clang{}{}-{}".format(case, *build)
            marks = [] if build in builds else [pytest.mark.matrix]
            chosen.append(pytest.param(case, build, id=name, marks=marks))
    metafunc.parametrize(("case", "build"), chosen)


def test_case(bench, case, build):
    version, level, option = build
    flags = OPTIONS[option].replace("=lld", f"=lld-{version}").split()
    if "lld" in OPTIONS[option]:
        installed(f"ld.lld-{version}")
    # The case's own level, if it has one, stands in for the usual -O2.
    check_case(bench, case, [level] * (level != "-O2") + flags, version, helpers=level == "-O0")
