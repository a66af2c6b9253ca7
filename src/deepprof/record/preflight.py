"""Refusing, before anything runs, a command that is known to give an empty profile."""

import os
import shutil
from collections.abc import Mapping

from deepprof.binary import diagnosis
from deepprof.binary.elf import NotElfError
from deepprof.binary.program import Program
from deepprof.errors import CANNOT_RUN, NOT_FOUND, DeepprofError, LaunchError
from deepprof.model import atomic
from deepprof.record.instrumenter import Instrumenter
from deepprof.record.plan.selection import Selection


def find_executable(name: str, environment: Mapping[bytes, bytes]) -> str:
    search = os.fsdecode(environment.get(b"PATH", os.defpath.encode()))
    path = shutil.which(name, path=search) or shutil.which(name, os.F_OK, search)
    if path is None and not ("/" in name and os.path.exists(name)):
        nearby = "/" not in name and os.path.isfile(name)
        raise LaunchError(
            NOT_FOUND,
            f"command not found: {name}",
            f"for the file in this folder, write ./{name}" if nearby else "check its name and path",
        )
    if path is None:
        raise LaunchError(
            CANNOT_RUN, f"cannot run {name}: it is a folder", "name the program in it"
        )
    if not os.access(path, os.X_OK):
        raise LaunchError(
            CANNOT_RUN, f"cannot run {path}: it is not executable", f"chmod +x {path}"
        )
    return path


def check_output(output: str, program: str) -> None:
    if os.path.exists(output) and os.path.samefile(output, program):
        raise DeepprofError(f"{output} is the program itself", "give -o another name")
    atomic.check_writable(output)


def check(
    path: str,
    environment: Mapping[bytes, bytes],
    selection: Selection,
    instrumenter: Instrumenter | None = None,
) -> list[str]:
    """Adds the program's modules to the selection, and gives what there is to say about them."""
    try:
        program = Program.load(path, environment)
    except NotElfError:
        # A script: whatever it starts is followed.
        return instrumenter.check(selection, may_turn_up=True) if instrumenter else []
    may_turn_up = program.may_run_other_code
    selection.probing.executable = program.executable
    messages = selection.add(program.modules, may_turn_up)
    if (program.with_sleds or not may_turn_up) and (obstacle := diagnosis.obstacle(program)):
        raise obstacle
    for choice in selection.roots + selection.excludes:
        if choice.refusal:
            raise choice.refusal
        if choice.matches or (choice.without_sleds and choice in selection.excludes):
            continue
        if may_turn_up and not program.with_sleds:
            continue  # a wrapper, or an interpreter
        problem = selection.why_missing(choice)
        if choice.without_sleds or not may_turn_up:
            raise problem
        messages.append(f"{problem}\n  running it anyway: it may be in a plugin or a child process")
    if instrumenter:
        messages += instrumenter.check(selection, may_turn_up)
    return messages
