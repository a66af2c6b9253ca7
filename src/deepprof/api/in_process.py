"""Profiling native code inside this Python process.

The runtime's control thread is started here, so nothing is injected. A child process does the rest:
the runtime waits for its plans, and may do so on a thread that holds the GIL.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from multiprocessing import Pipe
from typing import TYPE_CHECKING, Any, Unpack

from deepprof.api.keywords import Keywords, options_of
from deepprof.api.profile import Profile
from deepprof.errors import DeepprofError
from deepprof.record.process.own_control import start_control_thread
from deepprof.record.shared.options import Options

_IMPORT_FIRST = "a root's extension must be built with sleds, and imported before the block"
_in_use: dict[int, threading.Lock] = {}
"""By pid, so that a forked child has its own."""


class _Pending(Profile):
    """A profile from the end of its block on."""

    def __init__(self) -> None:
        self.path = ""

    def __repr__(self) -> str:
        return super().__repr__() if "data" in vars(self) else "Profile(not yet recorded)"

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in ("data", "_forest"):
                raise DeepprofError("the profile is not there yet", "read it after the with block")
            raise AttributeError(f"'Profile' object has no attribute '{name}'")


class _Recorder:
    """Our end of api/recorder.py."""

    def __init__(self) -> None:
        self._owner = os.getpid()
        self._pipe, theirs = Pipe()
        try:
            with theirs:
                self._process = subprocess.Popen(
                    [sys.executable or "", "-Pm", "deepprof.api.recorder", str(theirs.fileno())],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                    start_new_session=True,  # Ctrl-C is for the block
                )
        except OSError as error:
            self._pipe.close()
            raise DeepprofError(
                f"cannot start {sys.executable!r} to record this process: {error.strerror}",
                "set sys.executable to a Python that has deepprof",
            ) from error

    def _answer(self) -> Any:
        try:
            return self._pipe.recv()
        except (EOFError, OSError):
            raise DeepprofError(
                f"the process that records this one ({self._process.pid}) has died",
                "give output= a file, to have what it saves every few seconds",
            ) from None

    def start(self, options: Options) -> None:
        with contextlib.suppress(OSError):
            self._pipe.send((self._owner, options))
        if (error := self._answer()) is not None:
            about_names = "sleds" in error or "no function matches" in error
            raise DeepprofError(error, *[_IMPORT_FIRST] * about_names)

    def finish(self, pending: _Pending, path: str) -> None:
        if os.getpid() != self._owner:
            return
        self._process.send_signal(signal.SIGTERM)
        if isinstance(answer := self._answer(), str):
            raise DeepprofError(answer)
        data, unsaved = answer
        Profile.__init__(pending, data, path)
        if path and unsaved:
            raise DeepprofError(unsaved)

    def close(self) -> None:
        self._pipe.close()
        if os.getpid() == self._owner:
            self._process.send_signal(signal.SIGTERM)
            self._process.wait()


@contextlib.contextmanager
def profile(root: str | Sequence[str], **keywords: Unpack[Keywords]) -> Iterator[Profile]:
    """Records every call under these roots, on any thread of this process, during the block."""
    options, pending = options_of(root, keywords), _Pending()
    lock = _in_use.setdefault(os.getpid(), threading.Lock())
    if not lock.acquire(blocking=False):
        raise DeepprofError(
            "this process is inside a deepprof.profile block already",
            "give one block all the roots: root=[...]",
        )
    with contextlib.ExitStack() as held:
        held.callback(lock.release)
        start_control_thread()
        recorder = held.enter_context(contextlib.closing(_Recorder()))
        recorder.start(options)
        try:
            yield pending
        except BaseException as raised:
            try:
                recorder.finish(pending, options.output)
            except DeepprofError as error:
                raised.add_note(f"deepprof: {error}")
            raise
        recorder.finish(pending, options.output)
