"""Very large programs and profiles, and very small ones."""

import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.results import Target
from benchmarks.tools import figures
from benchmarks.workshop import CACHE, DEEPPROF, PROGRAMS, SLEDS, clang, compile_program, run

_ROUNDS = 3
_REACHED = 200
# Written as assembly, since clang takes minutes over this many. Each is as long as a real one.
_FUNCTION = """
.macro function name, callees:vararg
.globl \\name
.type \\name, @function
.p2align 4
\\name:
.cfi_startproc
1: .byte 0xeb, 9, 0x66, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0
.ifnb \\callees
.irp callee, \\callees
call \\callee
.endr
.endif
.fill 448, 1, 0x90
.p2align 1
2: .byte 0xc3, 0x2e, 0x66, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0
.cfi_endproc
.size \\name, . - \\name
.pushsection xray_instr_map, "a"
3: .quad 1b - 3b, 1b - 3b - 8, 0x20000, 0, 2b - 3b - 32, 1b - 3b - 40, 0x20001, 0
.popsection
.endm
.section .note.GNU-stack, "", @progbits
.text
"""


def _huge_program(count: int) -> Path:
    program, assembly = CACHE / f"functions-{count}", CACHE / f"functions-{count}.s"
    if not program.exists():
        reached = ", ".join(f"function_{i * count // _REACHED}" for i in range(1, _REACHED))
        lines = [f"function function_{i}" + f", {reached}" * (i == 0) for i in range(count)]
        assembly.write_text("\n".join([_FUNCTION, *lines, ""]))
        run("as", assembly, "-o", assembly.with_suffix(".o"))
        run(
            clang(),
            "-O2",
            *SLEDS,
            assembly.with_suffix(".o"),
            "-x",
            "c",
            PROGRAMS / "huge.c",
            "-o",
            program,
        )
    return program


def _huge(count: int) -> dict[str, float]:
    command = (
        DEEPPROF,
        "run",
        "--root",
        "root",
        "--linger",
        "0",
        "-o",
        "/dev/null",
        "--",
        _huge_program(count),
    )
    results = []
    for _ in range(_ROUNDS):
        start = time.monotonic()
        found = figures(run(*command).stderr)
        results.append(found | {"reached": found["reached"] - start})
    return {key: min(result[key] for result in results) for key in results[0]}


def _seconds_and_bytes(*command: object) -> tuple[float, int]:
    """The best of a few runs. GNU time's own small size keeps ours out of the peak."""
    results = []
    for _ in range(_ROUNDS):
        start = time.monotonic()
        words = ["time", "-f", "%M", *map(str, command)]
        done = subprocess.run(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True)
        results.append((time.monotonic() - start, int(done.stderr.split()[-1]) * 1024))
    return min(results)


def targets() -> Iterator[Target]:
    print("measuring large programs and profiles", flush=True)
    small, large = _huge(20_000), _huge(200_000)
    yield Target("200,000 functions: from launch to `main`", large["reached"], 2, unit=" s")
    yield Target(
        "the first invocation, which reaches 200 of them", large["first"] * 1e3, 2, unit=" ms"
    )
    yield Target("the pages that it copies", large["copied"] / 1e6, 5, unit=" MB")
    yield Target(
        "switching those sleds on and off again, after the first time",
        large["later"] * 1e3,
        20,
        unit=" ms",
    )
    for what, key in (("launch", "reached"), ("first switching", "first"), ("memory", "peak")):
        yield Target(f"their {what}, against 20,000 functions'", large[key] / small[key], 12)

    profile = CACHE / "many_paths.deepprof"
    run(DEEPPROF, "run", "--root", "root", "-o", profile, "--", compile_program("many_paths.c"))
    seconds, size = _seconds_and_bytes(DEEPPROF, "report", profile)
    yield Target("`report` on a million paths", seconds, 2, unit=" s")
    yield Target("its memory", size / 1e6, 500, unit=" MB")
    for command in (("explain", profile), ("diff", profile, profile)):
        seconds, _ = _seconds_and_bytes(DEEPPROF, *command)
        yield Target(f"`{command[0]}` on a million paths", seconds, 3, unit=" s")

    yield Target("`deepprof --help`", _seconds_and_bytes(DEEPPROF, "--help")[0], 0.15, unit=" s")
    example = compile_program("../../examples/server.cpp", "-g")
    profiling = (DEEPPROF, "run", "--root", "Foo::bar", "-o", "/dev/null", "--")
    added = _seconds_and_bytes(*profiling, example, 100)[0] - _seconds_and_bytes(example, 100)[0]
    yield Target("what `run` adds to a small program", added, 1, unit=" s")
