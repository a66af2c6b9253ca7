"""Statements from a file, or from a pipe that may go on giving them."""

import codecs
import os
import select

from deepprof.errors import DeepprofError
from deepprof.instrument.parser import parse
from deepprof.instrument.statements import Source, Statement
from deepprof.instrument.tokens import UnfinishedError

_LARGEST = 4 << 20
# Lines that follow one another this closely may be parts of one statement.
_PAUSE_SECONDS = 0.05


class Script:
    def __init__(self, descriptor: int, label: str) -> None:
        self.has_ended = False
        self._descriptor, self._label = descriptor, label
        self._decoder = codecs.getincrementaldecoder("utf-8-sig")()
        self._text, self._line = "", 1

    @classmethod
    def open(cls, path: str) -> "Script":
        if path == "-":
            return cls(0, "stdin")
        try:
            return cls(os.open(path, os.O_RDONLY), path)
        except OSError as error:
            raise DeepprofError(
                f"cannot read {path}: {error.strerror}", "give -f a file of statements"
            ) from error

    def _read(self) -> None:
        try:
            data = os.read(self._descriptor, 1 << 16)
            self._text += self._decoder.decode(data, final=not data)
        except OSError as error:
            raise DeepprofError(
                f"cannot read {self._label}: {error.strerror}", "give -f a file of statements"
            ) from error
        except UnicodeDecodeError as error:
            raise DeepprofError(f"{self._label} is not text", "write it in UTF-8") from error
        self.has_ended = not data
        if len(self._text) > _LARGEST:
            raise DeepprofError(f"{self._label} has over {_LARGEST >> 20} MB of statements at once")

    def _is_ready(self, seconds: float) -> bool:
        return not self.has_ended and bool(select.select([self._descriptor], [], [], seconds)[0])

    def arrived(self, seconds: float) -> list[Statement]:
        """All that has come and is whole. It waits this long for anything to come."""
        if not self._is_ready(seconds):
            return []
        self._read()
        while self._is_ready(0 if self._text.rstrip().endswith(";") else _PAUSE_SECONDS):
            self._read()
        is_whole = self.has_ended or self._text.rstrip().endswith(";")
        text = self._text if is_whole else self._text[: self._text.rfind("\n") + 1]
        try:
            statements = parse(Source(text, self._label, self._line))
        except UnfinishedError:
            if self.has_ended:
                raise
            return []
        self._text, self._line = self._text[len(text) :], self._line + text.count("\n")
        return statements
