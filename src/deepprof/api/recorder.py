"""The child process of `deepprof.profile`, which attaches to its parent until SIGTERM.

It gets a pid and the options. It sends None once it is recording, and then the outcome; in place
of either, the text of an error.
"""

import contextlib
import signal
import sys
import tempfile
from dataclasses import replace
from multiprocessing.connection import Connection

from deepprof.errors import DeepprofError
from deepprof.record.process.signals import STOPPING

_POLL_SECONDS = 0.05


def main() -> None:
    # Before numpy starts threads, any of which would die of the signal.
    signal.pthread_sigmask(signal.SIG_BLOCK, STOPPING)
    from deepprof.record.attach import attached

    parent = Connection(int(sys.argv[1]))

    def send(message: object) -> None:
        with contextlib.suppress(OSError):  # the parent has died, or has stopped waiting
            parent.send(message)

    try:
        pid, options = parent.recv()
        with tempfile.TemporaryDirectory(prefix="deepprof-") as folder:
            options = replace(options, output=options.output or f"{folder}/profile.deepprof")
            with attached(pid, options, lambda _: None) as attachment:
                send(None)
                while attachment.is_served() and not signal.sigtimedwait(STOPPING, _POLL_SECONDS):
                    pass
                outcome = attachment.finish()
        send((outcome.profile, str(outcome.error or "")))
    except (DeepprofError, OSError, EOFError) as error:
        send(str(error))


if __name__ == "__main__":
    main()
