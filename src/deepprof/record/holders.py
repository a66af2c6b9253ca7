"""Which of the running processes hold a root, and so are worth attaching to."""

import platform
from collections.abc import Sequence

from deepprof.binary.matching import find
from deepprof.binary.module import Module
from deepprof.errors import DeepprofError
from deepprof.record.plan.probing import is_of_system
from deepprof.record.plan.selection import Selection

Program = tuple[Module, ...]
"""What a process has loaded, with the executable first."""


class Holders:
    def __init__(self, selection: Selection) -> None:
        self.executables: set[Module] = set()
        """Of the processes that were found to hold one."""
        self._selection = selection
        self._names_root: dict[Module, bool] = {}

    def _has_name(self, module: Module) -> bool:
        if module not in self._names_root:
            try:
                found = any(find(root.pattern, [module])[1] for root in self._selection.roots)
            except DeepprofError:
                found = False
            self._names_root[module] = found and not module.is_loader_or_runtime
        return self._names_root[module]

    def _hosts(self, program: Program) -> list[Module]:
        """The system's libraries have many short names, and are not searched."""
        own = [m for m in program if m is program[0] or len(m.sleds) or not is_of_system(m)]
        return list(filter(self._has_name, own))

    def has_sites(self, program: Program) -> bool:
        """Whether a root of it can be recorded."""
        return any(map(self._selection.roots_in, program))

    def holds(self, program: Program) -> bool:
        if found := self.has_sites(program) or bool(self._hosts(program)):
            self.executables.add(program[0])
        return found

    def may_hold(self, program: Program) -> bool:
        """Another process of a holder's program may yet load the plugin that has the root."""
        return self.holds(program) or program[0] in self.executables

    def _add(self, program: Program) -> list[str]:
        selection, executable = self._selection, program[0]
        if executable.machine != platform.machine():
            raise DeepprofError(f"{executable.path} is built for {executable.machine}")
        selection.probing.executable, is_first = executable, not selection.modules
        messages = selection.add([module for module in program if module not in selection.modules])
        if not (is_first or self.has_sites(program)):
            selection.probing.want(self._hosts(program))
            messages += selection.look_in(program)
        return messages

    def select(self, named: Sequence[Program], others: Sequence[Program]) -> list[str]:
        """Refuses before any process is touched. Gives what there is to say about the names."""
        selection = self._selection
        holders = [program for program in dict.fromkeys([*named, *others]) if self.holds(program)]
        messages = [message for program in holders or named for message in self._add(program)]
        for choice in selection.roots + selection.excludes:
            excused = choice.without_sleds and choice in selection.excludes
            if not (choice.matches or choice.refusal or excused):
                messages += [m for program in named if holders for m in self._add(program)]
            if choice.refusal or not (choice.matches or excused):
                raise selection.why_missing(choice)
        return messages
