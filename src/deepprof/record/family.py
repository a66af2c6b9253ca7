"""Keeping a recording on the processes that were named, and with --children on their descendants.

A child that a recorded process forks records itself. All others need attaching to: those that were
there before, and those that have executed a program.

Whatever goes over all the processes holds the recording's lock. Beside a busy thread, each of its
many system calls would be followed by a wait for the interpreter.
"""

import os
import re
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress

from deepprof.errors import DeepprofError
from deepprof.model.warnings import warning
from deepprof.record.holders import Holders
from deepprof.record.kernel.sleepers import thread_name
from deepprof.record.members import Members
from deepprof.record.process import descriptors
from deepprof.record.process.control import controlling
from deepprof.record.process.lineage import with_descendants
from deepprof.record.process.liveness import has_runtime, is_running, living_folder
from deepprof.record.process.signals import STOPPING
from deepprof.record.process.target import Target
from deepprof.record.recording import Recording
from deepprof.record.roster import Roster
from deepprof.record.shared.channel import Channel
from deepprof.text import decoded, listing, printable

_FIRST_LOOKS = 3
_SETTLING_SECONDS = 0.05
_BETWEEN_LOOKS_SECONDS, _SHARE_OF_LOOKS = 0.2, 0.1
# How long forked children get to end their own recordings, and an exec to replace a process.
_PATIENCE_SECONDS = 0.5
_MOST_NAMED = 5


def _program_of(pid: int) -> tuple[int, int]:
    """It changes with most execs."""
    with suppress(OSError):
        return pid, os.stat(f"{living_folder(pid)}/exe").st_ino
    return pid, 0


def _await(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.005)


