"""What is known about functions of the C and C++ libraries, by name."""

import re
from collections.abc import Mapping

from deepprof.binary.names import demangle
from deepprof.binary.sites import SiteKind

# Each takes all its arguments in registers, returns once, and does not care who called it.
_REGISTER_ONLY = re.compile(
    r"""
      (u|nano|clock_nano)?sleep | sched_yield | p?poll | p?select | epoll_p?wait | waitpid
    | pthread_(mutex|rwlock|spin|cond|barrier)_[a-z]+ | pthread_join | sem_[a-z]+
    | p?(read|write)v?(64)? | (send|recv)(to|from|msg)? | accept4? | connect | close | open(64)?
    | f?(data)?sync | ftruncate(64)? | lseek(64)? | m(un)?map(64)? | msync | madvise
    | unlink | rename
    | f(read|write|flush|close|gets|putc|puts) | puts | putc(har)?
    | (__)?(mem(cpy|move|set|cmp|chr)|bcmp|str(len|n?cmp|n?cpy|r?chr|str|n?casecmp|dup))(_chk)?
    | (m|c|re)alloc | free | malloc_usable_size
    | (a?(sin|cos|tan)h?|exp2?|log(2|10)?|pow|sqrt|fmod|atan2)f?
    | _Z(n[wa]m|d[la]Pv)\w*                         # operator new and delete
    """,
    re.VERBOSE,
)

_ON_STREAMS = re.compile(r"f(read|write|flush|close|gets|putc|puts)")  # which may have cookies
_STANDARD_CXX = re.compile(r"_ZN?K?S[tasiod]")
_SCALAR = re.compile(r"[^()]*[*&]|(unsigned |signed )?(bool|char|short|int|long|long long)|double|")
# Of six registers, `this` and the place for a result may take two.
_MOST_PARAMETERS = 4

_SCHEDULES = ("dynamic", "guided", "runtime")
_GOMP_FORMS = [
    *("", "_sections", "_reductions", "_loop_static", "_loop_maybe_nonmonotonic_runtime"),
    *(f"_loop_{order}{kind}" for order in ("", "nonmonotonic_") for kind in _SCHEDULES),
]

# Calls of these are watched, most since frames are then left without running their exit sleds.
WATCHED = {
    name: kind
    for kind, names in {
        SiteKind.NOTICE: "__cxa_throw __cxa_rethrow _Unwind_Resume pthread_exit swapcontext "
        "setcontext jump_fcontext _Fork clone execve execv execvp execl execlp",
        SiteKind.FATAL: "_exit _Exit quick_exit abort __assert_fail",
        SiteKind.CATCH: "__cxa_begin_catch",
        SiteKind.LONGJMP: "longjmp _longjmp siglongjmp __longjmp_chk",
        # These have other threads run a function of the caller's.
        SiteKind.THREAD: "pthread_create",
        SiteKind.GOMP: " ".join(f"GOMP_parallel{form}" for form in _GOMP_FORMS),
        SiteKind.KMP: "__kmpc_fork_call __kmpc_fork_teams",
        SiteKind.C11_THREAD: "thrd_create",
        SiteKind.GOMP_TASK: "GOMP_task GOMP_taskloop GOMP_taskloop_ull",
        SiteKind.KMP_TASK: "__kmpc_omp_task_alloc",
        SiteKind.STD_THREAD: "_ZNSt6thread15_M_start_threadESt10unique_ptrINS_6_StateESt14default_"
        "deleteIS1_EEPFvvE",
    }.items()
    for name in names.split()
}

_RUST_CATCH = re.compile(r"3std9panicking(3try|12catch_unwind)7cleanup")

# A program that imports one of these may run code that its own file does not show.
LOADS_CODE = frozenset({"dlopen"})
RUNS_PROGRAMS = re.compile(r"f?exec[lv]p?e?(at)?|posix_spawnp?|system|popen")

# These look at their return address, to learn which module has called them.
ASKS_FOR_CALLER = frozenset({"dlopen", "dlmopen", "dlsym", "dlvsym", "dl_iterate_phdr"})
# What a compiler's instrumentation calls.
_HOOKS = re.compile(r"__fentry__|_?mcount|__cyg_profile_func_\w+|__(xray|[amt]san|sanitizer)_\w+")


def watch_of(symbol: str) -> SiteKind | None:
    """For a function of the module itself."""
    return (
        SiteKind.CATCH
        if "7cleanup" in symbol and _RUST_CATCH.search(symbol)
        else WATCHED.get(symbol)
    )


def never_calls_back(symbol: str) -> bool:
    return bool(_REGISTER_ONLY.fullmatch(symbol)) and not _ON_STREAMS.fullmatch(symbol)


def is_counted(symbol: str) -> bool:
    """Under --library-calls."""
    return not _HOOKS.fullmatch(symbol)


def can_be_called_instead(symbol: str) -> bool:
    """Whether a tail call to this import may be made an ordinary call, whose end is seen."""
    if not _STANDARD_CXX.match(symbol):
        return bool(_REGISTER_ONLY.fullmatch(symbol))
    parameters = demangle(symbol).parameters.removesuffix(" const")
    plain, before = parameters[1:-1], ""
    while plain != before:
        plain, before = re.sub(r"<[^<>]*>", "", plain), plain
    kinds = plain.split(", ")
    return (
        bool(parameters) and len(kinds) <= _MOST_PARAMETERS and all(map(_SCALAR.fullmatch, kinds))
    )


def callable_among(plt: Mapping[int, str], targets: set[int]) -> list[int]:
    return [at for at, name in plt.items() if at in targets and can_be_called_instead(name)]
