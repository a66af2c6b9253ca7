"""Whether a program and its roots can be profiled on this machine, without running it."""

import mmap
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from deepprof.binary import diagnosis
from deepprof.binary.elf import NotElfError
from deepprof.binary.families import Ability
from deepprof.binary.matching import Match
from deepprof.binary.module import Module
from deepprof.binary.program import Program
from deepprof.binary.symbols import START_UP
from deepprof.errors import DeepprofError
from deepprof.record import caveats
from deepprof.record.awaiting import ending_words
from deepprof.record.kernel.perf_rings import NO_PERF
from deepprof.record.kernel.switches import Switches
from deepprof.record.plan.needs import graph_of
from deepprof.record.plan.selection import Choice, Selection
from deepprof.record.run import Outcome, run
from deepprof.record.shared.clock import Clock
from deepprof.record.shared.layout import RUNTIME_PATH, ffi, libc
from deepprof.record.shared.options import Options
from deepprof.text import counted

_GOOD_SHARE = 0.8
_FOR_TIMELINES = f"for the time of each call, and timelines, {diagnosis.REBUILD}"
_IF_IT_KILLS = "if it kills on a system call of the runtime's, allow those that limits.md lists"


class Finding(NamedTuple):
    verdict: Literal["ok", "note", "problem"]
    text: str


def _code_can_be_patched() -> bool:
    with open(RUNTIME_PATH, "rb") as file:
        try:
            page = mmap.mmap(file.fileno(), 1, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_EXEC)
        except OSError:
            return False
    everything = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
    return bool(libc.mprotect(ffi.from_buffer(page), 1, everything) == 0)


def _try_recording() -> Finding:
    """A real recording, of the `exit` of a Python that does nothing."""
    options = Options(["exit"], os.devnull, depth=1, modules=["libc[.-]*"], follow_children=False)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        outcome = run([sys.executable, "-ISc", ""], options, os.environb, lambda _: None)
    except DeepprofError as error:
        outcome = Outcome(0, None, error)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    if outcome.profile and not outcome.status and outcome.profile.tables.nodes["calls"].any():
        return Finding("ok", "a trial recording worked")
    reasons = outcome.profile.warnings if outcome.profile else [str(outcome.error)]
    ending = f", and its program {ending_words(outcome.status)}" * bool(outcome.status)
    return Finding("problem", "\n  ".join([f"a trial recording failed{ending}", *reasons]))


def check_machine() -> Iterator[Finding]:
    clock = Clock()
    if clock.use_counter:
        yield Finding("ok", f"the cycle counter is invariant, at {1 / clock.ns_per_tick:.3f} GHz")
    else:
        yield Finding("note", "the cycle counter is not used: clock_gettime makes each call dearer")
    try:
        Switches([os.getpid()], clock).close()
        yield Finding("ok", "the kernel gives out context switches")
    except OSError as error:
        yield Finding("note", NO_PERF.format(reason=error.strerror))
    if _code_can_be_patched():
        yield Finding("ok", "code can be patched")
    else:
        yield Finding(
            "problem",
            "code cannot be made writable\n"
            "  lift MemoryDenyWriteExecute, or the SELinux or seccomp rule on mprotect",
        )
    if "Seccomp:\t2" in Path("/proc/self/status").read_text(errors="replace"):
        yield Finding("note", f"programs started here inherit a seccomp filter\n  {_IF_IT_KILLS}")
    yield _try_recording()