class Family:
    def __init__(
        self,
        roster: Roster,
        holders: Holders,
        members: Members,
        recording: Recording,
        channel: Channel,
    ) -> None:
        self.members, self.named = members, roster.named
        self.executed: dict[int, str] = {}
        """The program of each named process whose recording an exec has ended."""
        self._roster, self._holders = roster, holders
        self._recording, self._channel = recording, channel
        self._follows = bool(channel.header.settings.follow_children)
        self._living = roster.pids
        self._waiting = set(map(_program_of, roster.pids))
        self._passed_over: set[tuple[int, int]] = set()
        self._failures: dict[int, str] = {}
        self._joined_late: set[str] = set()
        self._without_root: set[str] = set()
        self._goes_on, self._due = False, 0.0

    def _recorded(self) -> set[int]:
        forked = self._recording.collector.pids() - self.members.by_pid.keys()
        return {*self.members.by_pid, *filter(is_running, filter(has_runtime, forked))}

    def _attach(self, pid: int) -> bool:
        """False if it has no use for a recording."""
        plans, name = self._recording.plans, printable(thread_name(pid, pid))
        with closing(Target(pid, plans.opened)) as target:
            program = tuple(target.modules())
        holds = self._holders.holds(program)
        if not self._holders.may_hold(program):
            self._without_root.add(name)
            return False
        if not self._roster.numbering.covers(pid):
            raise DeepprofError(f"process {pid} is in another pid namespace", "attach to it alone")
        if is_late := not self._channel.header.closing:
            descriptors.require(1, len(self.members.by_pid) + 1)
        self.members.start(pid, self._channel.descriptor, plans)
        self.executed.pop(pid, None)
        if is_late:
            self._joined_late.add(name)
        if holds and not self._holders.has_sites(program):
            raise DeepprofError(f"the root cannot be probed in process {pid}", "attach to it alone")
        return True

    def _try(self, pid: int) -> bool:
        try:
            return self._attach(pid)
        except DeepprofError as error:
            # One that has just been forked refuses, if it has begun to record itself.
            with self._recording.lock:
                refused = pid not in self.members.by_pid and pid in self._recorded()
            if is_running(pid) and not refused:
                self._failures[pid] = str(error)
            return False

    def _find_settled(self) -> list[tuple[int, int]]:
        """Those that need attaching to, and are seen for the second time. By then the loader has
        done its work, and a vfork child has left its parent's memory."""
        recorded = self._recorded()
        self._living = with_descendants([*self._living, *recorded])
        others = [_program_of(pid) for pid in self._living if pid not in recorded]
        self._passed_over.intersection_update(others)
        waited, self._waiting = self._waiting, set(others) - self._passed_over
        wrappers = {*self.named} & {*self._living} - self.executed.keys()
        self._goes_on = bool(recorded or self._waiting or wrappers)
        return [program for program in others if program in waited and program in self._waiting]

    def _attach_all(self, programs: list[tuple[int, int]]) -> None:
        for program in programs:
            if signal.sigpending() & STOPPING:
                return
            self._waiting.remove(program)
            if not self._try(program[0]):
                self._passed_over.add(program)

    def start(self) -> None:
        """While no invocation is admitted, and no other thread reads the recording."""
        roster, plans = self._roster, self._recording.plans
        for pid in roster.required:
            self.members.start(pid, self._channel.descriptor, plans)
        for _ in range(_FIRST_LOOKS * self._follows):
            self._attach_all(self._find_settled())
            if not self._waiting:
                break
            time.sleep(_SETTLING_SECONDS)
        if not self.members.by_pid:
            raise DeepprofError(next(iter(self._failures.values()), "no process was attached to"))

    def _executed_by(self, pid: int) -> str:
        """For one whose control thread has gone. Empty if it has simply ended."""
        _await(lambda: not (is_running(pid) and has_runtime(pid)))
        with suppress(OSError):
            if not has_runtime(pid):
                return printable(os.readlink(f"{living_folder(pid)}/exe"))
        return next((name for one, name in self._executions() if one == pid), "")

    def _note_gone(self) -> None:
        for pid in self.members.drop_gone():
            if pid in self.named and (program := self._executed_by(pid)):
                self.executed[pid] = program

    def look_around(self) -> None:
        """Call it often: it does nothing until a look is due, and does not wait for a save."""
        lock, began = self._recording.lock, time.thread_time()
        if time.monotonic() < self._due or not lock.acquire(timeout=_SETTLING_SECONDS):
            return
        try:
            self._note_gone()
            settled = self._find_settled() if self._follows else []
        finally:
            lock.release()
        pause = (time.thread_time() - began) / _SHARE_OF_LOOKS
        self._attach_all(settled)
        self._due = time.monotonic() + max(pause, _BETWEEN_LOOKS_SECONDS)

    def goes_on(self) -> bool:
        """False once nothing is left to record."""
        return self._goes_on or self.members.any_served()

    def _release_forked(self) -> None:
        """Those that have no keeper thread get a control thread, for as long as that takes."""
        forked = {*self._recorded(), *(pid for pid, _ in self._waiting)} - {*self.members.by_pid}

        def holding() -> Iterator[int]:
            return filter(is_running, filter(has_runtime, forked))

        _await(lambda: not any(holding()))
        for pid in holding():
            with suppress(DeepprofError), closing(Target(pid)) as target, controlling(target):
                pass

    def stop(self, say: Callable[[str], None]) -> None:
        """Under the recording's lock."""
        self._note_gone()
        if self._follows:
            self._channel.header.owner[0] = 0  # as if deepprof had gone, which keepers wait for
        self.members.stop(self._recording.plans, say)
        if self._follows:
            self._release_forked()

    def _executions(self) -> list[tuple[int, str]]:
        self._recording.read_rings()
        waits = self._recording.collector.waits
        return [(e.pid, decoded(e.name)) for e in (waits.executions.all if waits else ())]

    def warnings(self) -> Iterator[str]:
        """Once no other thread reads the recording."""
        alike: dict[str, list[int]] = {}
        for pid, text in self._failures.items():
            alike.setdefault(re.sub(r"\d+", "", text), []).append(pid)
        for pids in alike.values():
            shown = ", ".join(map(str, pids[:_MOST_NAMED])) + ", …" * (len(pids) > _MOST_NAMED)
            text = self._failures[pids[0]]
            yield warning("unattached", processes=len(pids), pids=shown, diagnosis=text)
        for pid, program in self.executed.items():
            yield warning("exec_ended", pid=pid, program=program)
        for pid in self.members.gave_up[:_MOST_NAMED]:
            yield warning("privileges_ended", pid=pid)
        seen = {name for _, name in self._executions()} if self._follows else set()
        if names := sorted(seen - self._without_root | self._joined_late):
            yield warning("executed", listing="\n".join(listing("", names, _MOST_NAMED)))
