"""What makes a profile less than whole and exact: a code for each cause, and its sentence.

`warning("unfinished", count=2)` is the string "2 invocations had not returned: ...". It also
remembers its code and arguments, which the file stores and merging adds up.
"""

import string
from dataclasses import dataclass
from typing import Any, Self

from deepprof.text import counted, printable

Argument = int | float | str

TEXT = "text"
"""The code of a warning that is only a sentence, such as one that a program added."""
_LARGEST = 2**62
_STOPPED = "so recording stopped there and the program went on"

# `{count:#call}` is "1 call" or "2 calls". An `error` is empty, or the system's words in brackets.
# A `diagnosis` is the whole message of an error.
SUMMED = {
    "only_counted": "{count:#invocation} counted but not timed, to keep within --max-overhead: "
    "percentiles are estimated from a random share, and the histogram has only that share",
    "corrupt": "{count:#record} in shared memory had been overwritten, and had to be left out",
    "past_depth": "{count:#call} over {limit:,} deep: counted, untimed, under "
    "(past the depth limit)",
    "past_paths": "{count:#call} on paths with no room left: counted, untimed, under "
    "(past the path limit)",
    "unfinished": "{count:#invocation} had not returned: timed to when the process was last seen",
    "interrupted": "{count:#invocation} left the thread on a fiber: timed only while running, "
    "with no band or timeline",
    "unbanded": "{count:#invocation} had too many polls to keep apart: counted and timed, but in "
    "no band of `explain`{error}",
    "guessed": "{count:#call} may hang under the wrong caller, after a tail call into code that is "
    "not in the tree: add its library with --module, or build with -fno-optimize-sibling-calls",
    "cut_short": "{count:#invocation} ended unseen, and may have lasted longer than reported: take "
    "a caller as the root, or build with -fno-optimize-sibling-calls and a shared C++ runtime",
    "queued": "{count:#call} not recorded: the program died in a signal handler that interrupted "
    "a hook",
    "left_running": "{count:#child/children} still running when the recording ended",
    "lost_track": "{count:#invocation} never seen to finish: counted, but not in the percentiles",
    "not_kept": "{count:#timeline} not kept: --keep-all stops at {megabytes:,} MB",
    "inferred": "{count:#call} closed by inference: an exception, a longjmp, an exit or a tail "
    "call into code without sleds hid the return. Their times are marked ~",
    "calls_dropped": "{count:,} calls were not recorded: a signal handler interrupted a hook, and "
    "then switched to another fiber or made more calls than can be queued{error}",
    "hook_set_aside": "{count:#time} a signal handler interrupted a hook, and then switched to "
    "another fiber or jumped away: a call at that moment may be missing, or under the wrong caller"
    "{error}",
    "excluded_unseen": "{count:#time} an excluded function ended unseen, by an exception or a "
    "longjmp: calls that came straight after it may be missing{error}",
    "no_unwinding": "{count:,} calls were not recorded: -finstrument-functions needs unwind "
    "tables, so build with -fasynchronous-unwind-tables{error}",
    "return_unseen": "{count:#time} the return of a function with a probe could not be followed, "
    "so its time or its EXIT points are missing: it ends in dlopen or dlsym, or the program has a "
    "shadow stack, or has called such functions from thousands of places{error}",
    "work_unfollowed": "{count:#time} a root started a thread, a parallel region or a pool's task. "
    "Calls on those threads are not in its tree: add --follow-threads{error}",
    "work_lost": "{count:#time} work for another thread could not be followed, and is not in the "
    "tree: it came from too many places at once, or from code without unwind tables{error}",
    "work_unfinished": "{count:#task} on other threads had not finished: timed to when the process "
    "was last seen",
    "poll_unjoined": "{count:#time} a coroutine was resumed that could not be joined to its start, "
    "so what follows counts as another invocation: it began before the recording, or its return "
    "object does not hold its handle{error}",
    "futures_unfinished": "{count:#invocation} of an async root had not finished, or had been "
    "dropped: their calls are in the tree, but they are not counted",
    "call_not_skipped": "{count:#time} RETURN could not skip a call, since the program has a "
    "shadow stack{error}",
    "foreign_thread": "{count:#time} a root or a point was reached on a thread that libc did not "
    "set up, as after a bare clone, and was not recorded: start it with pthread_create{error}",
    "other_keys": "{count:#invocation} had keys after the first {limit:,}, and are under (other)",
    "hits_left_out": "{count:#hit} left out by merging, past its limit: query the files together "
    "with deepprof sql",
}
"""Merging adds up the `count` of those whose other arguments are equal."""

