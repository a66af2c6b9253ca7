"""Starting the program as a shell would have, with the runtime preloaded."""

import errno
import os
import re
import signal
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from deepprof.binary.module import Module
from deepprof.errors import CANNOT_RUN, NOT_FOUND, LaunchError
from deepprof.record.shared.channel import CHANNEL_VARIABLE, Channel
from deepprof.record.shared.layout import RUNTIME_PATH

_SHARED_ASAN = re.compile(r"lib(clang_rt\.)?asan")


def original_environment() -> dict[bytes, bytes]:
    """As it was before Python, which sets LC_CTYPE in the C locale, changed it."""
    with open("/proc/self/environ", "rb") as file:
        entries = file.read().split(b"\0")
    return {name: value for name, _, value in (e.partition(b"=") for e in entries) if name}


def _started_with_sigpipe_ignored() -> bool:
    """Python ignores SIGPIPE before any of our code runs, so the parent has to tell. Shells and
    systemd hand it on as they have it; other programs mostly ignore it for their own sake."""
    try:
        status = Path(f"/proc/{os.getppid()}/status").read_text(errors="replace")
        name = os.path.basename(os.readlink(f"/proc/{os.getppid()}/exe"))
    except OSError:
        return os.getppid() == 1 and "INVOCATION_ID" in os.environ
    ignored = re.search(r"SigIgn:\s*(\w+)", status)
    hands_on = name in ("systemd", "sh", "dash", "bash", "ksh", "zsh", "busybox")
    return bool(hands_on and ignored and int(ignored[1], 16) >> (signal.SIGPIPE - 1) & 1)


def _preloadable(channel: Channel) -> str:
    """LD_PRELOAD splits at spaces and colons, and has no way to quote them."""
    if not {" ", ":"} & set(RUNTIME_PATH):
        return RUNTIME_PATH
    return f"{os.path.dirname(channel.path)}/{os.open(RUNTIME_PATH, os.O_RDONLY)}"


def preloading(environment: Mapping[bytes, bytes], channel: Channel) -> dict[bytes, bytes]:
    preloads = [environment.get(b"LD_PRELOAD"), os.fsencode(_preloadable(channel))]
    return {
        **environment,
        b"LD_PRELOAD": b":".join(filter(None, preloads)),
        CHANNEL_VARIABLE.encode(): channel.path.encode(),
    }


def allowing_asan(
    environment: Mapping[bytes, bytes], modules: Sequence[Module]
) -> Mapping[bytes, bytes]:
    """A shared ASan refuses to run unless it is the first library, lest another define malloc. The
    runtime does not. A command without sleds may be a wrapper for such a program."""
    has_asan = any(_SHARED_ASAN.match(module.file_name) for module in modules)
    if not has_asan and any(len(module.sleds) for module in modules):
        return environment
    options = [b"verify_asan_link_order=0", environment.get(b"ASAN_OPTIONS")]
    return {**environment, b"ASAN_OPTIONS": b":".join(filter(None, options))}


def launch(
    path: str,
    command: Sequence[str],
    environment: Mapping[bytes, bytes],
    channel: Channel,
    mask: Iterable[int],
) -> "subprocess.Popen[bytes]":
    """`mask` is the signal mask that deepprof itself was started with."""
    # With SIGCHLD ignored, the kernel would discard the program's status.
    ignored = [signal.SIGCHLD] * (signal.signal(signal.SIGCHLD, signal.SIG_DFL) == signal.SIG_IGN)
    ignored += [signal.SIGPIPE] * _started_with_sigpipe_ignored()

    def restore_signals() -> None:
        for number in ignored:
            signal.signal(number, signal.SIG_IGN)
        if callable(signal.getsignal(signal.SIGINT)):
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    try:
        return subprocess.Popen(
            command,
            executable=path,
            env=preloading(environment, channel),
            close_fds=False,
            preexec_fn=restore_signals,  # noqa: PLW1509 - no other thread has been started yet
        )
    except OSError as error:
        missing = error.errno == errno.ENOENT
        raise LaunchError(
            NOT_FOUND if missing else CANNOT_RUN,
            f"cannot run {path}: {'its interpreter is missing' if missing else error.strerror}",
            "a script needs a first line such as #!/bin/sh, with Unix line endings",
        ) from error
