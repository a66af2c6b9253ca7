"""A program as the loader will put it together: its executable and the libraries that it needs."""

import contextlib
import os
import platform
import re
import stat
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from deepprof.binary import library_calls
from deepprof.binary.elf import SHT_NOBITS
from deepprof.binary.module import Module
from deepprof.binary.symbols import read_exports
from deepprof.errors import DeepprofError

_LISTED_PATH = re.compile(r"^\t(?:.* => )?(.*/.*) \(0x[0-9a-f]+\)$", re.MULTILINE)


def _library_paths(
    executable: Module, environment: Mapping[bytes, bytes] | None
) -> tuple[list[str], str]:
    """Also gives the loader's complaint, if it has one.

    Asks the system's loader, which runs none of the program's code for this.
    """
    if executable.machine != platform.machine():
        return [], ""
    with open("/proc/self/maps", encoding="utf-8", errors="replace") as maps:
        loader = re.search(r"/\S*/ld-\S*\.so\S*", maps.read())
    if not loader:
        return [], ""
    try:
        listed = subprocess.run(
            [loader[0], "--list", os.path.realpath(executable.path)],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=30,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired):
        return [], ""
    complaint = re.search(
        r"loading shared libraries: (.*cannot open shared.*)", os.fsdecode(listed.stderr)
    )
    return _LISTED_PATH.findall(os.fsdecode(listed.stdout)), complaint[1] if complaint else ""


@dataclass(frozen=True)
class Program:
    modules: list[Module]
    """The executable first."""
    unloadable: str = ""
    """The library that the loader cannot find, in its words."""

    @classmethod
    def load(cls, path: str, environment: Mapping[bytes, bytes] | None = None) -> "Program":
        modules = [Module(path)]
        libraries, complaint = (
            _library_paths(modules[0], environment) if modules[0].interpreter else ([], "")
        )
        for library in libraries:
            try:
                modules.append(Module(library))
            except DeepprofError:
                continue  # reported if the program really loads it
        return cls(modules, complaint)

    @property
    def executable(self) -> Module:
        return self.modules[0]

    @property
    def with_sleds(self) -> list[Module]:
        return [module for module in self.modules if len(module.sleds)]

    @cached_property
    def is_debug_file(self) -> bool:
        """It has the section headers of a program, but not its code."""
        with self.executable.open() as elf:
            return any(s.name == ".text" and s.type == SHT_NOBITS for s in elf.sections)

    @cached_property
    def is_loader(self) -> bool:
        if self.executable.interpreter is not None or self.executable.holds_runtime:
            return False
        with self.executable.open() as elf:
            return "__tls_get_addr" in read_exports(elf, None)

    @property
    def is_static(self) -> bool:
        return self.executable.interpreter is None and not (self.is_library or self.is_loader)

    @property
    def is_library(self) -> bool:
        return self.executable.interpreter is None and not self.executable.has_entry_point

    @property
    def _may_gain_privileges(self) -> bool:
        return not os.statvfs(self.executable.path).f_flag & os.ST_NOSUID

    @property
    def gains_capabilities(self) -> bool:
        with contextlib.suppress(OSError):
            granted = os.getxattr(self.executable.path, "security.capability")
            return bool(granted and os.getuid()) and self._may_gain_privileges
        return False

    @property
    def uses_musl(self) -> bool:
        return "ld-musl" in (self.executable.interpreter or "")

    @property
    def changes_user(self) -> bool:
        status = os.stat(self.executable.path)
        return self._may_gain_privileges and bool(
            (status.st_mode & stat.S_ISUID and status.st_uid != os.getuid())
            or (status.st_mode & stat.S_ISGID and status.st_gid != os.getgid())
        )

    @property
    def may_run_other_code(self) -> bool:
        """Whether it can load a plugin or start a program, where a root might yet turn up."""
        if self.is_static:
            return not self.with_sleds and "execve" in self.executable.symbols.names
        # Every program has libraries that can; what counts is its own code, or an interpreter's.
        own = [
            m for m in self.modules if m is self.executable or len(m.sleds) or not self.with_sleds
        ]
        return self.can_run_other_code(own)

    @staticmethod
    def can_run_other_code(modules: Sequence[Module]) -> bool:
        return any(
            name in library_calls.LOADS_CODE or library_calls.RUNS_PROGRAMS.fullmatch(name)
            for module in modules
            for name in module.imports
        )
