"""Running commands, compiling programs and reading profiles, for all the benchmarks."""

import functools
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from deepprof.binary.flags import COMPILE_FLAGS

TOP = Path(__file__).resolve().parent.parent
PROGRAMS = TOP / "benchmarks" / "programs"
CACHE = TOP / ".cache" / "benchmarks"
DEEPPROF = Path(sys.executable).with_name("deepprof")
SLEDS = COMPILE_FLAGS.split()


def run(*command: object, cwd: Path | None = None) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    done = subprocess.run(words, cwd=cwd, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(words)} failed with status {done.returncode}:\n{done.stderr[-3000:]}")
    return done


@functools.cache
def clang() -> str:
    return run(TOP / "scripts" / "find-clang").stdout.strip()


def compile_program(name: str, *arguments: object, folder: Path = CACHE) -> Path:
    """A program of benchmarks/programs, with sleds."""
    source, program = PROGRAMS / name, folder / Path(name).stem
    folder.mkdir(parents=True, exist_ok=True)
    language = "c" if source.suffix == ".c" else "c++"
    run(clang(), "-O2", *SLEDS, "-pthread", *arguments, "-x", language, source, "-o", program)
    return program


def report(profile: Path) -> Any:
    return json.loads(run(DEEPPROF, "report", profile, "--json").stdout)


def calls_of(document: Any, name: str) -> int:
    return sum(row["calls"] for row in document["functions"] if row["name"] == name)


def require(condition: object, what: str) -> None:
    """Benchmarks measure speed, but a wrong result ends them."""
    print(f"  {'ok   ' if condition else 'WRONG'} {what}", flush=True)
    if not condition:
        sys.exit(1)