def _check_module(module: Module) -> Iterator[Finding]:
    for family in module.families:
        text = f"{module.path} has {family.label}, which allow {family.allows}"
        if Ability.TREES in family.abilities:
            yield Finding("ok", text)
        else:
            yield Finding("note", f"{text}; for more it gets probes\n  {_FOR_TIMELINES}")
    sledded = len(np.unique(module.sleds["function"]))
    if module.symbols.stripped:
        yield Finding(
            "note",
            f"{module.path} has {counted(sledded, 'function')} with sleds, but is stripped\n"
            "  only exported functions have names: use an unstripped build, or its debug file",
        )
        return
    symbols = module.symbols
    bare = {
        address
        for address, name, has_sled in zip(
            symbols.addresses.tolist(), symbols.names, module.has_sled.tolist(), strict=True
        )
        if not has_sled and name not in START_UP
    }
    share = sledded / (sledded + len(bare))
    text = (
        f"{module.path}: {sledded:,} of {sledded + len(bare):,} functions have sleds ({share:.0%})"
    )
    if share >= _GOOD_SHARE or module.holds_runtime or module.is_rust:  # with a library linked in
        yield Finding("ok", text)
    else:
        yield Finding(
            "note",
            f"{text}\n  the others' time counts as their callers' own\n"
            f"  to see them, compile with {diagnosis.flags_like(module)}",
        )


def _may_be_called(module: Module, matches: Sequence[Match]) -> bool:
    """Any of those that are in this module: directly, through a pointer, or from another module."""
    if not (graph := graph_of(module)):
        return True
    reached = graph.starts[np.concatenate([graph.callees[graph.at_start == 1], graph.taken])]
    own = [match.address for match in matches if match.module is module]
    return bool(np.isin(own, reached).any())


def _check_root(choice: Choice, selection: Selection) -> Iterator[Finding]:
    if choice.refusal or not choice.matches:
        yield Finding("problem", str(selection.why_missing(choice)))
        return
    yield Finding("ok", choice.describe("root", choice.matches))
    for match in choice.without_sleds[:3]:
        flags = diagnosis.flags_like(match.module)
        yield Finding("note", f"{match.name.signature} has no sled: compile with {flags}")
    modules = list(dict.fromkeys(match.module for match in choice.matches))
    if note := diagnosis.inlined_too(choice.pattern, modules):
        yield Finding("note", note)
    elif not any(_may_be_called(module, choice.matches) for module in modules):
        yield Finding(
            "note",
            f"nothing is seen to call '{choice.pattern.text}'\n"
            f"  if its callers have inlined it, {diagnosis.KEEP_OUT_OF_LINE}",
        )
    elif not any(module.symbols.debug_path for module in modules):
        yield Finding(
            "note",
            f"whether '{choice.pattern.text}' is also inlined could not be checked\n"
            "  calls of such copies are not counted: a plain -g build would tell",
        )


def check_program(path: str, roots: Sequence[str]) -> Iterator[Finding]:
    selection = Selection(roots, [])
    try:
        program = Program.load(path)
    except NotElfError as error:
        raise DeepprofError(str(error), "`run` follows a script, but doctor cannot") from error
    if mistake := diagnosis.wrong_file(program):
        yield Finding("problem", str(mistake))
        return
    if obstacle := diagnosis.obstacle(program):
        yield Finding("problem", str(obstacle))
    loader = program.executable.interpreter
    if program.is_library:
        yield Finding("note", f"{path} is a library\n  give `run` the program that loads it")
    elif not os.access(path, os.X_OK):
        yield Finding("problem", f"{path} may not be executed\n  chmod +x it")
    elif loader and not os.path.exists(loader):
        yield Finding("problem", f"{path} needs the loader {loader}\n  install that")
    if program.is_static and program.executable.holds_runtime:
        yield Finding("ok", f"{path} is static, and holds the runtime")
    if not len(program.executable.sleds):
        yield Finding("note", f"{path} has no sleds, so it gets probes\n  {_FOR_TIMELINES}")
    if any("seccomp_load" in module.imports for module in program.modules):
        yield Finding("note", f"{path} may set a seccomp filter\n  {_IF_IT_KILLS}")
    for module in program.with_sleds:
        yield from _check_module(module)
    selection.probing.executable = program.executable
    selection.add(program.modules)
    for text in caveats.about_probes(selection):
        yield Finding("note", text)
    for choice in selection.roots:
        yield from _check_root(choice, selection)
