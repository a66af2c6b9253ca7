"""Which modules get probes."""

import contextlib
import fnmatch
import os
import re
from collections.abc import Callable, Sequence

import numpy as np

from deepprof.binary.async_functions import bodies_named, pollers_of
from deepprof.binary.families import Ability
from deepprof.binary.finding.subject import Subject
from deepprof.binary.library_calls import WATCHED
from deepprof.binary.matching import find
from deepprof.binary.module import Module
from deepprof.binary.patterns import Pattern
from deepprof.binary.probes.entries import is_language_runtime
from deepprof.binary.sites import HANDING_OVER
from deepprof.binary.stock import design_probes
from deepprof.binary.stock.design import Scope
from deepprof.binary.symbols import read_exports
from deepprof.errors import DeepprofError
from deepprof.model.warnings import warning
from deepprof.record.shared.unwind_table import UnwindTable

_SYSTEM = re.compile(r"(/usr)?/(lib\w*|s?bin)/")
_OPENMP = re.compile(r"lib(gomp|i?omp5?)[-.]")
_MOST_ROOTS_WITH_RETURNS = 64


def is_of_system(module: Module) -> bool:
    return bool(_SYSTEM.match(os.path.realpath(module.path))) or is_language_runtime(module)


class Probing:
    def __init__(
        self, globs: Sequence[str] = (), library_calls: bool = False, follows: bool = False
    ) -> None:
        self.globs, self._library_calls, self._follows = globs, library_calls, follows
        self.executable: Module | None = None
        """Of the process whose modules are being added."""
        self.running: set[Module] = set()
        """Those that threads may be inside, and that cannot be stopped."""
        self.planned: set[Module] = set()
        """Those whose sites cannot change any more."""
        self.problems: list[str] = []
        self.is_wanted = False
        """Whether a name has needed a probe."""
        self._chosen: set[Module] = set()
        self._exports: dict[tuple[Module, bool], set[str]] = {}
        self._scopes: dict[Module, Scope] = {}

    def fits(self, glob: str, module: Module) -> bool:
        return any(fnmatch.fnmatchcase(name, glob) for name in (module.file_name, module.path))

    def _is_asked_for(self, module: Module) -> bool:
        return any(self.fits(glob, module) for glob in self.globs)

    def is_own(self, module: Module) -> bool:
        return module is self.executable or not is_of_system(module) or self._is_asked_for(module)

    def hosts(
        self, modules: Sequence[Module], holds: Callable[[Module], bool], may_turn_up: bool
    ) -> list[Module]:
        """Those of the modules that hold a function: the program's own, or else the system's. While
        more may turn up, the C library's many short names are left to those."""

        def holding(module: Module, fetching: bool) -> bool:
            with contextlib.suppress(DeepprofError):
                return holds(module) or (fetching and module.fetch_names() and holds(module))
            return False

        modules = [module for module in modules if not module.is_loader_or_runtime]
        others = [m for m in modules if not (may_turn_up and is_language_runtime(m))]
        return [m for m in modules if self.is_own(m) and holding(m, True)] or [
            m for m in others if not self.is_own(m) and holding(m, not may_turn_up)
        ]

    def want(self, hosts: Sequence[Module]) -> None:
        """These, and from now on the program's own modules."""
        if hosts:
            self.is_wanted = True
            self._chosen.update([*hosts, self.executable] if self.executable else hosts)

    def _has_functions_probed(self, module: Module) -> bool:
        own = self.is_wanted and not is_of_system(module)
        return own or module in self._chosen or self._is_asked_for(module)

    def _hands_work_over(self, module: Module) -> bool:
        """The threads of an OpenMP runtime outlast the region that starts them."""
        if not self._follows or _OPENMP.match(module.file_name):
            return False
        with contextlib.suppress(DeepprofError):
            return any(WATCHED.get(name) in HANDING_OVER for name in module.imports)
        return False

    def _probe(self, module: Module, scope: Scope, roots: Sequence[Pattern]) -> None:
        module.fetch_names()
        named = [match for root in roots for match in find(root, [module])[1]]
        named += [match for root in roots for match in bodies_named(root, [module])]
        polled = [poller.function for own in pollers_of(named).values() for poller in own]
        found = {match.address for match in (*named, *polled)}
        scope = scope._replace(roots=sorted(found)[:_MOST_ROOTS_WITH_RETURNS])
        with module.open() as elf:
            if elf.identity != module.identity:
                raise DeepprofError(f"{module.path} has been replaced since the program loaded it")
            subject = Subject(elf)
            subject.symbols = module.symbols
            sledded = np.setdiff1d(
                module.compiled.sleds["function"], module.functions_without(Ability.ENDS)
            )
            design = design_probes(subject, scope, sledded, UnwindTable(elf).is_frameless)
            module.set_probes(subject, design)

    def _exports_in_trees(self, module: Module, is_probed: bool) -> set[str]:
        if (module, is_probed) not in self._exports:
            self._exports[module, is_probed] = set()
            with contextlib.suppress(DeepprofError), module.open() as elf:
                among = None if is_probed else module.sleds["function"]
                self._exports[module, is_probed] = read_exports(elf, among)
        return self._exports[module, is_probed]

    def apply(self, modules: Sequence[Module], roots: Sequence[Pattern]) -> list[Module]:
        """Gives those of the program's modules that have changed."""
        modules = [module for module in modules if not module.is_loader_or_runtime]
        probed = [module for module in modules if self._has_functions_probed(module)]
        counted = set[str]()
        for module in modules if probed or self._library_calls else ():
            counted |= self._exports_in_trees(module, module in probed)
        changed = []
        for module in modules:
            calls = self._library_calls and (module in probed or len(module.sleds) > 0)
            scope = Scope(module in probed, calls, module not in self.running, counted)
            known = (False, False) if not self._hands_work_over(module) else None
            known = self._scopes[module][:2] if module in self._scopes else known
            if module in self.planned or scope[:2] == known:
                continue
            self._scopes[module] = scope
            try:
                self._probe(module, scope, roots)
                changed.append(module)
            except DeepprofError as error:
                self.problems.append(warning("module_unread", diagnosis=str(error)))
        return changed
