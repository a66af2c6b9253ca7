"""What the hooks cost on this machine, measured on a small program that ships with the runtime."""

import contextlib
import subprocess

import numpy as np

from deepprof.model import tree
from deepprof.model.profile import Costs, Keep, Profile
from deepprof.record.plan.selection import Selection
from deepprof.record.process.launch import preloading
from deepprof.record.recording import Recording
from deepprof.record.shared.channel import open_channel
from deepprof.record.shared.clock import Clock
from deepprof.record.shared.options import Options
from deepprof.record.shared.shipping import shipped

_KINDS = ("bare", "counted", "timed", "empty")
_OPTIONS = Options(
    roots=[f"{kind}_root" for kind in _KINDS],
    output="",
    excludes=["counted_leaf"],
    adaptive=False,
    keep=Keep(slowest=0, sample=0, last=32),
)
_PATIENCE_SECONDS = 10


def _record(clock: Clock) -> Profile:
    command, selection = [shipped("calibration")], Selection(_OPTIONS.roots, _OPTIONS.excludes)
    with open_channel(_OPTIONS, clock, Costs()) as channel:
        recording = Recording(command, _OPTIONS, selection, channel, clock, Costs(), lambda _: None)
        recording.plans.start()
        quiet = subprocess.DEVNULL
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(
                command,
                env=preloading({}, channel),
                stdin=quiet,
                stdout=quiet,
                stderr=quiet,
                timeout=_PATIENCE_SECONDS,
                check=False,
            )
        recording.plans.stop()
        return recording.profile()


def calibrate(clock: Clock) -> Costs:
    """All zero if that program cannot be recorded, in which case the user's will not be either."""
    profile = _record(clock)
    nodes, calls = profile.tables.nodes, profile.tables.calls
    names = np.array([profile.functions[function].name for function in nodes["function"]], str)

    def durations(name: str) -> tree.Integers:
        return tree.integers(calls["duration_ns"][names[calls["node"]] == name])

    leaves = durations("timed_leaf")
    if not all(len(durations(f"{kind}_root")) for kind in _KINDS) or not len(leaves):
        return Costs()
    bare, counted, timed, empty = (float(np.median(durations(f"{k}_root"))) for k in _KINDS)
    laps = len(leaves) / len(durations("timed_root"))
    # The counter may tick in steps of 10 ns, so a short time is a mean, less what was interrupted.
    inside = float(leaves[leaves <= np.quantile(leaves, 0.99)].mean())
    unhooked = (bare - empty) / laps
    return Costs(
        timed_ns=max(timed - bare, 0) / laps,
        timed_inside_ns=max(inside - unhooked / 2, 0),
        counted_ns=max(counted - bare, 0) / laps,
        root_inside_ns=empty,
    )
