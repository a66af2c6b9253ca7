"""The client's side of the Redis workload: a pipelined load, and the server's CPU time under it."""

import re
import subprocess
import time
from pathlib import Path

from benchmarks import sources
from benchmarks.workshop import run

# The server listens only on this socket, in its own working folder.
_SOCKET = "redis.socket"
SERVER_ARGUMENTS = f"--port 0 --unixsocket {_SOCKET}"
_COMMANDS = ("set", "get", "incr", "lpush", "hset")


def drive(
    folder: Path, requests: int, server: "subprocess.Popen[bytes]"
) -> dict[str, float] | None:
    """None if the server ended before it listened."""
    clients = sources.redis([])

    def ask(*words: str) -> str:
        return run(clients / "redis-cli", "-s", _SOCKET, *words, cwd=folder).stdout

    def cpu_seconds() -> float:
        return sum(map(float, re.findall(r"used_cpu_(?:sys|user):([\d.]+)", ask("info", "cpu"))))

    while not (folder / _SOCKET).exists():
        if server.poll() is not None:
            return None
        time.sleep(0.01)
    ask("config", "set", "save", "")
    before = cpu_seconds()
    run(
        *(clients / "redis-benchmark", "-s", _SOCKET, "-q", "-t", ",".join(_COMMANDS)),
        *("-n", requests // len(_COMMANDS), "-r", 100_000, "-c", 4, "-P", 50),
        cwd=folder,
    )
    seconds = cpu_seconds() - before
    ask("shutdown", "nosave")
    return {"seconds": seconds}
