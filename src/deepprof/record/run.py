"""`deepprof run`, from checking the command to the saved profile."""

import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from deepprof.errors import DeepprofError
from deepprof.model.profile import Profile
from deepprof.model.warnings import warning
from deepprof.record import preflight
from deepprof.record.autosave import Autosave
from deepprof.record.driving import Command, Driver
from deepprof.record.instrumenter import Instrumenter
from deepprof.record.plan.selection import Selection
from deepprof.record.recording import Recording
from deepprof.record.shared.channel import open_channel
from deepprof.record.shared.clock import Clock
from deepprof.record.shared.options import Options
from deepprof.record.unfollowed import unfollowed


@dataclass(frozen=True)
class Outcome:
    status: int
    """The program's: negative if a signal killed it."""
    profile: Profile | None
    error: DeepprofError | None = None
    """Why no profile was saved."""


def _nothing_to_record(selection: Selection, options: Options, unmet: list[str]) -> list[str]:
    reasons = [str(selection.why_missing(choice)) for choice in selection.roots[:1]] + unmet
    if not any(len(module.sleds) for module in selection.modules):
        reasons.append(
            "a child is not seen if it is static, or is started without LD_PRELOAD or as another "
            "user"
            if options.follow_children
            else "with --no-children, a wrapper has to exec the program"
        )
    return reasons or ["the statements left no point"]


def keep_up(
    recording: Recording,
    instrumenter: Instrumenter | None,
    running: ExitStack,
    say: Callable[[str], None],
    progress: Callable[[float, int], None] | None,
) -> None:
    """Starts the threads that read what the program writes."""
    if instrumenter:
        running.enter_context(instrumenter.reading())
    autosave = Autosave(recording, say, progress)
    autosave.start()
    running.callback(autosave.stop)


def run(
    command: Sequence[str],
    options: Options,
    environment: Mapping[bytes, bytes],
    say: Callable[[str], None],
    progress: Callable[[float, int], None] | None = None,
    instrumenter: Instrumenter | None = None,
) -> Outcome:
    """Call it on the main thread. It leaves the signals that it forwards blocked."""
    selection = Selection.of(options)
    path = preflight.find_executable(command[0], environment)
    preflight.check_output(options.output, path)
    for message in preflight.check(path, environment, selection, instrumenter):
        say(message)

    clock = Clock()
    with open_channel(options, clock) as channel, ExitStack() as observed:
        recording = Recording(command, options, selection, channel, clock, say)
        if instrumenter:
            instrumenter.join(recording, None)
            instrumenter.execute_first()
        observed.callback(recording.close)

        def started(pid: int, running: ExitStack) -> None:
            recording.observe([pid])
            keep_up(recording, instrumenter, running, say, progress)

        status, ending = Driver(channel, clock, recording.plans).run(
            Command(path, command, environment, selection.modules),
            *(recording.collector, recording.lock, options.follow_children, say, started),
        )
        unmet = instrumenter.unmet() if instrumenter else []
        recording.read_rings()
        unseen: list[str] = [warning("sigsys")] * (status == -signal.SIGSYS)
        unseen += unfollowed(recording.collector, options.follow_children)
        has_points = instrumenter and recording.instrumentation().points
        if not (has_points or any(choice.matches for choice in selection.roots)):
            reasons = [*recording.problems(), *unseen]
            reasons += _nothing_to_record(selection, options, unmet)
            return Outcome(
                status, None, DeepprofError("\n  ".join(reasons), "no profile was written")
            )
        profile = recording.profile(ending)
    warnings = [warning("point_missing", diagnosis=text) for text in unmet]
    profile = replace(profile, warnings=[*profile.warnings, *unseen, *warnings])
    return Outcome(status, profile, recording.output.save(profile))
