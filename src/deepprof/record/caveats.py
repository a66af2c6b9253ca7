"""Putting into words whatever makes a profile less than whole and exact."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from deepprof.binary import diagnosis
from deepprof.binary.families import Ability, Family
from deepprof.binary.finding.x86_events import FIRST_SOUND_CLANG, is_event
from deepprof.binary.module import Module
from deepprof.binary.sites import EVENTS
from deepprof.model import tree
from deepprof.model.correction import true_ns
from deepprof.model.profile import Tables
from deepprof.record.collect.decode import PAST_DEPTH, PAST_PATHS, hidden_calls_of
from deepprof.record.collect.functions import FunctionTable
from deepprof.record.plan.selection import Choice, Selection
from deepprof.record.shared.layout import runtime
from deepprof.record.shared.options import Options
from deepprof.text import counted

NEVER_STARTED = (
    "the runtime never started in the program, so nothing was recorded\n"
    "  it needs glibc, LD_PRELOAD or libdeepprof.a, and access to /proc"
)
# More than this takes over a tenth of a second to search; `doctor` does.
_SMALL_DWARF = 16_000
_ROOT_ALONE_NS = 100
_STOPPED = "so recording stopped there and the program went on"
_FAULTS = {
    "MEMORY": f"the runtime could not get memory, {_STOPPED}: raise the program's memory limits",
    "MEMORY_LIMIT": f"the shared memory is full, {_STOPPED}: record less with --depth or --exclude",
    "PATCH_DENIED": f"the system denied making code writable, {_STOPPED}: "
    "lift MemoryDenyWriteExecute, or the SELinux or seccomp rule on mprotect",
    "SLEDS_DIFFER": "a module's sleds are not as its file has them, so it was not recorded: "
    "run it without a debugger, uprobes or XRAY_OPTIONS",
    "NO_STUBS": "there is no free memory within reach of a module, so it was not recorded",
    "NO_ANSWER": "a module was loaded while deepprof was stopped, so it was not recorded",
    "MODULE_LIMIT": f"modules after the first {runtime.DP_MAX_MODULES:,} were not recorded",
    "NO_LOADER_HOOK": "the loader cannot be patched, so libraries loaded later were not recorded",
    "NO_WATCHER": "no thread could be started to switch the sleds off, so they stayed on",
    "CALLS_DROPPED": "{count:,} calls were not recorded: a signal handler interrupted a hook, and "
    "then switched to another fiber or made more calls than can be queued",
    "NO_UNWINDING": "{count:,} calls were not recorded: -finstrument-functions needs unwind "
    "tables, so build with -fasynchronous-unwind-tables",
}


def faults(header: Any, texts: dict[str, str] = _FAULTS) -> Iterator[str]:
    for name, text in texts.items():
        fault = header.faults[getattr(runtime, f"DP_FAULT_{name}")]
        if fault.count:
            reason = f" ({os.strerror(fault.error)})" if 0 < fault.error < 256 else ""
            yield text.format(count=fault.count) + reason


def probe_faults(header: Any) -> Iterator[str]:
    return faults(header, _FAULTS | {"MEMORY_LIMIT": f"the shared memory is full, {_STOPPED}"})


def oddities(tally: Counter[str], options: Options) -> Iterator[str]:
    limits = options.limits
    for key, noun, text in (
        ("corrupt", "record", "in shared memory had been overwritten, and had to be left out"),
        (PAST_DEPTH, "call", f"over {limits.depth:,} deep: counted, untimed, under {PAST_DEPTH}"),
        (PAST_PATHS, "call", f"on paths with no room left: counted, untimed, under {PAST_PATHS}"),
        ("unfinished", "invocation", "had not returned: timed to when the process was last seen"),
        (
            "interrupted",
            "invocation",
            "left the thread on a fiber: timed only while running, with no band or timeline",
        ),
        (
            "guessed",
            "call",
            "may hang under the wrong caller, after a tail call into code without sleds: "
            "give that code sleds, or build with -fno-optimize-sibling-calls",
        ),
        (
            "cut short",
            "invocation",
            "ended unseen, and may have lasted longer than reported: give sleds to the function "
            "that the root ends in, or build with -fno-optimize-sibling-calls, a shared C++ "
            "runtime and a PLT",
        ),
        (
            "queued",
            "call",
            "not recorded: the program died in a signal handler that interrupted a hook",
        ),
        ("left running", "child", "still running when the recording ended"),
        ("lost track", "invocation", "never seen to finish: counted, but not in the percentiles"),
        (
            "not kept",
            "timeline",
            f"not kept: --keep-all stops at {limits.timeline_memory >> 20:,} MB",
        ),
    ):
        if tally[key]:
            yield f"{counted(tally[key], noun, 'children' if noun == 'child' else None)} {text}"


def economies(tables: Tables) -> Iterator[str]:
    """Where sampling may have hidden what the user is looking for."""
    nodes, parent = tables.nodes, tables.nodes["parent"]
    if len(nodes) and not nodes["calls"].any():
        yield "no invocation was chosen for recording: raise --sample or --max-overhead"
    if not nodes["untimed"].any():
        return
    true = true_ns(nodes)
    untimed = tree.sums_by(parent + 1, nodes["untimed"], len(nodes) + 1)[1:]
    own = tree.self_time(parent, true) * (untimed > 0)
    if (2 * own > true[parent < 0].sum()).any():
        yield (
            "most of the time is the self time of a function whose callees were timed on a sample, "
            "and may really be a few slow calls of those: --timing all would tell"
        )


def over_budget(tables: Tables, options: Options, duration_ns: int, threads: int) -> Iterator[str]:
    """--max-overhead can leave out the trees, but not the timing of each invocation."""
    share = int(tables.histogram["count"].sum()) * _ROOT_ALONE_NS / max(duration_ns * threads, 1)
    if options.max_overhead and share > options.max_overhead / 2:
        yield (
            f"--max-overhead was probably exceeded: timing so many invocations at the root takes "
            f"about {min(share, 1):.1%} of the run by itself; choose a rarer root"
        )


def unread(modules: Sequence[Module], options: Options) -> Iterator[str]:
    """What the program says, or was expected to, that is not in the profile."""
    for module in modules:
        left_off = is_event(module.sleds).sum() - np.isin(module.sites["kind"], EVENTS).sum()
        if left_off and module.machine != "x86_64":
            yield f"the events of {module.file_name} were not recorded: that needs x86-64"
        elif left_off:
            yield (
                f"{counted(int(left_off), 'event sled')} of {module.file_name} stayed off: clang "
                f"before {FIRST_SOUND_CLANG} makes ones that overwrite the program's data, and any "
                "version some that mix up their arguments"
            )
        if options.roots and Family.ENTRY_ONLY in module.families:
            number = counted(len(module.functions_without(Ability.TREES)), "function")
            yield (
                f"left out of trees: {number} of {module.file_name} with entry sleds alone\n"
                f"  to see them, {diagnosis.REBUILD}"
            )
    if options.tag and not any(module.tag_section for module in modules):
        yield "no invocation can match --tag, since the program does not include deepprof.h"


def inferences(tables: Tables) -> Iterator[str]:
    nodes = tables.nodes
    if inferred := int(nodes["inferred"].sum()):
        yield (
            f"{counted(inferred, 'call')} closed by inference: an exception, a longjmp, an exit or "
            "a tail call into code without sleds hid the return. Their times are marked ~"
        )


def _inlined_too(choice: Choice) -> Iterator[str]:
    modules = [
        m
        for m in dict.fromkeys(match.module for match in choice.matches)
        if m.symbols.dwarf_bytes < _SMALL_DWARF
    ]
    if note := diagnosis.inlined_too(choice.pattern, modules):
        yield note


def _idle_root(choice: Choice, nested: int) -> str:
    if nested:
        return (
            f"'{choice.pattern.text}' was called only inside other roots "
            f"({counted(nested, 'time')}), and is a part of their trees"
        )
    modules = list(dict.fromkeys(match.module for match in choice.matches))
    return str(diagnosis.never_called(choice.pattern, modules))


def about_names(
    selection: Selection,
    functions: FunctionTable,
    tables: Tables,
    tally: Counter[str],
    faulted: bool,
    tag: str | None = None,
) -> Iterator[str]:
    """For each name that came to less than it promised, the reason."""
    nodes = tables.nodes
    for choice in selection.roots:
        numbers = [functions.of_match(match) for match in choice.matches]
        own = np.isin(nodes["function"], numbers)
        if choice.refusal or not choice.matches:
            yield str(selection.why_missing(choice))
            continue
        if (own & (nodes["parent"] < 0)).any():
            yield from _inlined_too(choice)
        elif tag:
            yield f"'{choice.pattern.text}' was never called with a tag that matches '{tag}'"
        elif not faulted:
            hidden = sum(tally[hidden_calls_of(number)] for number in numbers)
            yield _idle_root(choice, int(nodes["calls"][own].sum()) + hidden)
        if choice.without_sleds:
            others = counted(len(choice.without_sleds), "function")
            yield (
                f"'{choice.pattern.text}' also names {others}"
                f" without a sled, such as {choice.without_sleds[0].name.signature}\n"
                f"  to record those too, compile with "
                + diagnosis.flags_like(choice.without_sleds[0].module)
            )
    for choice in selection.excludes:
        if choice.refusal or not (choice.matches or choice.without_sleds):
            yield f"--exclude left nothing out: {selection.why_missing(choice)}"
