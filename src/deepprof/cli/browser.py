"""Starting a browser. Python's webbrowser would wait for it, or give the terminal to lynx."""

import contextlib
import os
import shlex
import subprocess
from collections.abc import Iterator
from pathlib import Path

_GRAPHICAL = ("xdg-open", "x-www-browser", "firefox", "chromium", "google-chrome")
_TEXT_MODE = {"browsh", "carbonyl", "elinks", "links", "links2", "lynx", "w3m", "www-browser"}


def _commands() -> Iterator[list[str]]:
    for entry in os.environ.get("BROWSER", "").split(os.pathsep):
        with contextlib.suppress(ValueError):
            words = [entry] if os.path.isfile(entry) else shlex.split(entry)
            if words and os.path.basename(words[0]) not in _TEXT_MODE:
                yield words
    if os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        yield from ([name] for name in _GRAPHICAL)


def open_in_browser(page: str) -> bool:
    """Whether one was started. It gets no terminal and none of our pipes, and outlives us."""
    address, nowhere = Path(page).as_uri(), subprocess.DEVNULL
    for words in _commands():
        filled = [word.replace("%s", address) for word in words]
        with contextlib.suppress(OSError):
            subprocess.Popen(
                filled if filled != words else [*words, address],
                stdin=nowhere,
                stdout=nowhere,
                stderr=nowhere,
                start_new_session=True,
            )
            return True
    return False
