"""Compiling real programs, running deepprof on them, and reading what it says."""

import contextlib
import functools
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest
import warm_start

from deepprof.model.file import load
from deepprof.report.as_json import write_json

TOP = Path(__file__).resolve().parents[2]
TESTS = TOP / "tests"
DEEPPROF = str(Path(sys.executable).with_name("deepprof"))
SLEDS = ["-fxray-instrument", "-fxray-instruction-threshold=1"]
VERSIONS = (14, 19, 22)
PROFILE = "profile.deepprof"
_DEEPEST_PATH = 200
_PATIENCE_SECONDS = 120


def installed(command):
    """CI installs everything; elsewhere a system may not offer some package."""
    if not shutil.which(command):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{command} is not installed")
    return command


@functools.cache
def clang(version=None):
    if version:
        return installed(f"clang++-{version}")
    return subprocess.check_output([TOP / "scripts" / "find-clang"], text=True).strip()


def eventually(condition, what):
    """Waits for something that must happen. The limit is far beyond any machine's need."""
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.01)
    return result


class Report(dict):
    """What `report --json` prints."""

    @classmethod
    def of(cls, path):
        stream = io.BytesIO()
        write_json(stream, load(str(path)), "total")
        return cls(json.loads(stream.getvalue()))

    def by_path(self, key):
        totals, paths = Counter(), {None: ("", 0)}
        for node in self["nodes"]:
            path, depth = paths[node["parent"]]
            if depth < _DEEPEST_PATH:
                path = f"{path};{node['name']}" if depth else node["name"]
            paths[node["id"]] = path, depth + 1
            totals[path] += node[key]
        return dict(totals)

    @property
    def paths(self):
        return self.by_path("calls")

    @property
    def calls(self):
        totals = Counter()
        for function in self["functions"]:
            totals[function["name"]] += function["calls"]
        return totals

    @property
    def root(self):
        [root] = self["roots"]
        return root

    def warns(self, words):
        return any(words in warning for warning in self["warnings"])


class Workbench:
    """A folder to build and run in. Whatever it started is ended with it."""

    def __init__(self, folder):
        self.folder = folder
        self.toolchain = None
        """Of toolchains.py, in place of clang with XRay."""
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for process in self._started:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        for process in self._started:
            process.__exit__(None, None, None)

    def build(self, source, *flags, name="program", version=None, sleds=SLEDS, compiler=None):
        """`source` is a file under tests/, or else the code itself."""
        if "\n" in str(source):
            file = self.folder / f"{name}.cpp"
            file.write_text(f'#include "prelude.h"\n{source}')
        else:
            file = TESTS / source
        include = [f"-I{folder}" for folder in (TESTS / "programs", TOP / "native" / "include")]
        if self.toolchain and not compiler:
            compiler, sleds, link = self.toolchain
            flags = (*flags, *link)
        compiler = installed(compiler) if compiler else clang(version)
        command = [compiler, "-O2", *sleds, *include, file, "-pthread", *flags, "-o", name]
        subprocess.run(command, cwd=self.folder, check=True)
        return f"./{name}"

    def run(self, *command, env=None, **options):
        words, env = [str(word) for word in command], env or {}
        if words[0] == DEEPPROF and not options and warm_start.is_possible(env):
            return warm_start.run(words[1:], self.folder, env, _PATIENCE_SECONDS)
        options = {"stdin": subprocess.DEVNULL} | options if "input" not in options else options
        return subprocess.run(
            words,
            cwd=self.folder,
            env=os.environ | env,
            capture_output=True,
            text=True,
            errors="backslashreplace",
            timeout=_PATIENCE_SECONDS,
            check=False,
            **options,
        )

    def deepprof(self, *words, **options):
        done = self.run(DEEPPROF, *words, **options)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def start(self, *command, **options):
        """In a process group of its own, with pipes to all three streams."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            [str(word) for word in command],
            cwd=self.folder,
            text=True,
            bufsize=1,
            start_new_session=True,
            **pipes | options,
        )
        self._started.append(process)
        return process

    def report(self, name=PROFILE):
        return Report.of(self.folder / name)

    def profile(self, *command, options=(), roots=("root",), same_output=True, **keywords):
        """Also checks that the program ends and prints as it does alone."""
        named = [word for root in roots for word in ("--root", root)]
        profiled = self.deepprof("run", *named, *options, "--", *command, **keywords)
        if same_output:
            alone = self.run(*command, **keywords)
            assert (profiled.returncode, profiled.stdout) == (alone.returncode, alone.stdout), (
                profiled.stderr
            )
        assert (self.folder / PROFILE).exists(), profiled.stderr
        report = self.report()
        assert all(node["self_ns"] >= 0 for node in report["nodes"])
        report.process = profiled
        return report

    def covered(self, name=PROFILE):
        """What a coverage profile says of each function, by its short name."""
        profile = load(str(self.folder / name))
        pairs = zip(profile.functions, profile.coverage.functions, strict=True)
        return {function.name: covered for function, covered in pairs}

    def coverage(self, *command, options=(), **keywords):
        """Also checks that the program ends and prints as it does alone."""
        probed = self.deepprof("coverage", *options, "--", *command, **keywords)
        alone = self.run(*command, **keywords)
        assert (probed.returncode, probed.stdout) == (alone.returncode, alone.stdout), probed.stderr
        return self.covered()

    def refusal(self, *words, status=125, **options):
        """The message of a command that must fail without running anything."""
        done = self.deepprof(*words, **options)
        assert (done.returncode, done.stdout) == (status, ""), done.stderr
        return done.stderr
