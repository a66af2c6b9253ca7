"""`deepprof attach`, from finding the process to the saved profile."""

import math
import platform
import resource
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from deepprof.errors import DeepprofError
from deepprof.model import atomic
from deepprof.record.driving import Driver
from deepprof.record.instrumenter import Instrumenter
from deepprof.record.plan.selection import Selection
from deepprof.record.process.control import Control, controlling
from deepprof.record.process.signals import STOPPING
from deepprof.record.process.target import Target
from deepprof.record.recording import Ending, Recording
from deepprof.record.run import Outcome, keep_up
from deepprof.record.shared.channel import open_channel
from deepprof.record.shared.clock import Clock
from deepprof.record.shared.options import Options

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
    selection.probing.executable = executable
    messages = selection.add(modules)
    for choice in selection.roots + selection.excludes:
        excused = choice.without_sleds and choice in selection.excludes
        if choice.refusal or not (choice.matches or excused):
            raise selection.why_missing(choice)
    return messages


def _invocations(recording: Recording) -> int:
    with recording.lock:
        return recording.collector.invocations()


def _await_open_invocations(recording: Recording) -> None:
    deadline = time.monotonic() + _CLOSING_SECONDS
    while time.monotonic() < deadline:
        time.sleep(0.002)
        with recording.lock:
            if not recording.collector.any_open():
                return


@dataclass(frozen=True)
class Attachment:
    """A recording of a running process."""

    target: Target
    recording: Recording
    _control: Control
    _clock: Clock
    _running: ExitStack
    _say: Callable[[str], None]

    def is_served(self) -> bool:
        """False once the process has gone."""
        return self._control.is_served

    def _wind_down(self) -> str:
        """Gives how it ended."""
        if not self.is_served():
            time.sleep(_POLL_SECONDS)
            return "ended" if self.target.has_ended else "ended, or executed another program"
        self.recording.admit_no_more()
        _await_open_invocations(self.recording)
        return DETACHED

    def finish(self) -> Outcome:
        """Switches everything off, and saves the profile."""
        ending = Ending(self._wind_down(), self._clock.ticks(), 0)
        try:
            self._control.stop()
            if ending.words == DETACHED:
                self.recording.plans.take_out_pads(self.target)
        except DeepprofError as error:
            self._say(str(error))
        self._running.close()
        profile = self.recording.profile(ending)
        return Outcome(0, profile, self.recording.save(profile))


@contextmanager
def attached(
    pid: int,
    options: Options,
    say: Callable[[str], None],
    progress: Callable[[float, int], None] | None = None,
    instrumenter: Instrumenter | None = None,
) -> Iterator[Attachment]:
    """Call it on the main thread. It leaves the signals that end a recording blocked."""
    selection = Selection.of(options)
    atomic.check_writable(options.output)
    # The kernel's records take a descriptor for each thread on each CPU.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with closing(Target(pid)) as target, ExitStack() as held:
        for message in _check(target, selection):
            say(message)
        if instrumenter:
            instrumenter.check(selection, may_turn_up=False)
        command, clock = target.command(), Clock()
        # A thread that has been borrowed must not be left half way.
        signal.pthread_sigmask(signal.SIG_BLOCK, STOPPING)
        control, memory = held.enter_context(controlling(target))
        channel = held.enter_context(open_channel(options, clock, memory))
        recording = Recording(command, options, selection, channel, clock, say)
        recording.collector.only_pid = target.pid
        nested = target.local_tid(target.pid) != target.pid
        recording.observe(target.threads(), target.local_tid if nested else None)
        held.callback(recording.close)

        running = held.enter_context(ExitStack())
        clock.start_run()
        if instrumenter:
            instrumenter.join(recording, control.repatch)
        keep_up(recording, instrumenter, running, say, progress)
        with recording.admitting_none():
            Driver(channel, clock, recording.plans).join(target, control, running)
        yield Attachment(target, recording, control, clock, running, say)


def attach(
    pid: int,
    options: Options,
    duration_ns: int | None,
    say: Callable[[str], None],
    progress: Callable[[float, int], None] | None = None,
) -> Outcome:
    """Records until the time is up, the count is reached, a signal comes, or the process goes."""
    with attached(pid, options, say, progress) as attachment:
        say(f"recording process {attachment.target.pid}; press Ctrl-C to finish")
        deadline = math.inf if duration_ns is None else time.monotonic() + duration_ns / 1e9
        while attachment.is_served() and (left := deadline - time.monotonic()) > 0:
            if options.count and _invocations(attachment.recording) >= options.count:
                break
            if signal.sigtimedwait(STOPPING, min(left, _POLL_SECONDS)):
                break
        return attachment.finish()
