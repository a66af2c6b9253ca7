"""Stores into code that other threads may be running."""

from harness import TESTS, TOP, clang
from toolchains import on_x86


@on_x86
def test_a_long_nop_becomes_a_sled_at_any_place_in_a_cache_line(bench):
    built = bench.run(
        *(clang(), "-x", "c", "-O1", "-D_GNU_SOURCE", "-o", "nops"),
        *(f"-I{TOP}/native", f"-I{TOP}/native/arch/x86_64", TESTS / "programs" / "long_nops.c"),
    )
    assert built.returncode == 0, built.stderr
    assert bench.run("./nops").stdout == "passed\n"
