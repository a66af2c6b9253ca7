"""Running a command by itself or under deepprof, and measuring what that takes."""

import contextlib
import os
import resource
import select
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import psutil

from deepprof.errors import DeepprofError
from deepprof.model.file import load
from deepprof.model.profile import invocation_counts
from deepprof.record.shared.linux import pidfd_open

_REFUSALS = (125, 126, 127)
_FIRST_LOOK_SECONDS, _LAST_LOOK_SECONDS = 0.002, 0.05


@dataclass(frozen=True)
class Trial:
    """The program's own use, and then deepprof's. Memory is None if it ended before being seen."""

    wall_ns: int
    cpu_ns: int
    peak_bytes: int | None
    own_cpu_ns: int = 0
    own_peak_bytes: int | None = None
    calls: int = 0
    """Recorded under the roots."""
    invocations: int = 0


def _look(process: psutil.Process, profiled: bool) -> tuple[int, int]:
    """The resident memory of the program with its children, and of deepprof."""
    program = own = 0
    with contextlib.suppress(psutil.Error):
        family = [process, *process.children(recursive=True)]
        ours = process.cmdline() if profiled else None
        for member in family:
            size, words = member.memory_info().rss, member.cmdline()
            if member is process and profiled:
                own = size
            elif words != ours and not (profiled and words == ["cat"]):
                program += size
    return program, own


@contextlib.contextmanager
def _ending_with_us(child: "subprocess.Popen[bytes]") -> Iterator[None]:
    try:
        yield
    except BaseException:
        child.terminate()
        raise


def _measure(
    command: Sequence[str], environment: Mapping[bytes, bytes], shown: str, profiled: bool
) -> Trial:
    quiet, peaks, pause = subprocess.DEVNULL, (0, 0), _FIRST_LOOK_SECONDS
    with tempfile.TemporaryFile() as errors:
        used, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter_ns()
        try:
            child = subprocess.Popen(
                command, env=environment, stdin=quiet, stdout=quiet, stderr=errors
            )
        except OSError as error:
            raise DeepprofError(
                f"cannot run {shown}: {error.strerror}", "check its path"
            ) from error
        with child, open(pidfd_open(child.pid), "rb") as ended, _ending_with_us(child):
            process = psutil.Process(child.pid)
            while not select.select([ended], [], [], pause)[0]:
                program, own = _look(process, profiled)
                peaks = max(peaks[0], program), max(peaks[1], own)
                pause = min(1.5 * pause, _LAST_LOOK_SECONDS) if peaks[0] else pause
            wall = time.perf_counter_ns() - start
        if child.returncode:
            errors.seek(max(errors.tell() - 2000, 0))
            said = errors.read().decode(errors="replace").strip().split("\n")[-8:]
            if profiled and child.returncode in _REFUSALS:
                raise DeepprofError("\n".join(said).rpartition("deepprof: ")[2])
            raise DeepprofError(
                f"{shown} ended with status {child.returncode}, so its time means nothing",
                *filter(None, said),
                "it has to succeed each time it is run, with nothing on its stdin",
            )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - used.ru_utime - used.ru_stime
    return Trial(wall, round(cpu * 1e9), peaks[0] or None, own_peak_bytes=peaks[1] or None)


def alone(command: Sequence[str], environment: Mapping[bytes, bytes]) -> Trial:
    return _measure(command, environment, shlex.join(command), profiled=False)


def profiled(
    command: Sequence[str], options: Sequence[str], environment: Mapping[bytes, bytes]
) -> Trial:
    """`options` are those of `deepprof run`."""
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "profile")
        deepprof = [sys.executable, "-P", "-m", "deepprof", "run", *options, "-o", path, "--"]
        whole = _measure(
            [*deepprof, *command],
            environment,
            f"{shlex.join(command)}, when profiled,",
            profiled=True,
        )
        profile = load(path)
    if not len(profile.tables.nodes):
        raise DeepprofError(*"\n".join(profile.warnings).split("\n  "))
    return Trial(
        wall_ns=profile.run.duration_ns,
        cpu_ns=profile.run.cpu_ns,
        peak_bytes=whole.peak_bytes,
        own_cpu_ns=whole.cpu_ns - profile.run.cpu_ns,
        own_peak_bytes=whole.own_peak_bytes,
        calls=int(profile.tables.nodes["calls"][profile.tables.nodes["parent"] >= 0].sum()),
        invocations=int(invocation_counts(profile.tables).sum()),
    )


def interleaved(
    variants: Mapping[str, Callable[[], Trial]], rounds: int, progress: Callable[[int, str], None]
) -> dict[str, list[Trial]]:
    """Each round starts with the next variant. Round 0 warms the caches and is thrown away."""
    names, trials = list(variants), {name: list[Trial]() for name in variants}
    for number in range(rounds + 1):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            progress(number, name)
            trials[name].append(variants[name]())
    return {name: results[1:] for name, results in trials.items()}
