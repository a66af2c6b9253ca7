"""The columns that every table of a report shares."""

from typing import Any

from deepprof.report.screen import Piece
from deepprof.text import duration

HEADER = ("calls", "total", "self", "share ")
SORT_COLUMNS = {"total": "total_ns", "self": "self_ns", "calls": "calls"}
_LARGE_SHARE = 0.1


def is_mostly_overhead(row: Any) -> Any:
    """For one row of measures, or a table of them."""
    return row["raw_total_ns"] > 2 * row["total_ns"]


def cells(row: Any, share: float, with_self: bool = True) -> list[Piece]:
    """For a row of measures. A time that was not taken is a dash."""
    mark = "~" if row["inferred"] or row["untimed"] else ""
    total = mark + duration(row["total_ns"]) if row["raw_total_ns"] else "-"
    mark = mark or "~" * bool(row["untimed_callees"])
    own = mark + duration(row["self_ns"]) if row["raw_total_ns"] or row["raw_self_ns"] else "-"
    return [
        (f"{row['calls']:,}", ""),
        (total, ""),
        (own if with_self else "-", ""),
        (
            f"{share:.1%}{'!' if is_mostly_overhead(row) else ' '}",
            "bold yellow" if share >= _LARGE_SHARE else "",
        ),
    ]
