"""`deepprof attach`, from finding the processes to the saved profile."""

import math
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace

from deepprof.model import atomic
from deepprof.model.profile import Profile
from deepprof.model.warnings import record_of, warning
from deepprof.record.driving import Driver
from deepprof.record.family import Family
from deepprof.record.holders import Holders
from deepprof.record.instrumenter import Instrumenter
from deepprof.record.kernel.perf_rings import usable_cpus
from deepprof.record.members import Members
from deepprof.record.plan.selection import Selection
from deepprof.record.process import descriptors
from deepprof.record.process.lineage import threads_of, with_descendants
from deepprof.record.process.liveness import is_running
from deepprof.record.process.signals import STOPPING
from deepprof.record.recording import Ending, Recording
from deepprof.record.roster import Roster, survey
from deepprof.record.run import Outcome, keep_up
from deepprof.record.shared.channel import Channel, open_channel
from deepprof.record.shared.clock import Clock
from deepprof.record.shared.options import Options
from deepprof.text import counted

DETACHED = "was left running"
_POLL_SECONDS, _POLL_SECONDS_IN_BUDGET = 0.02, 0.2
# How long the invocations that are open at the end get to finish.
_CLOSING_SECONDS = 0.5
# For each thread on each CPU: context switches and two timers, one of which can be done without.
_PERF_EVENTS = 3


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


def _observe(recording: Recording, roster: Roster) -> list[str]:
    """With the descriptors that the processes leave. Gives a warning if those are too few."""
    threads = [tid for pid in roster.readable for tid in threads_of(pid)]
    numbering = roster.numbering
    for_event = len(threads) * len(usable_cpus())
    with descriptors.set_aside(len(roster.pids) + descriptors.SPARE + 1):
        free = descriptors.free()
        if free > for_event:
            recording.observe(threads, numbering.inner if numbering.is_nested else None)
    if recording.collector.sampler or free > _PERF_EVENTS * for_event:
        return []
    limit = descriptors.limit()
    needed = limit - free + _PERF_EVENTS * for_event + descriptors.SPARE
    return [warning("descriptor_limit", limit=limit, threads=len(threads), needed=needed)]


@dataclass(frozen=True)
class Attachment:
    """A recording of running processes."""

    pid: int
    """The first that was named."""
    recording: Recording
    family: Family
    _channel: Channel
    _clock: Clock
    _running: ExitStack
    _say: Callable[[str], None]
    _warnings: list[str]

    def is_served(self) -> bool:
        """False once the processes have gone."""
        return self.family.goes_on()

    def _children_missed(self, profile: Profile) -> bool:
        header, named = self._channel.header, self.family.named
        idle = any(record_of(text).code == "root_never_called" for text in profile.warnings)
        if header.settings.follow_children or not idle:
            return False
        return bool(header.forks_begun or {*with_descendants(named)} - {*named})

    def finish(self, suggest_children: bool = False) -> Outcome:
        """Switches everything off, and saves the profile."""
        family = self.family
        self.recording.admit_no_more()
        if self.is_served():
            _await_open_invocations(self.recording)
        ticks = self._clock.ticks()
        with self.recording.lock:
            family.stop(self._say)
        self._running.close()
        words = DETACHED if is_running(self.pid) else "ended"
        words = "executed another program" if self.pid in family.executed else words
        words = "ended by SIGSYS" if self.pid in family.members.deaths else words
        warnings = [*self._warnings, *family.warnings()]
        profile = self.recording.profile(Ending(words, ticks, 0))
        if suggest_children and self._children_missed(profile):
            warnings.append(warning("has_children"))
        profile = replace(profile, warnings=[*profile.warnings, *warnings])
        return Outcome(0, profile, self.recording.output.save(profile))


@contextmanager
def attached(
    pid: int | Sequence[int],
    options: Options,
    say: Callable[[str], None],
    progress: Callable[[float, int], None] | None = None,
    instrumenter: Instrumenter | None = None,
) -> Iterator[Attachment]:
    """Call it on the main thread. It leaves the signals that end a recording blocked."""
    selection = Selection.of(options)
    atomic.check_writable(options.output)
    descriptors.raise_limit()
    holders = Holders(selection)
    roster = survey([pid] if isinstance(pid, int) else pid, holders, options.follow_children, say)
    if instrumenter:
        instrumenter.check(selection, may_turn_up=False)
    clock = Clock()
    # A thread that has been borrowed must not be left half way.
    signal.pthread_sigmask(signal.SIG_BLOCK, STOPPING)
    with closing(Members(options.follow_children)) as members, ExitStack() as held:
        memory = members.found(roster.required[0]) if roster.required else -1
        channel = held.enter_context(open_channel(options, clock, memory))
        recording = Recording(roster.command, options, selection, channel, clock, say)
        recording.collector.outer_pid = recording.plans.outer_pid = roster.numbering.outer
        recording.plans.opened |= roster.opened
        warnings = _observe(recording, roster)
        held.callback(recording.close)

        running = held.enter_context(ExitStack())
        if instrumenter:
            instrumenter.join(recording, members.by_pid[roster.named[0]].control.repatch)
        Driver(channel, clock, recording.plans).serve(running)
        family = Family(roster, holders, members, recording, channel)
        with recording.admitting_none():
            family.start()
            recording.catch_up()
            clock.start_run()
            keep_up(recording, instrumenter, running, say, progress)
        yield Attachment(roster.named[0], recording, family, channel, clock, running, say, warnings)


def attach(
    pid: int | Sequence[int],
    options: Options,
    duration_ns: int | None,
    say: Callable[[str], None],
    progress: Callable[[float, int], None] | None = None,
) -> Outcome:
    """Records until the time is up, the count is reached, a signal comes, or the processes go."""
    with attached(pid, options, say, progress) as attachment:
        first, *others = attachment.family.members.by_pid
        more = f" and {counted(len(others), 'other')}" * bool(others)
        say(f"recording process {first}{more}; press Ctrl-C to finish")
        deadline = math.inf if duration_ns is None else time.monotonic() + duration_ns / 1e9
        poll = _POLL_SECONDS_IN_BUDGET if options.max_overhead else _POLL_SECONDS
        while attachment.is_served() and (left := deadline - time.monotonic()) > 0:
            if attachment.recording.has_lost_its_roots:
                break
            if options.count and _invocations(attachment.recording) >= options.count:
                break
            if signal.sigtimedwait(STOPPING, min(left, poll)):
                break
            attachment.family.look_around()
        return attachment.finish(suggest_children=True)
