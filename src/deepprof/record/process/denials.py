"""Why the runtime cannot be put into a running process, and the way round it."""

import contextlib
import os
import platform
from pathlib import Path

from deepprof.binary.diagnosis import LINK_STATICALLY
from deepprof.errors import DeepprofError
from deepprof.record.process.target import Target
from deepprof.text import printable

YAMA = Path("/proc/sys/kernel/yama/ptrace_scope")
WAY_ROUND = (
    "or start the program with the runtime dormant in it, and attach without ptrace:\n"
    "    LD_PRELOAD=$(deepprof flags --preload) PROGRAM"
)
_YAMA_STEPS = {
    "1": ("allows ptrace only of one's own children", "run deepprof as root"),
    "2": ("allows ptrace only with CAP_SYS_PTRACE", "run deepprof as root"),
    "3": ("forbids ptrace until the next boot", "use deepprof run"),
}


def stopped(target: Target) -> DeepprofError:
    return DeepprofError(f"process {target.pid} is stopped", f"kill -CONT {target.pid}")


def refuse_if_stopped(target: Target) -> None:
    if target.is_stopped():
        raise stopped(target)


def refuse_if_untraceable(target: Target) -> None:
    if platform.machine() != "x86_64":
        raise DeepprofError(
            f"on {platform.machine()} the runtime cannot be put into a running process",
            "use deepprof run,",
            WAY_ROUND,
        )
    status = target.status(int(target.view.name))
    if tracer := int(status.get("TracerPid", 0)):
        name = "a debugger"
        with contextlib.suppress(OSError):
            name = Path(f"/proc/{tracer}/comm").read_text(errors="replace").strip()
        raise DeepprofError(
            f"process {target.pid} is being traced by {name} (pid {tracer})",
            "detach that debugger or tracer,",
            WAY_ROUND,
        )
    if "shstk" in status.get("x86_Thread_features", ""):
        raise DeepprofError(f"process {target.pid} has a shadow stack", "use run,", WAY_ROUND)


def ptrace_denied(target: Target, error: OSError) -> DeepprofError:
    cause, step = f"the system denies ptrace ({error.strerror})", "allow it CAP_SYS_PTRACE"
    with contextlib.suppress(OSError, KeyError):
        scope = YAMA.read_text().strip()
        if os.geteuid() or scope == "3":
            rule, step = _YAMA_STEPS[scope]
            cause = f"Yama {rule} (kernel.yama.ptrace_scope is {scope})"
    return DeepprofError(f"cannot attach to process {target.pid}: {cause}", f"{step},", WAY_ROUND)


def without_glibc(target: Target, function: str) -> DeepprofError:
    return DeepprofError(
        f"process {target.pid} has not loaded glibc's {function}",
        "link it dynamically; before glibc 2.34, also with -pthread -ldl",
        f"or, if it is static, {LINK_STATICALLY}",
    )


def no_room(target: Target) -> DeepprofError:
    cause = f"no module of process {target.pid} has room after its code for the runtime's loader"
    return DeepprofError(cause, "use deepprof run,", WAY_ROUND)


def not_loaded(target: Target, reason: str) -> DeepprofError:
    """`reason` is from dlerror."""
    step = "use deepprof run,"
    if "static TLS" in reason:
        step = "start it with GLIBC_TUNABLES=glibc.rtld.optional_static_tls=65536, " + step
    cause = f"process {target.pid} could not load the runtime: {printable(reason)}"
    return DeepprofError(cause, step, WAY_ROUND)


def never_safe(target: Target, seconds: float) -> DeepprofError:
    return DeepprofError(
        f"for {seconds:.0f} s, every thread of process {target.pid} was busy in libc or held the "
        "allocator's lock",
        "try again,",
        WAY_ROUND,
    )
