"""`deepprof coverage -p PID`."""

import math
import os
import platform
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress

import psutil

from deepprof.errors import DeepprofError
from deepprof.model import atomic
from deepprof.model.warnings import warning
from deepprof.record.attach import DETACHED
from deepprof.record.coverage.scope import Scope
from deepprof.record.coverage.tally import Tally
from deepprof.record.driving import Driver, join
from deepprof.record.process import descriptors, seccomp
from deepprof.record.process.control import Control, controlling
from deepprof.record.process.namespaces import Numbering
from deepprof.record.process.signals import STOPPING
from deepprof.record.process.target import Target
from deepprof.record.recording import Ending
from deepprof.record.run import Outcome
from deepprof.record.shared.channel import open_channel
from deepprof.record.shared.clock import Clock
from deepprof.record.shared.options import Options
from deepprof.text import counted, duration

_POLL_SECONDS = 0.1


def _children(pid: int) -> list[int]:
    with suppress(psutil.Error):
        return [child.pid for child in psutil.Process(pid).children() if child.pid != os.getpid()]
    return []


class _Attachments:
    """To a process and the descendants that it has already. Later ones inherit the probes."""

    def __init__(self, tally: Tally, options: Options, clock: Clock, held: ExitStack) -> None:
        self.controls: list[Control] = []
        self.longest_stop = 0.0
        self._tally, self._options, self._clock, self._held = tally, options, clock, held

    def add(self, target: Target) -> None:
        descriptors.require(0, len(self.controls) + 1)
        control, memory = self._held.enter_context(controlling(target))
        channel = self._held.enter_context(open_channel(self._options, self._clock, memory))
        server = self._tally.serve(channel)
        server.outer_pid = Numbering(target.pid).outer
        self.controls.append(control)
        Driver(channel, self._clock, server).serve(self._held)
        join(target, control, server)
        self.longest_stop = max(self.longest_stop, server.longest_stop)

    def add_children(self, pid: int) -> None:
        for child in _children(pid):
            with suppress(DeepprofError):
                target = self._held.enter_context(closing(Target(child)))
                try:
                    self.add(target)
                except DeepprofError as error:
                    if not target.has_ended:
                        self._tally.notes.append(warning("child_unattached", diagnosis=str(error)))
                self.add_children(child)


def cover_process(
    pid: int, scope: Scope, options: Options, duration_ns: int | None, say: Callable[[str], None]
) -> Outcome:
    """Records until the time is up, a signal comes, or the processes go. Call it on the main
    thread. It leaves the signals that end a recording blocked."""
    atomic.check_writable(options.output)
    descriptors.raise_limit()
    with closing(Target(pid)) as target, ExitStack() as held:
        modules = target.modules()
        if modules[0].machine != platform.machine():
            raise DeepprofError(f"{modules[0].path} is built for {modules[0].machine}")
        scope.add(modules)
        if scope.refusal or (scope.is_empty and scope.chosen and not _children(target.pid)):
            raise scope.refusal or scope.why_empty()
        clock = Clock()
        if notice := seccomp.notice(target):
            say(notice)
        tally = Tally(target.command(), scope, clock, options.output)
        tally.notes.append(warning("since_attaching"))
        for module in scope.chosen:
            tally.designs.of(module, running=True)

        signal.pthread_sigmask(signal.SIG_BLOCK, STOPPING)
        attachments = _Attachments(tally, options, clock, held)
        attachments.add(target)
        if options.follow_children:
            attachments.add_children(target.pid)
        if scope.is_empty and scope.chosen:
            raise scope.why_empty()
        if scope.is_empty:
            say("--module fits no file that is loaded so far; waiting for one")
        clock.start_run()
        controls, stop = attachments.controls, attachments.longest_stop
        say(
            f"recording process {target.pid}"
            + f" and {counted(len(controls) - 1, 'descendant')}" * (len(controls) > 1)
            + f", after stopping it for {duration(stop * 1e9)}" * bool(stop)
            + "; press Ctrl-C to finish"
        )
        deadline = math.inf if duration_ns is None else time.monotonic() + duration_ns / 1e9
        with tally.saving():
            while any(one.is_served for one in controls):
                left = deadline - time.monotonic()
                if left <= 0 or signal.sigtimedwait(STOPPING, min(left, _POLL_SECONDS)):
                    break
        words = DETACHED if controls[0].is_served else "ended, or executed another program"
        ending = Ending(words, clock.ticks(), 0)
        for control in controls:
            try:
                control.stop()
            except DeepprofError as error:
                say(str(error))
        if death := seccomp.death(target):
            say(death)
        if scope.is_empty:
            reasons = (str(scope.why_empty()), *tally.problems(), "no profile was written")
            return Outcome(0, None, DeepprofError(*reasons))
        profile = tally.profile(ending)
    return Outcome(0, profile, tally.output.save(profile))
