"""Attaching to Redis under load, again and again: what the server and its clients notice."""

import json
import re
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from benchmarks import results, sources
from benchmarks.results import Target
from benchmarks.workshop import DEEPPROF, SLEDS, compile_program, report, require, run

_ROUNDS, _INVOCATIONS, _STALL_ROUNDS = 200, 500, 11
_ROOTS = ("processCommand", "setCommand", "readQueryFromClient")
_STATEMENTS = (
    "ADD 'setCommand' LOG ENTRY 'a set'",
    "ADD 'setGenericCommand' SLEEP EXIT 0.00001 0.0001",
    "ADD 'dictFind' PROFILE UNDER 'setCommand'",
    "ADD 'processCommand' PROFILE DESCENDANTS",
)


@contextmanager
def _running(*command: object) -> Iterator["subprocess.Popen[str]"]:
    words, pipe = [str(word) for word in command], subprocess.PIPE
    quiet = subprocess.DEVNULL if "-l" in words or "--port" in words else pipe
    with subprocess.Popen(words, stdin=pipe, stdout=quiet, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


class Redis:
    def __init__(self, programs: Path, address: Path, held: ExitStack) -> None:
        options = ("--port", 0, "--unixsocket", address, "--save", "", "--dir", address.parent)
        self.pid = held.enter_context(_running(programs / "redis-server", *options)).pid
        self.load = (programs / "redis-benchmark", "-s", address, "-t", "set", "-r", 1000, "-c", 8)
        self.socket = address
        while not address.exists():
            time.sleep(0.01)

    def throughput(self) -> float:
        said = run(*self.load, "-n", 100_000, "-q").stdout
        return float(re.search(r"([\d.]+) requests per second", said)[1])

    def errors(self) -> int:
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(str(self.socket))
            client.sendall(b"INFO stats\r\n")
            return int(re.search(rb"total_error_replies:(\d+)", client.recv(1 << 16))[1])

    def footprint(self) -> tuple[int, int, int]:
        time.sleep(0.2)
        process = psutil.Process(self.pid)
        return process.memory_info().rss, len(process.memory_maps(False)), process.num_fds()


def _pinged(redis: Redis, pinger: Path, *command: object) -> dict[str, float]:
    with _running(pinger, redis.socket) as process:
        run(*command)
        return json.loads(process.communicate()[0])


def _attach_repeatedly(redis: Redis, profile: Path) -> Iterator[Target]:
    pinger, pings, idle, footprints = compile_program("pinger.c"), [], [], []
    for number in range(_ROUNDS):
        root = ("--root", _ROOTS[number % len(_ROOTS)], "--count", _INVOCATIONS, "-o", profile)
        pings.append(_pinged(redis, pinger, DEEPPROF, "attach", "-p", redis.pid, *root))
        if number % 20 == 19:
            counted = report(profile)["roots"][0]["invocations"]
            require(counted == _INVOCATIONS, f"round {number + 1}: {counted} invocations")
            footprints.append(redis.footprint())
            idle.append(_pinged(redis, pinger, "sleep", 0.7)["longest"])
    require(not any(ping["failed"] for ping in pings), "every ping was answered")
    require(footprints[0][1:] == footprints[-1][1:], "as many mappings and descriptors")
    waits = [ping["longest"] * 1e3 for ping in pings]
    yield Target("the longest wait for a reply, in all the rounds", max(waits), 50, unit=" ms")
    first, usual, alone = waits[0], statistics.median(waits), statistics.median(idle) * 1e3
    yield Target(
        "the longest wait in the first round, which loads the runtime", first, 50, unit=" ms"
    )
    yield Target("the longest wait in the median round", usual, unit=" ms")
    yield Target("the longest wait in a median round without deepprof", alone, unit=" ms")
    growth = (footprints[-1][0] - footprints[0][0]) / 1e3
    yield Target("growth of resident memory, from round 20 to 200", max(growth, 0), unit=" KB")


def _stalls(redis: Redis, profile: Path) -> Iterator[Target]:
    """With no other client, so that a wait is the server's own. deepprof has started well before
    the middle of each round, and stops after it."""
    pinger, root = compile_program("pinger.c"), ("--root", _ROOTS[0], "-o", profile)
    attach = (DEEPPROF, "attach", "-p", redis.pid, *root, "--duration", "2s")
    pings = [_pinged(redis, pinger, *attach) for _ in range(_STALL_ROUNDS)]
    for key, when in (("early", "starts"), ("late", "ends")):
        wait = statistics.median(ping[key] for ping in pings) * 1e3
        yield Target(f"with no load, the longest wait as `attach` {when}", wait, 5, unit=" ms")


def _instrument(redis: Redis, profile: Path) -> None:
    run(DEEPPROF, "instrument", "-p", redis.pid, "--duration", "1s", "-o", profile, *_STATEMENTS)
    query = "select distinct function_name from system.trace_log"
    rows = json.loads(run(DEEPPROF, "sql", query, profile, "--json").stdout)
    fired = " ".join(row["function_name"] for row in rows)
    require(all(n in fired for n in ("setCommand", "dictFind", "processCommand")), "points fired")


def targets() -> Iterator[Target]:
    programs = sources.redis(SLEDS)
    with tempfile.TemporaryDirectory() as name, ExitStack() as held:
        folder = Path(name)
        redis, untouched = (Redis(programs, folder / n, held) for n in ("attached", "untouched"))
        with _running(*redis.load, "-l") as load:
            yield from _attach_repeatedly(redis, folder / "profile")
            _instrument(redis, folder / "profile")
            require(load.poll() is None and not redis.errors(), "no request failed")
        yield from _stalls(redis, folder / "profile")
        ratio = statistics.median(redis.throughput() / untouched.throughput() for _ in range(15))
        yield Target("throughput afterwards", ratio, least=0.95)


if __name__ == "__main__":
    results.publish("live", targets())
