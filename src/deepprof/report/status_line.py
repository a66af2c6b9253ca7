"""A line of progress on the terminal's last row, while the program writes to the rows above."""

import contextlib
import os
import termios

from deepprof.text import counted

_QUIET_SECONDS = 2
_STDERR = 2
_SAVE, _RESTORE = "\x1b7", "\x1b8"


def is_possible() -> bool:
    return os.isatty(_STDERR) and os.environ.get("TERM", "dumb") != "dumb"


class StatusLine:
    """It takes the row out of the scrolling region, so that it never mixes with other output."""

    def __init__(self) -> None:
        self._rows = 0

    def update(self, seconds: float, invocations: int) -> None:
        with contextlib.suppress(OSError, termios.error):
            columns, rows = os.get_terminal_size(_STDERR)
            # A program that reads single keys probably draws the whole screen itself.
            by_lines = termios.tcgetattr(_STDERR)[3] & termios.ICANON
            if seconds < _QUIET_SECONDS or os.tcgetpgrp(_STDERR) != os.getpgrp():
                return
            if not by_lines or rows < 3 or rows != self._rows:
                self.clear()
            if not by_lines or rows < 3:
                return
            reserve = "" if self._rows else f"\x1bD\x1b[A{_SAVE}\x1b[1;{rows - 1}r{_RESTORE}"
            text = (
                f"deepprof: {seconds:.0f} s, {counted(invocations, 'invocation')}; Ctrl-C to stop"
            )
            self._rows = rows
            self._write(f"{reserve}{_SAVE}\x1b[{rows};1H\x1b[K{text[: columns - 1]}{_RESTORE}")

    def clear(self) -> None:
        if self._rows:
            with contextlib.suppress(OSError):
                self._write(f"{_SAVE}\x1b[r\x1b[{self._rows};1H\x1b[K{_RESTORE}")
            self._rows = 0

    @staticmethod
    def _write(text: str) -> None:
        os.write(_STDERR, text.encode())
