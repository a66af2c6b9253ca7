"""Starting the program as a shell would have, with the runtime preloaded."""

import errno
import os
import signal
import subprocess
from collections.abc import Iterable, Mapping, Sequence

from deepprof.errors import LaunchError
from deepprof.record.channel import CHANNEL_VARIABLE, Channel
from deepprof.record.layout import RUNTIME_PATH
from deepprof.record.preflight import CANNOT_RUN, NOT_FOUND


def original_environment() -> dict[bytes, bytes]:
    """As it was before Python, which sets LC_CTYPE in the C locale, changed it."""
    with open("/proc/self/environ", "rb") as file:
        entries = file.read().split(b"\0")
    return {name: value for name, _, value in (e.partition(b"=") for e in entries) if name}


def _preloadable(channel: Channel) -> str:
    """LD_PRELOAD splits at spaces and colons, and has no way to quote them."""
    if not {" ", ":"} & set(RUNTIME_PATH):
        return RUNTIME_PATH
    return f"{os.path.dirname(channel.path)}/{os.open(RUNTIME_PATH, os.O_RDONLY)}"


def launch(
    path: str,
    command: Sequence[str],
    environment: Mapping[bytes, bytes],
    channel: Channel,
    mask: Iterable[int],
) -> "subprocess.Popen[bytes]":
    """`mask` is the signal mask that deepprof itself was started with."""
    preloads = [environment.get(b"LD_PRELOAD"), os.fsencode(_preloadable(channel))]
    extended = {
        **environment,
        b"LD_PRELOAD": b":".join(filter(None, preloads)),
        CHANNEL_VARIABLE.encode(): channel.path.encode(),
    }
    # With SIGCHLD ignored, the kernel would discard the program's status.
    children_ignored = signal.signal(signal.SIGCHLD, signal.SIG_DFL) == signal.SIG_IGN

    def restore_signals() -> None:
        if children_ignored:
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        if callable(signal.getsignal(signal.SIGINT)):
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    try:
        return subprocess.Popen(
            command,
            executable=path,
            env=extended,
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
