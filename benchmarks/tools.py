"""The workloads, and the ways of running one under each profiler."""

import json
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from benchmarks import postgresql_load, redis_load, sources
from benchmarks.workshop import CACHE, DEEPPROF, SLEDS, report

_PATIENCE_SECONDS = 120
_built: dict[tuple[str, tuple[str, ...]], Path] = {}


@dataclass(frozen=True)
class Workload:
    name: str
    build: Callable[[Sequence[str]], Path]
    root: str
    size: int
    arguments: str = "{size}"
    client: Callable[[Path, int, "subprocess.Popen[bytes]"], dict[str, float] | None] | None = None
    """For a server: given its folder, the size and its process, loads it, times it and ends it."""
    launcher: Sequence[str] = ()
    """A command that runs the tool's."""

    def times(self, factor: float) -> "Workload":
        return replace(self, size=max(1, int(self.size * factor)))

    def program(self, flags: Sequence[str]) -> Path:
        if (self.name, tuple(flags)) not in _built:
            _built[self.name, tuple(flags)] = self.build(flags)
        return _built[self.name, tuple(flags)]


@dataclass(frozen=True)
class Tool:
    name: str
    flags: Sequence[str]
    prefix: Sequence[object] = ()
    environment: dict[str, str] = field(default_factory=dict)
    shrink: int = 1
    """A slow tool gets this much less work."""


@dataclass(frozen=True)
class Effort:
    """How much measuring the command line asks for."""

    rounds: int | None = None
    """None leaves each benchmark its own number."""
    work: float = 1
    """The factor on the size of each workload."""


TRIVIAL = Workload("trivial", sources.own_program("trivial.c"), "root", 1_000_000)
SQLITE = Workload("SQLite", sources.sqlite_inserts, "sqlite3_step", 200_000)
LEVELDB = Workload(
    "LevelDB",
    sources.db_bench,
    "leveldb::DBImpl::Write",
    100_000,
    "--benchmarks=fillrandom --db=db --num={size}",
)
INTERPRETER = Workload(
    "C++ with exceptions", sources.own_program("interpreter.cpp"), "evaluate", 100_000
)
REDIS = Workload(
    "Redis",
    lambda flags: sources.redis(flags) / "redis-server",
    "processCommand",
    200_000,
    redis_load.SERVER_ARGUMENTS,
    redis_load.drive,
)
POSTGRESQL = Workload(
    "PostgreSQL, a connection a request",
    postgresql_load.server,
    "exec_simple_query",
    600,
    postgresql_load.SERVER_ARGUMENTS,
    postgresql_load.drive,
    postgresql_load.AS_USER,
)
COMPILER = Workload("tcc", sources.tcc_compile, "tcc_add_file", 1, "")


def deepprof(
    *options: str,
    flags: Sequence[str] = SLEDS,
    root: str = "{root}",
    shrink: int = 1,
    executable: Path = DEEPPROF,
) -> Tool:
    prefix = (executable, "run", "--root", root, *options, "--")
    return Tool(" ".join(("deepprof", *options)), flags, prefix, shrink=shrink)


def _xray(name: str, shrink: int, **environment: str) -> Tool:
    return Tool(f"XRay, {name}", SLEDS, environment=environment, shrink=shrink)


PLAIN = Tool("no sleds", [])
SLEDS_OFF = Tool("sleds off", SLEDS)
ADAPTIVE, TIMING_ALL = deepprof(), deepprof("--timing", "all")
ROOT_ALONE = deepprof("--depth", "0")
BUDGET = deepprof("--max-overhead", "5%")
NO_LINGER = deepprof("--linger", "0", shrink=20)
_UFTRACE = ("uftrace", "record", "--no-libcall", "--no-event", "-F", "{root}")
UFTRACE = Tool("uftrace", SLEDS, (*_UFTRACE, "-P", "."), shrink=10)
UFTRACE_PG = Tool("uftrace", ["-pg"], _UFTRACE, shrink=10)
FLIGHT_RECORDER = _xray("flight recorder", 10, XRAY_MODE="xray-fdr")
PROFILING = _xray("profiling", 10, XRAY_MODE="xray-profiling")
BASIC = _xray("basic", 100, XRAY_OPTIONS="patch_premain=true xray_mode=xray-basic")
PERF = Tool("perf record (samples only)", [], ("perf", "record", "-q", "-o", "perf.data", "--"))


def figures(output: str) -> dict[str, float] | None:
    """What a workload says of its own timed part."""
    if micros := re.search(r"fillrandom +: +([\d.]+) micros/op", output):
        return {"seconds": float(micros[1]) / 1e6}
    lines = re.findall(r"^\{.*\}$", output, re.MULTILINE)
    return {key: value for line in lines for key, value in json.loads(line).items()} or None


def _execute(
    workload: Workload, tool: Tool, size: int, after: Callable[[Path], Any] | None
) -> tuple[dict[str, Any] | None, str]:
    """The figures, or None after a crash; and all that was printed."""
    prefix = [str(word).format(root=workload.root) for word in tool.prefix]
    arguments = workload.arguments.format(size=size).split()
    command = [*workload.launcher, *prefix, str(workload.program(tool.flags)), *arguments]
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        folder = Path(name)
        with (folder / "output").open("wb") as log:
            process = subprocess.Popen(
                ["timeout", "-sKILL", str(_PATIENCE_SECONDS), *command],
                cwd=folder,
                env=os.environ | tool.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )
        try:
            served = workload.client(folder, size, process) if workload.client else None
            process.wait()
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        output = (folder / "output").read_text(errors="replace")
        found = None if process.returncode else served or figures(output)
        return found and found | {"left": after(folder) if after else None}, output


def attempt(
    workload: Workload,
    tool: Tool,
    shrink: int | None = None,
    after: Callable[[Path], Any] | None = None,
) -> dict[str, Any] | None:
    """None if the program crashed. `after` reads what the tool left in its folder."""
    return _execute(workload, tool, workload.size // (shrink or tool.shrink), after)[0]


def measure(
    workload: Workload, tool: Tool, after: Callable[[Path], Any] | None = None
) -> dict[str, Any]:
    """Like `attempt` at the workload's full size, but a crash ends the benchmarks."""
    found, output = _execute(workload, tool, workload.size, after)
    if not found:
        sys.exit(f"{workload.name} failed under `{tool.name}`:\n{output[-3000:]}")
    return found


def profile_in(folder: Path) -> Any:
    return report(folder / "profile.deepprof")


def in_turn(rounds: int, *runs: Callable[[], dict[str, Any] | None]) -> list[list[Any]]:
    """For each of the runs, its result in each round. One that has crashed is not tried again."""
    results: list[list[Any]] = [[] for _ in runs]
    for _ in range(rounds):
        for own, run in zip(results, runs, strict=True):
            own.append(run() if all(own) else None)
    return results


def ratios(results: list[Any], references: list[Any]) -> list[float]:
    """The machine's speed drifts, so each run is compared with the reference of its own round."""
    pairs = zip(results, references, strict=True)
    return [result["seconds"] / reference["seconds"] for result, reference in pairs]


def median_ratio(results: list[Any], references: list[Any]) -> float:
    return statistics.median(ratios(results, references))


def best_of(rounds: int, *runs: Callable[[], dict[str, Any] | None]) -> list[dict[str, Any] | None]:
    """Keeps the least of every figure: in a tight loop, noise only ever adds time."""
    results = in_turn(rounds, *runs)
    return [
        {key: min(result[key] for result in own) for key in own[0] if key != "left"}
        if all(own)
        else None
        for own in results
    ]