SENTENCES = SUMMED | {
    # The runtime's faults.
    "memory": f"the runtime could not get memory, {_STOPPED}: raise the program's memory limits"
    "{error}",
    "memory_limit": f"the shared memory is full, {_STOPPED}: record less with --depth or --exclude"
    "{error}",
    "patch_denied": f"the system denied making code writable, {_STOPPED}: "
    "lift MemoryDenyWriteExecute, or the SELinux or seccomp rule on mprotect{error}",
    "sleds_differ": "a module's sleds are not as its file has them, so it was not recorded: "
    "run it without a debugger, uprobes or XRAY_OPTIONS{error}",
    "no_stubs": "there is no free memory within reach of a module, so it was not recorded{error}",
    "no_answer": "a module was loaded while deepprof was stopped, so it was not recorded{error}",
    "module_limit": "modules after the first {limit:,} were not recorded{error}",
    "no_loader_hook": "the loader cannot be patched, so libraries that dlopen loads were not "
    "recorded: run the program without a debugger{error}",
    "shadow_stack": "a process has a hardware shadow stack, so it was not recorded: take SHSTK "
    "and x86_shstk out of its GLIBC_TUNABLES{error}",
    "no_watcher": "no thread could be started to switch the sleds off, so they stayed on{error}",
    # The recording as a whole.
    "never_started": "the runtime never started in the program, so nothing was recorded\n"
    "  it needs glibc, LD_PRELOAD or libdeepprof.a, and access to /proc",
    "sigsys": "the program was killed by SIGSYS: a seccomp filter forbade a system call, perhaps "
    "one of the runtime's\n  allow those that limits.md lists",
    "privileges_ended": "the recording of process {pid} ended as it gave up privileges that the "
    "runtime's thread could not give up too: attach again, now that it has done so",
    "still_running": "this was saved while the program was running, and lacks whatever came after",
    "none_sampled": "no invocation was chosen for recording: raise --sample or --max-overhead",
    "untimed_callees": "most of the time is the self time of a function whose callees were timed "
    "on a sample, and may really be a few slow calls of those: --timing all would tell",
    "no_samples": "no samples could be taken, so the time of calls that were too short to time is "
    "in their callers': allow perf_event_open, or use sleds and --timing all",
    "over_budget": "--max-overhead was probably exceeded: recording cost about {share:.2%} and not "
    "{budget:.2%}; record for longer, or choose a root that is called less often",
    "switches_unrecorded": "context switches were recorded only part of the time, to keep within "
    "--max-overhead: waits are estimates, and an exec may have gone unnoticed\n  each switch still "
    "costs a little; DEEPPROF_PERF=off spares that, but loses waits and samples",
    "recorded_slower": "the recorded invocations of {name} took {ratio:.1f} times as long as the "
    "others, even without the hooks' cost, as happens on cold caches: go by the tree's shares, not "
    "its times",
    # Processes.
    "unattached": "the calls of {processes:#process/processes} are not here ({pids}): {diagnosis}",
    "executed": "these programs were executed during the recording: any calls that they made "
    "before deepprof could attach to them are not here\n{listing}\n  deepprof run sees those too",
    "exec_ended": "the recording of process {pid} ended as it executed {program}\n"
    "  --children follows an exec into a program that has a root",
    "has_children": "the process has children, and they were not recorded: add --children",
    "changed_user": "process {pid} changed to user {user} and executed {program}, which is out of "
    "deepprof's reach as that user\n  run deepprof as that user, or use deepprof attach --children",
    "descriptor_limit": "the limit of {limit:,} open files is too low for samples of "
    "{threads:#thread}, so times are rougher: raise it with ulimit -n {needed}",
    # Modules.
    "module_unread": "calls in a module were not recorded: {diagnosis}",
    "events_unsupported": "the events of {module} were not recorded: that needs x86-64",
    "event_sleds_off": "{sleds:#event sled} of {module} stayed off: clang before {clang} makes "
    "ones that overwrite the program's data, and any version some that mix up their arguments",
    "entry_sleds_only": "left out of trees: {functions:#function} of {module} with entry sleds "
    "alone\n  to see them, {advice}",
    "nested": "left out of trees: {functions:#nested function} of {module}, where gcc leaves no "
    "sled\n{listing}\n  to see them, add --module {module}",
    "unprobed": "left out of trees: {functions:#function} of {module} that could not be probed\n"
    "{listing}",
    "library_calls_missed": "some calls of these from {module} could not be probed, and are not "
    "counted\n{listing}",
    "module_missing": "--module '{pattern}' fits none of the files that the program has loaded",
    "no_tags": "no invocation can match --tag, since the program does not include deepprof.h",
    # Names that came to less than they promised.
    "root_missing": "{diagnosis}",
    "root_inlined": "{diagnosis}",
    "root_never_called": "{diagnosis}",
    "root_nested": "'{name}' was called only inside other roots ({calls:#time}), and is a part of "
    "their trees",
    "root_never_tagged": "'{name}' was never called with a tag that matches '{tag}'",
    "root_without_sleds": "'{name}' also names {functions:#function} without a sled, such as "
    "{example}\n  to record those too, compile with {flags}",
    "value_missing": "{diagnosis}",
    "async_inlined": "'{name}' is async, and its body has been inlined into {host}, so that is "
    "recorded in its place, with all else that it does",
    "async_unjoined": "the polls of {name} could not be joined, so each counts as an invocation, "
    "and the time between them is missing",
    "exclude_missing": "--exclude left nothing out: {diagnosis}",
    "point_missing": "{diagnosis}",
    # Coverage.
    "coverage_memory_limit": f"the shared memory is full, {_STOPPED}{{error}}",
    "only_ambiguous": "{diagnosis}",
    "only_missing": "no function matches {names:#name} given to --only\n{listing}",
    "stripped": "only exported functions are known in what is stripped: {modules}\n"
    "  install the debug files to see the others",
    "own_calls": "the runtime itself calls a few functions of the C library, and those count too",
    "unfollowed": "these programs ran without the runtime, so their calls are not here\n{listing}\n"
    "  they are static, or lost LD_PRELOAD or DEEPPROF_CHANNEL, or changed user",
    "since_attaching": "only calls that began after attaching are seen: main, say, shows as "
    "never run",
    "not_stopped": "process {pid} could not be stopped ({reason}), which most probes need without "
    "sleds\n  allow deepprof ptrace, or launch the program with it",
    "child_unattached": "a child's calls are not here: {diagnosis}",
    "child_running": "a child was still running, and its later calls are not here",
    # Merging.
    "repeated_runs": "{runs:#run} given more than once, and counted each time: if that is a "
    "mistake, merge each run once",
}


