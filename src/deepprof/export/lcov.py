"""Coverage as an lcov tracefile. A function is its first line: the others are not known."""

import os
from collections import defaultdict
from typing import BinaryIO

from deepprof.analysis.coverage.summary import FunctionCoverage, functions_of
from deepprof.errors import DeepprofError
from deepprof.model.profile import Profile
from deepprof.text import counted, printable


def _has_place(row: FunctionCoverage) -> bool:
    return bool(row.file and row.line > 0)


def left_out(profile: Profile) -> list[str]:
    """lcov has no way to say that something is not known."""
    rows = functions_of(profile)
    counts = {
        "without debug information": sum(not _has_place(row) for row in rows),
        "not probed": sum(_has_place(row) and row.hit is None for row in rows),
    }
    notes = [f"left out {counted(n, 'function')} {why}" for why, n in counts.items() if n]
    files = {row.file for row in rows if _has_place(row) and row.hit is not None}
    if absent := sum(not os.path.exists(file) for file in files):
        where = f"{counted(absent, 'source file')} not on this machine"
        notes.append(f"{where}: run genhtml with --ignore-errors source")
    return notes


def write(profile: Profile, stream: BinaryIO) -> None:
    files = defaultdict[str, dict[tuple[int, str], int]](lambda: defaultdict(int))
    for row in functions_of(profile):
        if _has_place(row) and row.hit is not None:
            name = printable(row.symbol or row.name).replace(",", "_")
            files[printable(row.file)][row.line, name] += row.calls or row.hit
    if not files:
        raise DeepprofError(
            "no probed function has a source file, which lcov needs",
            "build with -g or install the debug files, and record again",
        )
    for path, own in sorted(files.items()):
        functions, lines = sorted(own.items()), defaultdict[int, int](int)
        for (line, _), calls in functions:
            lines[line] += calls
        record = [
            "TN:",
            f"SF:{path}",
            *(f"FN:{line},{name}" for (line, name), _ in functions),
            *(f"FNDA:{calls},{name}" for (_, name), calls in functions),
            f"FNF:{len(own)}",
            f"FNH:{sum(map(bool, own.values()))}",
            *(f"DA:{line},{calls}" for line, calls in lines.items()),
            f"LF:{len(lines)}",
            f"LH:{sum(map(bool, lines.values()))}",
            "end_of_record\n",
        ]
        stream.write("\n".join(record).encode())
