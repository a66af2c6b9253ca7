"""Coverage of the system's own MariaDB under sysbench, and the cost of a counted call."""

import getpass
import os
import re
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import psutil

from benchmarks import results
from benchmarks.innodb_names import write_debug_file
from benchmarks.results import Target
from benchmarks.workshop import DEEPPROF, calls_of, compile_program, report, require, run
from deepprof.binary.debug_files import DEBUG_FOLDERS_VARIABLE

_SERVER = "/usr/sbin/mariadbd"
_STARTS, _LIVES, _PAIRS, _TRANSACTIONS = 5, 12, 80, 100


class Server:
    def __init__(self, folder: Path) -> None:
        self.folder, self.socket, self.pid = folder, folder / "socket", 0
        folder.mkdir()

    @contextmanager
    def running(self, *prefix: object) -> Iterator[float]:
        """Gives the seconds until it took connections."""
        options = {"datadir": self.folder, "socket": self.socket, "user": getpass.getuser()}
        options |= {"innodb-flush-log-at-trx-commit": 0, "log-error": self.folder / "log"}
        words = [*prefix, _SERVER, "--no-defaults", "--skip-networking", "--skip-grant-tables"]
        words += [f"--{name}={value}" for name, value in options.items()]
        began, quiet = time.monotonic(), subprocess.DEVNULL
        with subprocess.Popen(map(str, words), stderr=quiet) as process:
            try:
                while not self.socket.exists():
                    if process.poll() is not None:
                        require(False, "the server started")
                    time.sleep(0.005)
                self.ask("select 1")  # told to end before it answers, it may hang
                self.pid = process.pid
                yield time.monotonic() - began
            finally:
                process.terminate()

    def ask(self, query: str) -> str:
        return run("mariadb", "--no-defaults", "-S", self.socket, "-Ne", query).stdout

    def load(self, *words: str) -> list[str]:
        options = [f"--mysql-socket={self.socket}", "--table-size=10000", "--threads=2"]
        return ["sysbench", "oltp_read_write", *options, *words]

    def prepare(self) -> None:
        self.ask("create database sbtest")
        run(*self.load("prepare"))

    def throughput(self, seconds: int = 0) -> float:
        """Over so many seconds, or else over a few transactions."""
        limits = (f"--events={_TRANSACTIONS * (not seconds)}", f"--time={seconds}")
        said = run(*self.load(*limits, "run")).stdout
        return float(re.search(r"transactions:.*\(([\d.]+) per", said)[1])

    def rows_inserted(self) -> int:
        return int(self.ask("show global status like 'Handler_write'").split()[1])


@contextmanager
def _attached(server: Server, *options: object) -> Iterator[float]:
    words, began = [DEEPPROF, "coverage", "-p", server.pid, *options], time.monotonic()
    with subprocess.Popen(map(str, words), stderr=subprocess.PIPE, text=True) as process:
        said = process.stderr.readline()
        require("recording process" in said, said.strip())
        yield time.monotonic() - began
        process.send_signal(signal.SIGINT)
        process.communicate()


def _seconds_to_start(server: Server, *prefix: object) -> float:
    with server.running(*prefix) as seconds:
        return seconds


def _seconds_to_attach(server: Server, profile: Path) -> float:
    with server.running(), _attached(server, "-o", profile) as seconds:
        server.throughput()
    return seconds


def _warm_up(probed: Server, plain: Server) -> None:
    for server in (probed, plain) * 10:
        server.throughput()
    while psutil.Process(probed.pid).cpu_percent(1) > 5:
        continue


def _throughput_ratio(probed: Server, plain: Server, coverage: Sequence[object]) -> float:
    ratios = []
    with probed.running(*coverage, "--"), plain.running():
        _warm_up(probed, plain)
        for pair in range(_PAIRS):
            rates = {s: s.throughput() for s in (probed, plain)[:: 1 if pair % 2 else -1]}
            ratios.append(rates[probed] / rates[plain])
    return statistics.median(ratios)


def _require_a_call_a_row(server: Server, profile: Path, function: str) -> None:
    before = server.rows_inserted()
    with _attached(server, "-o", profile, "--counts", "--only", "ha_*"):
        server.throughput()
    rows, calls = server.rows_inserted() - before, calls_of(report(profile), function)
    require(calls == rows > 0, f"{function}: {calls} calls, {rows} rows")


def _mariadb(folder: Path) -> Iterator[Target]:
    probed, plain, profile = Server(folder / "probed"), Server(folder / "plain"), folder / "profile"
    coverage = (DEEPPROF, "coverage", "-o", profile)
    for server in (probed, plain):
        with server.running():
            server.prepare()
    delays = [
        _seconds_to_start(probed, *coverage, "--") - _seconds_to_start(probed)
        for _ in range(_STARTS)
    ]
    yield Target("added to the server's start", statistics.median(delays), 3, unit=" s")

    # Two servers differ by their files and their memory, so they start anew and change places.
    ratios = [
        _throughput_ratio(*(probed, plain)[:: 1 if life % 2 else -1], coverage)
        for life in range(_LIVES)
    ]
    functions = report(profile)["functions"]
    yield Target("throughput against an unprobed server", statistics.median(ratios), least=0.98)
    yield results.error_of_median(ratios)
    own = [one for one in functions if one["module"].endswith("mariadbd")]
    yield Target("functions of mariadbd", len(own), unit="")
    yield Target("of those, hit", sum(one["hit"] is True for one in own), unit="")
    yield Target("not probed", sum(one["hit"] is None for one in own), unit="")

    seconds = statistics.median(_seconds_to_attach(probed, profile) for _ in range(_STARTS))
    yield Target("from `coverage -p` until all probes are in", seconds, 3, unit=" s")
    with probed.running():
        _require_a_call_a_row(probed, profile, "handler::ha_write_row")
        write_debug_file(_SERVER, folder / "debug")
        os.environ[DEBUG_FOLDERS_VARIABLE] = str(folder / "debug")
        _require_a_call_a_row(probed, profile, "ha_innobase::write_row")


def _ns(*command: object) -> float:
    return float(re.search(r"([\d.]+) ns", run(*command).stdout)[1])


def _counted_calls(folder: Path) -> Iterator[Target]:
    sleds = compile_program("counted.c", folder=folder / "sleds")
    stock = compile_program("counted.c", "-fno-xray-instrument", folder=folder / "stock")
    counting = (DEEPPROF, "coverage", "--counts", "-o", folder / "profile", "--")
    script = f"uprobe:{stock}:trivial /pid == cpid/ {{ @ = count(); }}"
    rounds = [
        (
            _ns(*counting, sleds, 2_000_000),
            _ns(*counting, stock, 2_000_000),
            _ns("bpftrace", "-e", script, "-c", f"{stock} 10000"),
            _ns(stock, 2_000_000),
        )
        for _ in range(5)
    ]
    require(calls_of(report(folder / "profile"), "trivial") == 30_000_000, "the count is exact")
    with_sleds, without, bpftrace, alone = map(statistics.median, zip(*rounds, strict=True))
    yield Target("a trivial call, alone", alone, unit=" ns")
    yield Target("counted, with sleds", with_sleds, 10, unit=" ns")
    yield Target("counted, without sleds", without, unit=" ns")
    ratio = bpftrace / without
    yield Target("counted by bpftrace, against deepprof without sleds", ratio, least=100)


def targets() -> Iterator[Target]:
    with tempfile.TemporaryDirectory() as folder:
        yield from _counted_calls(Path(folder))
        yield from _mariadb(Path(folder))


if __name__ == "__main__":
    results.publish("coverage", targets())
