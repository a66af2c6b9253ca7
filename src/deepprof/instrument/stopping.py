"""The signals that end a session. They may cut a query short, but never a change of the points."""

import contextlib
import signal
from collections.abc import Iterator
from types import FrameType

from deepprof.record.process.signals import STOPPING


class Stopping:
    def __init__(self) -> None:
        self.asked = False
        self._in_query = False

    def listen(self) -> None:
        """From here on they are only noted."""
        for number in STOPPING:
            signal.signal(number, self._note)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOPPING)

    def _note(self, number: int, _: FrameType | None) -> None:
        self.asked |= not (self._in_query and number == signal.SIGINT)
        if self._in_query:
            self._in_query = False
            raise KeyboardInterrupt

    @contextlib.contextmanager
    def interruptible(self) -> Iterator[None]:
        """A signal raises KeyboardInterrupt in it, and Ctrl-C does no more than that."""
        try:
            self._in_query = True
            yield
        finally:
            self._in_query = False
