"""Runs the deepprof command in a fork of a Python that has done the imports already.

They are most of a short run's time, and the tests make thousands of runs. Each is still a process
of its own. Tests that need their own environment, input or signals start the installed command.
"""

import atexit
import contextlib
import functools
import gc
import importlib
import json
import os
import select
import signal
import subprocess
import sys
import tempfile

_IMPORTED = (
    "cli.main",
    "api.profile",
    "record.run",
    "record.attach",
    "report.terminal",
    "binary.stock.x86",
)
_COMMON_VARIABLES = {"DEEPPROF_CLOCK", "DEEPPROF_PERF"}


def _environment():
    return {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}


_AT_FIRST = _environment()


def is_possible(variables):
    """deepprof hands on the environment that its process began with, so each needs a server."""
    return _environment() == _AT_FIRST and variables.keys() <= _COMMON_VARIABLES


@functools.cache
def _server(**variables):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    env = os.environ | variables
    server = subprocess.Popen([sys.executable, "-P", __file__], bufsize=0, env=env, **pipes)
    atexit.register(server.communicate)
    return server


def run(words, folder, variables, timeout):
    """As subprocess.run, with no input and captured text."""
    server = _server(**variables)
    output = functools.partial(tempfile.TemporaryFile, "w+", errors="backslashreplace")
    with output() as out, output() as err:
        files = [f"/proc/{os.getpid()}/fd/{file.fileno()}" for file in (out, err)]
        server.stdin.write(json.dumps([words, str(folder), files]).encode() + b"\n")
        pid, ended = int(server.stdout.readline()), False
        try:
            ended = select.select([server.stdout], [], [], timeout)[0]
        finally:
            if not ended:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            status = int(server.stdout.readline())
        if not ended:
            raise subprocess.TimeoutExpired(words, timeout, out.read(), err.read())
        return subprocess.CompletedProcess(words, status, out.read(), err.read())


def _serve():
    """Returns only in a child, with its request."""
    for line in iter(sys.stdin.buffer.readline, b""):
        if not (pid := os.fork()):
            return json.loads(line)
        os.write(1, b"%d\n" % pid)
        os.write(1, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    sys.exit()


def _main():
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as the command does before it imports numpy
    modules = [importlib.import_module(f"deepprof.{name}") for name in _IMPORTED]
    gc.freeze()
    words, folder, files = _serve()
    os.chdir(folder)
    for number, path in enumerate([os.devnull, *files]):
        opened = os.open(path, os.O_WRONLY | os.O_APPEND if number else os.O_RDONLY)
        os.dup2(opened, number)
        os.close(opened)
    return modules[0].main(words)


if __name__ == "__main__":
    sys.exit(_main())