@dataclass(frozen=True)
class Record:
    """A warning as the file stores it."""

    code: str
    arguments: dict[str, Argument]
    text: str
    """The sentence as it was written, so that a release that lacks the code can still show it."""
    in_runs: int = 0
    of_runs: int = 0
    """If only some runs of a merged profile had the warning: how many, and of how many."""


class Coded(str):
    """A warning's sentence, which knows the record that it stands for."""

    record: Record

    def __new__(cls, record: Record) -> Self:
        some = f"in {record.in_runs:,} of {record.of_runs:,} runs: " if record.of_runs else ""
        self = super().__new__(cls, some + record.text)
        self.record = record
        return self

    def __reduce__(self) -> tuple[type[Self], tuple[Record]]:
        return type(self), (self.record,)


class _Formatter(string.Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        if format_spec.startswith("#"):
            return counted(value, *format_spec[1:].split("/"))
        return format(value, format_spec)


def _storable(value: Argument) -> Argument:
    if isinstance(value, str):
        return "\n".join(map(printable, value.split("\n")))
    return min(value, _LARGEST)


def warning(code: str, /, **arguments: Argument) -> Coded:
    arguments = {name: _storable(value) for name, value in sorted(arguments.items())}
    return Coded(Record(code, arguments, _Formatter().vformat(SENTENCES[code], (), arguments)))


def record_of(sentence: str) -> Record:
    return sentence.record if isinstance(sentence, Coded) else Record(TEXT, {}, sentence)
