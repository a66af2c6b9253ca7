"""How the runtime reads a value, and how that is shown and written."""

import codecs
import contextlib
import enum
import struct
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from deepprof.errors import DeepprofError
from deepprof.text import counted, listing, printable

FLOAT_SOURCE, CFA_SOURCE, ZERO_SOURCE = 32, 40, 41
MOST_LOADS, LONGEST_TEXT = 7, 256
UNREADABLE, OTHER_KEY = "(unreadable)", "(other)"
NULLS = ("null", "nullptr")
_FLOATS = {32: "<f", 64: "<d"}


@dataclass(frozen=True)
class Word:
    """As format.h's dp_word."""

    source: int
    offsets: tuple[int, ...] = (0,)
    last_bytes: int = 8
    shift: int = 0
    bits: int = 64
    is_signed: bool = False

    def plus(self, offset: int) -> Self:
        if not -(2**31) <= (total := self.offsets[-1] + offset) < 2**31:
            raise DeepprofError("it lies over 2 GB from its pointer", "take a lower index")
        return replace(self, offsets=(*self.offsets[:-1], total))

    def loaded(self, size: int = 8) -> Self:
        if len(self.offsets) > MOST_LOADS:
            raise DeepprofError(f"it takes over {MOST_LOADS} loads from memory", "shorten it")
        return replace(self, offsets=(*self.offsets, 0), last_bytes=size)


class Shape(enum.IntEnum):
    """Each is described in format.h, as DP_SHAPE_ and its name."""

    NUMBER = 1
    C_STRING = enum.auto()
    COUNTED = enum.auto()
    LIBCXX = enum.auto()


class Style(enum.Enum):
    DECIMAL = enum.auto()
    HEX = enum.auto()
    FLOAT = enum.auto()


@dataclass(frozen=True)
class Reading:
    word: Word
    shape: Shape = Shape.NUMBER
    length: Word = Word(ZERO_SOURCE, (LONGEST_TEXT + 1,))
    style: Style = Style.DECIMAL
    names: dict[int, str] = field(default_factory=dict)
    """Of an enum's values, or a bool's, as unsigned numbers of its bits."""
    at_exit: bool = False

    @property
    def is_text(self) -> bool:
        return self.shape != Shape.NUMBER

    def show(self, number: int, text: bytes = b"", is_cut: bool = False) -> str:
        if self.is_text:
            # A cut may fall inside a character, which is then left out.
            decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
            shown = printable(decoder.decode(text[:number], final=not is_cut)) + "…" * is_cut
            return f"'{shown}'" if shown in (UNREADABLE, OTHER_KEY) else shown
        bits = self.word.bits
        number %= 2**bits
        if self.style == Style.FLOAT:
            return str(np.frombuffer(number.to_bytes(bits // 8, "little"), _FLOATS[bits])[0])
        if self.style == Style.HEX:
            return hex(number)
        return self.names.get(number) or str(
            number - (number >> bits - 1 << bits) * self.word.is_signed
        )

    def number_of(self, literal: str) -> int:
        """As the runtime would read it. Raises DeepprofError if it does not fit."""
        bits, signed = self.word.bits, self.word.is_signed
        for value, name in self.names.items():
            if name in (literal.rpartition("::")[2], literal.lower()):
                return (value - (value >> bits - 1 << bits) * signed) % 2**64
        with contextlib.suppress(ValueError, OverflowError):
            if self.style == Style.FLOAT:
                return int.from_bytes(struct.pack(_FLOATS[bits], float(literal)), "little")
            number = 0 if literal.lower() in NULLS else int(literal, 0)
            # Addresses such as MAP_FAILED, and sizes such as npos, are written as -1.
            least = -(2 ** (bits - 1)) if signed or bits == 64 else 0
            if least <= number < 2 ** (bits - signed):
                return number % 2**64
        kind = "float" if self.style == Style.FLOAT else f"{'un' * (not signed)}signed integer"
        raise DeepprofError(
            f"{literal} does not fit its type ({kind}, {counted(bits, 'bit')})",
            *listing("it has the names", list(self.names.values())),
        )
