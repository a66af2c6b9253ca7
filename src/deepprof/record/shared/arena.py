"""Following the lists in shared memory. The program can write anything there, so nothing is
trusted: every read is a bounded copy, and a list that loops or strays ends where it does so."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from deepprof.model.profile import Table
from deepprof.record.shared.layout import struct

_LARGEST_CHUNK = 1 << 20


class CorruptError(Exception):
    """The shared memory does not hold what the runtime writes."""


class Arena:
    """One pass over the shared memory, which reads no more than `budget` bytes in all."""

    def __init__(self, read: Callable[[int, int], bytes], budget: int) -> None:
        self._read = read
        self._budget = budget

    def read(self, at: int, size: int) -> bytes:
        self._budget -= size
        data = self._read(at, size) if self._budget >= 0 and size else b""
        if len(data) != size:
            raise CorruptError
        return data

    def record(self, name: str, at: int) -> Any:
        return np.frombuffer(self.read(at, struct(name).itemsize), struct(name))[0]

    def chain(self, name: str, newest: int, until: int = 0) -> Iterator[tuple[int, Any]]:
        """The records linked by their `older` fields, with their offsets."""
        seen = set()
        at = int(newest)
        while at and at != until:
            if at in seen:
                raise CorruptError
            seen.add(at)
            record = self.record(name, at)
            yield at, record
            at = int(record["older"])

    def items(self, name: str, newest: int) -> Table:
        """All the items of a list of chunks, oldest first."""
        layout, parts = struct(name), []
        for at, chunk in self.chain("dp_chunk", newest):
            size = int(chunk["count"]) * layout.itemsize
            if size > _LARGEST_CHUNK:
                raise CorruptError
            parts.append(self.read(at + struct("dp_chunk").itemsize, size))
        return np.frombuffer(b"".join(reversed(parts)), layout)
