"""What a call costs, against the clock and against an unpatched call; and deepprof's own start."""

import json
import statistics
import time

from benchmarks.workshop import CACHE, DEEPPROF, calls_of, compile_program, report, require, run

_RUNS = 7


def _seconds(*command: object) -> float:
    start = time.perf_counter()
    run(*command)
    return time.perf_counter() - start


def _show(what: str, value: float, unit: str, target: float) -> None:
    print(f"{what:<52}{value:6.2f}{unit:<4} target {target:g}{unit}: ", end="")
    print("met" if value <= target else "MISSED")


def main() -> None:
    program, profile = compile_program("trivial.c"), CACHE / "trivial.deepprof"
    profiling = (DEEPPROF, "run", "--root", "root", "-o", profile, "--", program)
    runs = [json.loads(run(*profiling).stdout) for _ in range(_RUNS)]
    require(calls_of(report(profile), "trivial") == runs[-1]["calls"], "every call was counted")
    for key in ("unpatched", "clocks", "timed", "bystander"):
        print(f"{key:<52}{statistics.median(r[key] for r in runs):6.2f} ns")
    ratio = statistics.median(r["timed"] / r["clocks"] for r in runs)
    _show("a timed call, against two clock reads", ratio, "x", 1.5)
    added = statistics.median(r["bystander"] - r["unpatched"] for r in runs)
    _show("a bystander's call, over an unpatched one", added, " ns", 4)

    _show(
        "deepprof --help", statistics.median(_seconds(DEEPPROF, "--help") for _ in runs), " s", 0.15
    )
    small = compile_program("../../examples/server.cpp")
    profiling = (DEEPPROF, "run", "--root", "Foo::bar", "-o", profile, "--", small, 100)
    added = statistics.median(_seconds(*profiling) - _seconds(small, 100) for _ in runs)
    _show("deepprof run, over a small program alone", added, " s", 1)


if __name__ == "__main__":
    main()
