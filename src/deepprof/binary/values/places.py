"""Where a value lies, at a function's entry or exit."""

from dataclasses import replace
from typing import NamedTuple

from deepprof.binary.values.reading import Word
from deepprof.errors import DeepprofError

REMOVED = "the optimiser has removed it"


class InMemory(NamedTuple):
    address: Word

    def at(self, offset: int) -> "InMemory":
        return InMemory(self.address.plus(offset))

    def read(self, size: int) -> Word:
        return replace(self.address.loaded(size), bits=8 * size)


class Piece(NamedTuple):
    start: int
    size: int
    source: int


class InRegisters(NamedTuple):
    pieces: tuple[Piece, ...]

    def at(self, offset: int) -> "InRegisters":
        return InRegisters(tuple(one._replace(start=one.start - offset) for one in self.pieces))

    def read(self, size: int) -> Word:
        for start, length, source in self.pieces:
            if start <= 0 and size <= start + length and size - start <= 8:
                return Word(source, shift=-8 * start, bits=8 * size)
        raise DeepprofError(REMOVED, "take another parameter, or build that file with -O0")


Place = InMemory | InRegisters
