"""The columns that every table of a report shares, and how its functions are named."""

from collections import Counter
from collections.abc import Iterable, Sequence

from deepprof.binary.names import ANONYMOUS
from deepprof.profile.model import Function
from deepprof.report.screen import Piece
from deepprof.text import duration

HEADER = ("calls", "total", "self", "share")
SORT_COLUMNS = {"total": "total_ns", "self": "self_ns", "calls": "calls"}
_LARGE_SHARE = 0.1


def cells(
    calls: int, total_ns: int, self_ns: int | None, share: float, inferred: bool = False
) -> list[Piece]:
    """A time of 0 is one that was not taken."""
    mark = "~" if inferred else ""
    return [
        (f"{calls:,}", ""),
        (mark + duration(total_ns) if total_ns else "-", ""),
        (mark + duration(self_ns) if total_ns and self_ns is not None else "-", ""),
        (f"{share:.1%}", "bold yellow" if share >= _LARGE_SHARE else ""),
    ]


def short_name(function: Function) -> str:
    return function.name.replace(f"{ANONYMOUS}::", "")


def distinct_names(functions: Sequence[Function], shown: Iterable[int]) -> dict[int, str]:
    """Short names, or whole signatures for those that would otherwise look the same."""
    names = {index: short_name(functions[index]) for index in shown}
    uses = Counter(name for name, _ in {(names[i], functions[i].signature) for i in names})
    return {i: name if uses[name] == 1 else functions[i].signature for i, name in names.items()}
