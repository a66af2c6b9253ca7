"""Programs without sleds: SQLite as it is usually built, and the system's MariaDB and Redis."""

import shutil
import signal
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from benchmarks import results, tools
from benchmarks.coverage import Server
from benchmarks.live import Redis
from benchmarks.results import Target
from benchmarks.tools import Effort, Tool
from benchmarks.workshop import DEEPPROF, report, require

_ROUNDS, _ATTACHES, _INVOCATIONS = 15, 100, 200
_PROBED = tools.deepprof(flags=[])
_UFTRACE = Tool("uftrace", [], tools.UFTRACE.prefix, shrink=10)


def _paths(document: Any) -> Counter[str]:
    names, calls = {None: ""}, Counter[str]()
    for node in document["nodes"]:
        names[node["id"]] = f"{names[node['parent']]};{node['name']}"
        calls[names[node["id"]]] += node["calls"]
    return calls


def _programs(effort: Effort) -> Iterator[Target]:
    for workload, most in ((tools.SQLITE, 1.7), (tools.LEVELDB, None), (tools.INTERPRETER, None)):
        runs = (
            partial(tools.measure, workload.times(effort.work), t) for t in (tools.PLAIN, _PROBED)
        )
        alone, probed = tools.in_turn(effort.rounds or _ROUNDS, *runs)
        yield Target(
            f"{workload.name}, every call counted", tools.median_ratio(probed, alone), most
        )
    less = tools.SQLITE.times(effort.work / _UFTRACE.shrink)
    alone, traced = tools.in_turn(
        3, *(partial(tools.measure, less, t) for t in (tools.PLAIN, _UFTRACE))
    )
    yield Target("SQLite under `uftrace -P .`", tools.median_ratio(traced, alone))
    probed, sledded = (
        _paths(tools.measure(less, tool, tools.profile_in)["left"])
        for tool in (_PROBED, tools.ADAPTIVE)
    )
    same = sum(probed[path] == sledded[path] for path in probed | sledded) / len(probed | sledded)
    what = "SQLite's paths whose counts equal those of a build with sleds"
    yield Target(what, 100 * same, least=100, unit="%")


@contextmanager
def _attached(pid: int, root: str, profile: Path, *options: object) -> Iterator[float]:
    """Gives the seconds until it was recording."""
    words = [DEEPPROF, "attach", "-p", pid, "--root", root, "-o", profile, *options]
    began = time.monotonic()
    with subprocess.Popen(map(str, words), stderr=subprocess.PIPE, text=True) as process:
        if not any("recording process" in line for line in process.stderr):
            require(False, "deepprof attached")
        yield time.monotonic() - began
        if "--count" not in options:
            process.send_signal(signal.SIGINT)
        process.communicate()


@contextmanager
def _loading(*command: object) -> Iterator[None]:
    with subprocess.Popen(map(str, command), stdout=subprocess.DEVNULL) as load:
        try:
            yield
            require(load.poll() is None, "no request failed")
        finally:
            load.kill()


def _attach_often(name: str, pid: int, root: str, profile: Path, count: int) -> Iterator[Target]:
    seconds, sizes, process = [], [], psutil.Process(pid)
    for _ in range(count):
        with _attached(pid, root, profile, "--count", _INVOCATIONS) as taken:
            seconds.append(taken)
        if report(profile)["roots"][0]["invocations"] != _INVOCATIONS:
            require(False, f"{name}: every recording has its invocations")
        time.sleep(0.2)
        sizes.append((process.memory_info().vms, len(process.memory_maps(False))))
    yield Target(f"{name}: from `attach` to recording", statistics.median(seconds), 3, unit=" s")
    early, late = sizes[count // 5], sizes[-1]
    require(late[1] <= early[1], f"{name}: no more mappings after {count} attaches")
    what = f"{name}: growth of its memory, over the last {count - count // 5} of {count} attaches"
    yield Target(what, max(late[0] - early[0], 0) / 1e3, unit=" KB")


def _mariadb(folder: Path, effort: Effort) -> Iterator[Target]:
    server, profile, ratios = Server(folder / "mariadb"), folder / "profile", []
    with server.running():
        server.prepare()
        for _ in range(effort.rounds or _ROUNDS):
            before = server.throughput(2)
            with _attached(server.pid, "dispatch_command", profile, "--max-overhead", "5%"):
                during = server.throughput(4)
            ratios.append(during / statistics.fmean((before, server.throughput(2))))
        yield Target(
            "MariaDB: throughput under `--max-overhead 5%`", statistics.median(ratios), least=0.93
        )
        yield results.error_of_median(ratios)
        with _loading(*server.load("--time=0", "--events=0", "--threads=1", "--rate=100", "run")):
            count = effort.rounds or _ATTACHES
            yield from _attach_often("MariaDB", server.pid, "dispatch_command", profile, count)


def _redis(folder: Path, effort: Effort) -> Iterator[Target]:
    """Debian's server is the same file as one of its tools, under another name."""
    for name, tool in (("redis-server", "redis-check-rdb"), ("redis-benchmark",) * 2):
        (folder / name).symlink_to(shutil.which(tool))
    with ExitStack() as held:
        redis = Redis(folder, folder / "socket", held)
        with _loading(*redis.load, "-l"):
            count = effort.rounds or _ATTACHES
            yield from _attach_often(
                "Redis", redis.pid, "processCommand", folder / "profile", count
            )
        require(not redis.errors(), "Redis gave no error")


def targets(effort: Effort) -> Iterator[Target]:
    yield from _programs(effort)
    with tempfile.TemporaryDirectory() as folder:
        yield from _mariadb(Path(folder), effort)
        yield from _redis(Path(folder), effort)
