"""Programs that were built without sleds give exact trees."""

import os
import re
from collections import Counter

import pytest
from case_checks import CASES, CLANG_ONLY, X86_OWN, check_case, in_turn
from harness import VERSIONS, clang
from late_paths import LAPS, LATE, LATE_PATHS
from random_programs import Program
from toolchains import Emulated, on_x86, stock

BUILDS = [
    "-O2",
    "-Os",
    "-O2 -fno-plt",
    "-O1 -static-libstdc++ -static-libgcc",
    "-O0 -fno-plt",
    "-O3 -fno-omit-frame-pointer -fcf-protection",
    "-Os -fno-plt -fno-pie -no-pie",
]
PROGRAMS = int(os.environ.get("RANDOM_PROGRAMS", "14"))
OWN = re.compile(r"root|f\d+|handler|compare|cleanup")


def own_paths(report):
    """Without the functions of a C++ library that is linked in, or the imports."""
    kept = Counter()
    for path, calls in report.paths.items():
        names = path.split(";")
        if OWN.fullmatch(names[-1]):
            kept[";".join(filter(OWN.fullmatch, names))] += calls
    return dict(kept)


@pytest.mark.parametrize(("case", "compiler"), in_turn(CASES, None, "g++"))
def test_case(bench, case, compiler):
    bench.toolchain = stock(None if case in CLANG_ONLY else compiler)
    assert not check_case(bench, case).warns("could not be probed")


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_tree_equals_simulation(bench, seed):
    bench.toolchain = stock("g++" if seed % 2 else clang(VERSIONS[seed % len(VERSIONS)]))
    program = Program(seed, is_stock=True)
    built = bench.build(program.source(), "-w", *BUILDS[seed % len(BUILDS)].split())
    options = [[], ["--linger", "0"], ["--library-calls"], ["--patch", "all"]][seed // 2 % 4]
    report = bench.profile(built, options=options)
    assert own_paths(report) == program.simulate()


@pytest.mark.parametrize("seed", range(PROGRAMS // 4))
def test_tree_equals_simulation_on_the_other_architecture(tmp_path, seed):
    program = Program(seed, is_stock=True)
    flags = ["-O2", "-Os -fomit-frame-pointer", "-O2 -mbranch-protection=standard"][seed % 3]
    with Emulated(tmp_path) as bench:
        built = bench.build(program.source(), "-w", *flags.split(), sleds=())
        report = bench.profile(built, options=["--library-calls"] * (seed % 2))
    assert own_paths(report) == program.simulate()


@on_x86
@pytest.mark.parametrize(
    ("case", "flags"), in_turn(sorted({*CASES} - X86_OWN), "", "-mbranch-protection=standard")
)
def test_case_on_the_other_architecture(tmp_path, case, flags):
    with Emulated(tmp_path) as bench:
        bench.sleds = ()
        check_case(bench, case, ["-mno-outline-atomics", *flags.split()])


@pytest.mark.parametrize("flags", ["", "-fno-pie -no-pie"])
def test_a_path_first_taken_late_is_counted_from_its_first_call(bench, flags):
    bench.toolchain = stock("g++")
    paths = bench.profile(bench.build(LATE, *flags.split())).paths
    late = [path.replace("under_sledless", "outer;inner;under_sledless") for path in LATE_PATHS]
    assert [paths.get(f"root;{path}") for path in late] == [1] * len(late), paths
    assert paths["root;early"] == LAPS
