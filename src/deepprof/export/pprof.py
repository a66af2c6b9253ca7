"""pprof's gzipped profile.proto: one sample a path, one location a function."""

import enum
import zlib
from collections.abc import Iterator
from itertools import chain
from typing import BinaryIO

from deepprof.export.protobuf import field, message, varint
from deepprof.export.stacks import Stacks
from deepprof.export.streaming import batched
from deepprof.model.profile import Profile, invocation_counts
from deepprof.model.start_time import started_ns
from deepprof.text import printable

_GZIP = 16 + zlib.MAX_WBITS
_LEVEL = 3
# A mapping of all addresses tells pprof that they are the ELF file's own.
_WHOLE_FILE = (0, 2**64 - 1, 0)


class _Field(enum.IntEnum):
    SAMPLE_TYPE = 1
    MAPPING = 3
    LOCATION = 4
    FUNCTION = 5
    STRING = 6
    TIME_NANOS = 9
    DURATION_NANOS = 10
    PERIOD_TYPE = 11
    COMMENT = 13
    DEFAULT_SAMPLE_TYPE = 14


class _Strings(dict[str, int]):
    """Numbers each string when it is first asked for."""

    def __missing__(self, text: str) -> int:
        return self.setdefault(text, len(self))


def _comments(profile: Profile, stacks: Stacks) -> Iterator[str]:
    nodes = profile.tables.nodes
    yield f"deepprof: {' '.join(profile.run.command)}"
    if nodes["overhead_ns"].any():
        yield "times are wall-clock times, less the hooks' own cost"
    else:
        yield "times are raw wall-clock times"
    if nodes["untimed"].any() or nodes["inferred"].any():
        yield "some times are estimates, which deepprof report marks with ~"
    if len(profile.tables.inside):
        yield "frames marked [inlined] or [library] come from samples, and have no calls"
    recorded, every = nodes["calls"][nodes["parent"] < 0].sum(), invocation_counts(profile.tables)
    if recorded < every.sum():
        yield f"covers the {recorded:,} recorded invocations of {every.sum():,}"
    if stacks.cut_at:
        yield f"frames are left out past depth {stacks.cut_at}; calls and self times are all there"
    for warning in profile.warnings:
        yield f"warning: {' '.join(warning.split())}"


def _mappings(profile: Profile, strings: _Strings) -> Iterator[bytes]:
    """pprof takes the first for the program."""
    programs = {process.executable for process in profile.processes}
    located = {function.module for function in profile.functions if function.file}
    for index, module in sorted(
        enumerate(profile.modules), key=lambda m: m[1].path not in programs
    ):
        file = (strings[module.path], strings[module.build_id])
        has_functions, has_files, has_lines = True, index in located, index in located
        mapping = message(index + 1, *_WHOLE_FILE, *file, has_functions, has_files, has_lines)
        yield field(_Field.MAPPING, mapping)


def _functions(stacks: Stacks, strings: _Strings) -> Iterator[bytes]:
    for index, function in stacks.functions.items():
        number, line = index + 1, function.line
        texts = (strings[text] for text in (stacks.names[index], function.symbol, function.file))
        yield field(_Field.FUNCTION, message(number, *texts, line))
        location = message(number, function.module + 1, function.address, message(number, line))
        yield field(_Field.LOCATION, location)


def _head(profile: Profile, stacks: Stacks) -> Iterator[bytes]:
    strings = _Strings({"": 0})
    time = message(strings["time"], strings["nanoseconds"])
    yield field(_Field.SAMPLE_TYPE, message(strings["calls"], strings["count"]))
    yield field(_Field.SAMPLE_TYPE, time)
    yield field(_Field.DEFAULT_SAMPLE_TYPE, strings["time"])
    yield field(_Field.PERIOD_TYPE, time)
    yield field(_Field.TIME_NANOS, started_ns(profile.run) or 0)
    yield field(_Field.DURATION_NANOS, profile.run.duration_ns)
    for comment in _comments(profile, stacks):
        yield field(_Field.COMMENT, strings[comment])
    yield from _mappings(profile, strings)
    yield from _functions(stacks, strings)
    for text in strings:
        yield field(_Field.STRING, printable(text).encode())


def _samples(stacks: Stacks) -> Iterator[bytes]:
    """Each is field 2 of the profile, and holds its locations, innermost first, and its values."""
    locations = {index: varint(index + 1) for index in stacks.functions}
    paths = [b""]
    for depth, function, calls, self_ns in stacks.walk():
        path = locations[function] + paths[depth]
        paths[depth + 1 :] = (path,)
        if calls or self_ns:
            # The tags are spelled out, since this runs once a path.
            values = varint(calls) + varint(self_ns)
            sample = b"\x0a%b%b\x12%c%b" % (varint(len(path)), path, len(values), values)
            yield b"\x12%b%b" % (varint(len(sample)), sample)


def write(profile: Profile, stream: BinaryIO) -> None:
    stacks, packer = Stacks(profile), zlib.compressobj(_LEVEL, wbits=_GZIP)
    for batch in batched(chain(_head(profile, stacks), _samples(stacks))):
        stream.write(packer.compress(batch))
    stream.write(packer.flush())
