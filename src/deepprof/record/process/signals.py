"""Passing signals on to the program, so that it gets each exactly once."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

STOPPING = frozenset({signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT})
# All that would otherwise kill deepprof, but for those that report a fault of its own.
FORWARDED = frozenset(
    {*STOPPING, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGVTALRM, signal.SIGPROF}
    | {signal.SIGIO, signal.SIGPWR, signal.SIGABRT, signal.SIGSTKFLT}
    | {*range(signal.SIGRTMIN, signal.SIGRTMAX + 1)}
)
_FROM_KERNEL = 0x80
# `timeout` signals its child and then the whole group; both have happened after this long.
_SETTLING_SECONDS = 0.02


class Relay:
    """A signal sent to our whole process group has reached the program already, and a second one
    would tell many servers to quit without cleaning up. Nothing in a signal says how it was
    addressed, so a witness sits in the group with these signals blocked: if one is pending there,
    it went to the group. The witness ends when deepprof does."""

    def __init__(self) -> None:
        self._witness = self._start_witness()

    @staticmethod
    def _start_witness() -> "subprocess.Popen[bytes] | None":
        for command in (["cat"], [sys.executable, "-ISc", "import os; os.read(0, 1)"]):
            try:
                quiet = subprocess.DEVNULL
                return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet)
            except OSError:
                continue
        return None

    def close(self) -> None:
        if self._witness:
            self._witness.kill()
            self._witness.communicate()

    def _went_to_group(self, received: signal.struct_siginfo) -> bool:
        if self._witness is None or self._witness.poll() is not None:
            return received.si_code == _FROM_KERNEL
        time.sleep(_SETTLING_SECONDS)
        status = Path(f"/proc/{self._witness.pid}/status").read_text(encoding="ascii")
        pending = re.search(r"ShdPnd:\s*(\w+)", status)
        if not pending or not int(pending[1], 16) >> (received.si_signo - 1) & 1:
            return False
        signal.sigtimedwait({received.si_signo}, 0)  # our own second copy
        successor = self._start_witness()
        self.close()
        self._witness = successor
        return True

    def forward(self, received: signal.struct_siginfo, pid: int) -> None:
        try:
            has_it = self._went_to_group(received) and os.getpgid(pid) == os.getpgrp()
            if not has_it and received.si_pid != pid:
                os.kill(pid, received.si_signo)
        except (ProcessLookupError, PermissionError):
            return
