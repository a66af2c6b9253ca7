"""The client's side of the PostgreSQL workload: pgbench's select, each on a new connection."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks import sources
from benchmarks.workshop import CACHE, SLEDS, run

_DATA = CACHE / "postgresql-data"
# The server listens only on a socket in its data folder.
SERVER_ARGUMENTS = f"-D {_DATA} -k {_DATA} -c listen_addresses= -c autovacuum=off -c fsync=off"
# PostgreSQL refuses to run as root. This user can still reach root's files.
_NOBODY = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
_KEEPING = ("--inh-caps=+dac_override,+perfmon", "--ambient-caps=+dac_override,+perfmon")
AS_USER = (*_NOBODY, *_KEEPING) * (os.geteuid() == 0)
_CLIENT = ("-h", _DATA, "-U", "bench", "postgres")


def server(flags: Sequence[str]) -> Path:
    programs = sources.postgresql(flags)
    if not (_DATA / "filled").exists():
        run("rm", "-rf", _DATA)
        run(*AS_USER, programs / "initdb", "-D", _DATA, "-U", "bench", "--no-locale")
        control = (*AS_USER, programs / "pg_ctl", "-D", _DATA)
        run(*control, "-o", SERVER_ARGUMENTS, "-l", _DATA / "log", "start")
        run(programs / "pgbench", "-i", *_CLIENT)
        run(*control, "stop")
        (_DATA / "filled").touch()
    return programs / "postgres"


def drive(
    folder: Path, requests: int, process: "subprocess.Popen[bytes]"
) -> dict[str, float] | None:
    """None if the server ended before it was ready."""
    while "ready to accept" not in (folder / "output").read_text():
        if process.poll() is not None:
            return None
        time.sleep(0.01)
    said = run(sources.postgresql(SLEDS) / "pgbench", "-n", "-S", "-C", "-t", requests, *_CLIENT)
    os.kill(int((_DATA / "postmaster.pid").read_text().split()[0]), signal.SIGINT)
    return {"seconds": float(re.search(r"latency average = ([\d.]+)", said.stdout)[1]) / 1e3}
