"""Folded stacks, for flame graph tools: `root;a;b 123`, one line a path."""

import re
from collections.abc import Iterator
from typing import BinaryIO

from deepprof.export.stacks import Stacks
from deepprof.export.streaming import batched
from deepprof.model.profile import Profile

# flamegraph.pl takes a line that ends in two numbers for a comparison of two profiles.
_BEFORE_LAST_NUMBER = re.compile(r"\s(?=[\d.]+$)")


def _frame(name: str) -> bytes:
    """The format has no escapes."""
    return _BEFORE_LAST_NUMBER.sub("_", name.strip().replace(";", ":")).encode() or b"(unnamed)"


def _lines(stacks: Stacks, by_calls: bool) -> Iterator[bytes]:
    frames = {index: _frame(name) for index, name in stacks.names.items()}
    path, ends = bytearray(), [0]
    for depth, function, calls, self_ns in stacks.walk():
        del path[ends[depth] :], ends[depth + 1 :]
        if depth:
            path += b";"
        path += frames[function]
        ends.append(len(path))
        if value := calls if by_calls else self_ns:
            yield b"%b %d\n" % (bytes(path), value)


def write(profile: Profile, stream: BinaryIO, value: str = "time") -> None:
    stream.writelines(batched(_lines(Stacks(profile), value == "calls")))
