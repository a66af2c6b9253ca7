"""`deepprof attach`, from finding the process to the saved profile."""

import math
import platform
import resource
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress

from deepprof.binary import diagnosis
from deepprof.errors import DeepprofError
from deepprof.profile import atomic
from deepprof.record.autosave import Autosave
from deepprof.record.calibration import calibrate
from deepprof.record.channel import open_channel
from deepprof.record.clock import Clock
from deepprof.record.control import Control, GoneError, controlling
from deepprof.record.options import Options
from deepprof.record.recording import Ending, Recording
from deepprof.record.run import Outcome
from deepprof.record.selection import Selection
from deepprof.record.signals import STOPPING
from deepprof.record.target import Target

DETACHED = "was left running"
_POLL_SECONDS = 0.02
# How long the invocations that are open at the end get to finish.
_CLOSING_SECONDS = 0.5


def _check(target: Target, selection: Selection) -> list[str]:
    """Refuses before the process is touched. Gives what there is to say about the names."""
    modules = target.modules()
    executable = modules[0]
    if executable.machine != platform.machine():
        raise DeepprofError(f"{executable.path} is built for {executable.machine}")
    if not any(len(module.sleds) for module in modules):
        raise diagnosis.no_sleds(executable)
    messages = selection.add(modules)
    for choice in selection.roots + selection.excludes:
        excused = choice.without_sleds and choice in selection.excludes
        if choice.refusal or not (choice.matches or excused):
            raise selection.why_missing(choice)
    return messages


def _invocations(recording: Recording) -> int:
    with recording.lock:
        return recording.collector.invocations()


def _await_end(recording: Recording, control: Control, count: int | None, seconds: float) -> bool:
    """False if the process has gone."""
    deadline = time.monotonic() + seconds
    while control.is_served:
        left = deadline - time.monotonic()
        if left <= 0 or (count and _invocations(recording) >= count):
            return True
        if signal.sigtimedwait(STOPPING, min(left, _POLL_SECONDS)):
            return True
    return False


def _await_open_invocations(recording: Recording) -> None:
    deadline = time.monotonic() + _CLOSING_SECONDS
    while time.monotonic() < deadline:
        time.sleep(0.002)
        with recording.lock:
            if not recording.collector.any_open():
                return


def _record(
    target: Target, control: Control, recording: Recording, options: Options, seconds: float
) -> str:
    """Gives how it ended."""
    if not _await_end(recording, control, options.count, seconds):
        time.sleep(_POLL_SECONDS)
        return "ended" if target.has_ended else "ended, or executed another program"
    recording.admit_no_more()
    _await_open_invocations(recording)
    return DETACHED


def attach(
    pid: int,
    options: Options,
    duration_ns: int | None,
    say: Callable[[str], None],
    progress: Callable[[float, int], None] | None = None,
) -> Outcome:
    """Call it on the main thread. It leaves the signals that end a recording blocked."""
    selection = Selection(options.roots, options.excludes)
    atomic.check_writable(options.output)
    # The kernel's records take a descriptor for each thread on each CPU.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with closing(Target(pid)) as target, ExitStack() as held:
        for message in _check(target, selection):
            say(message)
        command, clock = target.command(), Clock()
        costs = calibrate(clock)
        # A thread that has been borrowed must not be left half way.
        signal.pthread_sigmask(signal.SIG_BLOCK, STOPPING)
        control, memory = held.enter_context(controlling(target))
        channel = held.enter_context(open_channel(options, clock, costs, memory))
        recording = Recording(command, options, selection, channel, clock, costs, say)
        recording.plans.module_at, recording.collector.only_pid = target.module_at, target.pid
        nested = target.local_tid(target.pid) != target.pid
        recording.observe(target.threads(), target.local_tid if nested else None)
        held.callback(recording.close)

        with ExitStack() as running:
            clock.start_run()
            for thread in (recording.plans, Autosave(recording, say, progress)):
                thread.start()
                running.callback(thread.stop)
            with suppress(GoneError):
                control.start()
            say(f"recording process {target.pid}; press Ctrl-C to finish")
            seconds = math.inf if duration_ns is None else duration_ns / 1e9
            ending = Ending(_record(target, control, recording, options, seconds), clock.ticks(), 0)
            try:
                control.stop()
            except DeepprofError as error:
                say(str(error))
        profile = recording.profile(ending)
    return Outcome(0, profile, recording.save(profile))
