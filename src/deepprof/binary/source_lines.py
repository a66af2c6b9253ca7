"""Where functions are defined. pyelftools takes forty times as long over DWARF as these tools."""

import contextlib
import itertools
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping

import orjson

from deepprof.text import printable

Place = tuple[str, int]

_PATIENCE_SECONDS = 10
_SYMBOLIZERS = ("llvm-symbolizer", *(f"llvm-symbolizer-{number}" for number in range(30, 12, -1)))
# clang gives a sled and the prologue after it no line.
_PROBES = (0, 11, 16, 20, 24, 32, 48, 64, 96, 128)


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
    except (OSError, subprocess.TimeoutExpired):
        return []
    return said.decode(errors="replace").split("\n")


def _declared(tool: str, path: str, sizes: Mapping[int, int]) -> Iterator[tuple[int, Place]]:
    for text in _ask([tool, "--output-style=JSON", "--no-demangle", f"--obj={path}"], sizes):
        with contextlib.suppress(ValueError, LookupError):
            answer = orjson.loads(text)
            outermost = answer["Symbol"][-1]
            if outermost["StartLine"]:
                yield (
                    int(answer["Address"], 16),
                    (outermost["StartFileName"], outermost["StartLine"]),
                )


def _first_statements(path: str, sizes: Mapping[int, int]) -> Iterator[tuple[int, Place]]:
    """addr2line prints an address, and then its places from the innermost inlined call outward."""
    probes = {
        start: [start + offset for offset in _PROBES if offset < max(size, 1)]
        for start, size in sizes.items()
    }
    places, address = dict[int, Place](), -1
    for text in _ask(["addr2line", "-a", "-i", "-e", path], itertools.chain(*probes.values())):
        if re.fullmatch(r"0x[0-9a-f]+", text):
            address = int(text, 16)
        elif place := re.fullmatch(r"(.+):(?:(\d{1,9})|\?)( \(discriminator \d+\))?", text):
            places[address] = (place[1], int(place[2] or 0))
    for start, own in probes.items():
        # Some versions cannot follow clang's inlined calls outward, and name another file.
        found = [places[address] for address in own if address in places]
        if lines := [place for place in found if place[1] and place[0] == found[0][0]]:
            yield start, lines[0]


def source_lines(path: str, sizes: Mapping[int, int]) -> dict[int, Place]:
    """A file and a line for those that have one, of the functions at these addresses."""
    tool = next(filter(shutil.which, _SYMBOLIZERS), None)
    found = dict(_declared(tool, path, sizes) if tool else _first_statements(path, sizes))
    return {at: (printable(os.path.normpath(file)), line) for at, (file, line) in found.items()}
