"""Where code is in its source. pyelftools takes forty times as long over DWARF as these tools."""

import contextlib
import itertools
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import orjson

from deepprof.text import printable

Place = tuple[str, int]

_PATIENCE_SECONDS = 10
_SYMBOLIZERS = ("llvm-symbolizer", *(f"llvm-symbolizer-{number}" for number in range(30, 12, -1)))
# clang gives a sled and the prologue after it no line.
_PROBES = (0, 11, 16, 20, 24, 32, 48, 64, 96, 128)
_ADDRESS = re.compile(r"0x[0-9a-f]+")
_PLACE = re.compile(r"(.+):(?:(\d{1,9})|\?)( \(discriminator \d+\))?")


class Scope(NamedTuple):
    """A function, and the line of it that an address belongs to: 0 if that is not known."""

    symbol: str
    file: str
    line: int


def _symbolizer() -> str | None:
    return next(filter(shutil.which, _SYMBOLIZERS), None)


def _ask(command: list[str], addresses: Iterable[int]) -> list[str]:
    try:
        said = subprocess.run(
            command,
            input="".join(f"{address:#x}\n" for address in addresses).encode(),
            capture_output=True,
            env={"PATH": os.environ.get("PATH", os.defpath)},  # so that no debuginfod is asked
            timeout=_PATIENCE_SECONDS,
            check=False,
        ).stdout
    except subprocess.TimeoutExpired as late:
        said = (late.stdout or b"").rpartition(b"\n")[0]
    except OSError:
        return []
    return said.decode(errors="replace").split("\n")


def _own_file(scope: dict[str, Any]) -> str:
    """Version 14 cannot read the first from some of gcc's DWARF 5."""
    return str(scope["StartFileName"] or scope["FileName"])


def _probes(sizes: Mapping[int, int]) -> dict[int, list[int]]:
    return {
        start: [start + offset for offset in _PROBES if offset < max(size, 1)]
        for start, size in sizes.items()
    }


def _first_lines(
    probes: Mapping[int, list[int]], places: Mapping[int, Place]
) -> Iterator[tuple[int, Place]]:
    for start, own in probes.items():
        # Where inlined calls cannot be followed outward, some places are in another file.
        found = [places[address] for address in own if address in places]
        if lines := [place for place in found if place[1] and place[0] == found[0][0]]:
            yield start, lines[0]


def _declared(tool: str, path: str, sizes: Mapping[int, int]) -> Iterator[tuple[int, Place]]:
    """Without its .dwo, split DWARF has only the table of lines: the first statement stands in."""
    undeclared = {}
    for text in _ask([tool, "--output-style=JSON", "--no-demangle", f"--obj={path}"], sizes):
        with contextlib.suppress(ValueError, LookupError):
            answer = orjson.loads(text)
            start, outermost = int(answer["Address"], 16), answer["Symbol"][-1]
            if outermost["StartLine"] and (file := _own_file(outermost)):
                yield start, (file, outermost["StartLine"])
            elif outermost["FileName"]:
                undeclared[start] = sizes[start]
    if probes := _probes(undeclared):
        scopes = _llvm_scopes(tool, path, [*itertools.chain(*probes.values())])
        yield from _first_lines(probes, {at: (one.file, one.line) for at, one in scopes})


def _first_statements(path: str, sizes: Mapping[int, int]) -> Iterator[tuple[int, Place]]:
    """addr2line prints an address, and then its places from the innermost inlined call outward."""
    probes, places, address = _probes(sizes), dict[int, Place](), -1
    for text in _ask(["addr2line", "-a", "-i", "-e", path], itertools.chain(*probes.values())):
        if _ADDRESS.fullmatch(text):
            address = int(text, 16)
        elif place := _PLACE.fullmatch(text):
            places[address] = (place[1], int(place[2] or 0))
    return _first_lines(probes, places)


def source_lines(path: str, sizes: Mapping[int, int]) -> dict[int, Place]:
    """A file and a line for those that have one, of the functions at these addresses."""
    tool = _symbolizer()
    found = dict(_declared(tool, path, sizes) if tool else _first_statements(path, sizes))
    return {at: (printable(os.path.normpath(file)), line) for at, (file, line) in found.items()}


def _llvm_scopes(tool: str, path: str, addresses: Sequence[int]) -> Iterator[tuple[int, Scope]]:
    for text in _ask([tool, "--output-style=JSON", "--no-demangle", f"--obj={path}"], addresses):
        with contextlib.suppress(ValueError, LookupError):
            answer = orjson.loads(text)
            for one in answer["Symbol"]:
                # A sled has no line, and stands for its function's first.
                place = (
                    (one["FileName"], one["Line"])
                    if one["Line"]
                    else (_own_file(one), one["StartLine"])
                )
                yield int(answer["Address"], 16), Scope(one["FunctionName"], *place)


def _binutils_scopes(path: str, addresses: Sequence[int]) -> Iterator[tuple[int, Scope]]:
    address, symbol = -1, ""
    for text in _ask(["addr2line", "-a", "-f", "-i", "-e", path], addresses):
        if _ADDRESS.fullmatch(text):
            address = int(text, 16)
        elif place := _PLACE.fullmatch(text):
            yield address, Scope(symbol, place[1], int(place[2] or 0))
        else:
            symbol = text


def scopes_at(path: str, addresses: Sequence[int]) -> dict[int, list[Scope]]:
    """For each address: the calls inlined there, innermost first, and last its own function."""
    tool, scopes = _symbolizer(), dict[int, list[Scope]]()
    found = _llvm_scopes(tool, path, addresses) if tool else _binutils_scopes(path, addresses)
    for address, scope in found:
        file = printable(os.path.normpath(scope.file or "."))
        scopes.setdefault(address, []).append(scope._replace(file=file))
    return scopes
