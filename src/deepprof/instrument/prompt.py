"""The interactive prompt. What other threads have to say appears above the line being typed."""

import asyncio
import os
import sys
from collections import deque
from collections.abc import Callable
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.application import run_in_terminal
from prompt_toolkit.completion import ThreadedCompleter
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.output import create_output

from deepprof.errors import DeepprofError
from deepprof.instrument.completion import StatementCompleter
from deepprof.instrument.live import Going
from deepprof.instrument.parser import GRAMMAR, parse
from deepprof.instrument.session import Session
from deepprof.instrument.statements import Source

_POLL_SECONDS = 0.05
_KEYS = "Tab completes, help lists the statements, and Ctrl-D ends the points and saves"


def _history() -> History:
    try:
        folder = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "deepprof")
        folder.mkdir(parents=True, exist_ok=True)
        os.close(os.open(folder / "history", os.O_RDWR | os.O_CREAT, 0o600))
    except (OSError, RuntimeError):
        return InMemoryHistory()
    return FileHistory(folder / "history")


class Prompt:
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say_now, self._held, self._is_shown = say, deque[str](), False

    def say(self, message: str) -> None:
        """From any thread."""
        if self._is_shown:
            self._held.append(message)
        else:
            self._say_now(message)

    def _release(self) -> None:
        while self._held:
            self._say_now(self._held.popleft())

    async def _watch(self, editor: "PromptSession[str]", going: Going) -> None:
        while going():
            if self._held:
                await run_in_terminal(self._release)
            await asyncio.sleep(_POLL_SECONDS)
        if not editor.app.is_done:
            editor.app.exit(exception=EOFError)

    def _ask(self, editor: "PromptSession[str]", going: Going) -> str | None:
        """None at the end. Ctrl-C drops the line, and on an empty line is the end."""

        def watch() -> None:
            editor.app.create_background_task(self._watch(editor, going))

        self._is_shown = True
        try:
            return editor.prompt("deepprof> ", pre_run=watch, handle_sigint=False)
        except KeyboardInterrupt:
            return "" if editor.default_buffer.text else None
        except (EOFError, OSError):
            return None
        finally:
            self._is_shown = False
            self._release()

    def converse(self, session: Session, going: Going) -> None:
        completer = StatementCompleter(session.catalogue, session.roster.present)
        terminal = sys.stderr if sys.stderr and sys.stderr.isatty() else sys.stdout
        editor = PromptSession[str](
            history=_history(),
            completer=ThreadedCompleter(completer),
            complete_while_typing=False,
            output=create_output(terminal),
        )
        self.say(_KEYS)
        while going() and (line := self._ask(editor, going)) is not None:
            word = line.strip(" \t\n;").lower()
            if word in ("exit", "quit", "\\q"):
                return
            if word in ("help", "?"):
                self.say("\n  ".join([_KEYS, *GRAMMAR]))
                continue
            try:
                for statement in parse(Source(line)):
                    session.execute(statement)
            except DeepprofError as error:
                self.say(str(error))
            except KeyboardInterrupt:
                self.say("the query was interrupted")
