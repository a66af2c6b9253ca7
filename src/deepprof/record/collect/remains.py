"""What an ended process has left in shared memory, kept until there is time to decode it.

A server can fork children faster than their trees can be merged. Copying is quicker, and frees the
memory that counts against the program.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from deepprof.record.shared.arena import Arena
from deepprof.record.shared.channel import Channel

_LARGEST_COPIED = 4 << 20


class _Packed(NamedTuple):
    """Most of a slab's words are zero, and are left out."""

    present: NDArray[np.uint8]
    words: NDArray[np.uint32]

    @classmethod
    def of(cls, data: bytes) -> "_Packed":
        words = np.frombuffer(data, np.uint32, len(data) // 4)
        present = words != 0
        return cls(np.packbits(present), words[present])

    def unpacked(self, size: int) -> bytes:
        words = np.zeros(size // 4, np.uint32)
        words[np.flatnonzero(np.unpackbits(self.present).view(np.bool_))] = self.words
        return words.tobytes()


class Remains:
    def __init__(self, channel: Channel, arena: Arena, process_at: int) -> None:
        """Raises CorruptError. A large process is not copied: it stays until `free`."""
        self._channel = channel
        newest = arena.record("dp_process", process_at)["newest_slab"]
        slabs = list(arena.chain("dp_slab", newest))
        self._slabs = [(at, int(slab["bytes"])) for at, slab in slabs]
        self._copies: list[_Packed] = []
        if sum(size for _, size in self._slabs) <= _LARGEST_COPIED:
            self._copies = [
                _Packed.of(channel.read(at, int(min(slab["used"], slab["bytes"]))))
                for at, slab in slabs
            ]
            self._free_slabs()
        self.copied_bytes = sum(copy.present.nbytes + copy.words.nbytes for copy in self._copies)

    def _free_slabs(self) -> None:
        for at, size in self._slabs:
            self._channel.free(at, size)

    def free(self) -> None:
        if not self._copies:
            self._free_slabs()

    def reader(self) -> Callable[[int, int], bytes]:
        if not self._copies:
            return self._channel.read
        slabs = [
            (start, copy.unpacked(size))
            for copy, (start, size) in zip(self._copies, self._slabs, strict=True)
        ]

        def read(at: int, size: int) -> bytes:
            for start, data in slabs:
                if 0 <= at - start < len(data):
                    return data[at - start : at - start + size]
            return b""

        return read
