"""The running processes that have a control thread for one recording."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple

from deepprof.errors import DeepprofError
from deepprof.record.driving import join
from deepprof.record.plan.server import PlanServer
from deepprof.record.process import seccomp
from deepprof.record.process.control import Control, controlling
from deepprof.record.process.target import Target


class Member(NamedTuple):
    target: Target
    control: Control
    held: ExitStack


class Members:
    def __init__(self, follow_children: bool) -> None:
        self.by_pid: dict[int, Member] = {}
        self.deaths: dict[int, str] = {}
        """What there is to say of each that a seccomp filter has killed."""
        self.gave_up: list[int] = []
        """Those whose control thread has ended because it could not shed its privileges."""
        self._follow_children = follow_children

    def _note_death(self, target: Target) -> None:
        if death := seccomp.death(target):
            self.deaths[target.pid] = death

    @contextmanager
    def _taking(self, pid: int, memory: int | None) -> Iterator[tuple[Member, int]]:
        """It stays a member unless the block fails."""
        with ExitStack() as held:
            target = held.enter_context(closing(Target(pid)))
            held.callback(self._note_death, target)
            control, memory = held.enter_context(controlling(target, memory))
            member = Member(target, control, held)
            yield member, memory
            self.by_pid[pid] = member._replace(held=held.pop_all())

    def found(self, pid: int) -> int:
        """Has the first make the shared memory, which takes no socket. Gives its descriptor."""
        with self._taking(pid, None) as (_, memory):
            return memory

    def _begin(self, member: Member, plans: PlanServer) -> None:
        join(member.target, member.control, plans)
        if self._follow_children:
            member.control.follow_children()

    def start(self, pid: int, memory: int, plans: PlanServer) -> None:
        if founder := self.by_pid.get(pid):
            self._begin(founder, plans)
        else:
            with self._taking(pid, memory) as (member, _):
                self._begin(member, plans)

    def any_served(self) -> bool:
        return any(member.control.is_served for member in self.by_pid.values())

    def drop_gone(self) -> list[int]:
        """Those that have ended, or executed another program."""
        gone = [pid for pid, member in self.by_pid.items() if not member.control.is_served]
        self.gave_up += [pid for pid in gone if self.by_pid[pid].control.gave_up]
        for pid in gone:
            self.by_pid.pop(pid).held.close()
        return [pid for pid in gone if pid not in self.gave_up]

    def stop(self, plans: PlanServer, say: Callable[[str], None]) -> None:
        for death in self.deaths.values():
            say(death)
        for target, control, _ in self.by_pid.values():
            try:
                control.stop()
                if control.has_stopped:
                    plans.take_out_pads(target)
                elif control.is_held_up:
                    say(f"process {target.pid} is held up: it switches off once it goes on")
            except DeepprofError as error:
                say(str(error))

    def close(self) -> None:
        with ExitStack() as held:
            for member in self.by_pid.values():
                held.enter_context(member.held)
