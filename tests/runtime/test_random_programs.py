import os

import pytest
from harness import VERSIONS
from random_programs import Program

# Without a PLT, or with its own C++ runtime, nothing announces an exception or a longjmp.
BUILDS = [
    "-O2",
    "-Os",
    "-O2 -fno-plt",
    "-O1 -static-libstdc++ -static-libgcc",
    "-O0 -fno-plt",
    "-O3 -fno-omit-frame-pointer -fcf-protection",
    "-Os -fno-plt -fno-pie -no-pie",
]
PROGRAMS = int(os.environ.get("RANDOM_PROGRAMS", "42"))


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_tree_equals_simulation(bench, seed):
    program = Program(seed)
    flags, version = BUILDS[seed % len(BUILDS)].split(), VERSIONS[seed % len(VERSIONS)]
    built = bench.build(program.source(), "-w", *flags, version=version)
    expected = program.simulate()
    assert expected
    for patch in ("reachable", "all"):
        options = ["--patch", patch, *["--linger", "0"] * (seed % 2)]
        assert bench.profile(built, options=options).paths == expected, patch
