"""The columns that every table of a report shares."""

from typing import Any

import numpy as np

from deepprof.analysis.certainty import Basis, basis_of, is_rough, is_unknown
from deepprof.model.profile import Profile
from deepprof.report.screen import Piece
from deepprof.text import duration

SORT_COLUMNS = {"total": "total_ns", "self": "self_ns", "calls": "calls"}
ESTIMATE, ROUGH, LOWER_BOUND, NOT_TAKEN = "~", "?", "≥", "-"
_LARGE_SHARE = 0.1


def is_mostly_overhead(row: Any) -> Any:
    """For one row of measures, or a table of them."""
    return row["raw_total_ns"] > 2 * row["total_ns"]


def _share(share: float, mark: str = " ") -> Piece:
    return f"{share:.1%}{mark}", "bold yellow" if share >= _LARGE_SHARE else ""


class Columns:
    def __init__(self, profile: Profile) -> None:
        self._basis = basis_of(profile)
        self._with_blocked = bool(profile.tables.waits["blocked_ns"].any())
        self.with_others = bool(profile.tables.nodes["other_ns"].any())
        more = ["blocked"] * self._with_blocked + ["other threads"] * self.with_others
        self.header = ("calls", "total", "self", *more, "share ")
        self.marks = set[str]()
        """Those that the cells so far have had."""

    def _time(self, ns: int, mark: str, taken: bool = True) -> Piece:
        """An estimate of nothing says only that the time is unknown."""
        if mark and not (ns and taken) and self._basis is Basis.SAMPLES:
            self.marks.add(ROUGH)
            return ROUGH, ""
        if not taken or (mark and not ns and self._basis is Basis.NOTHING):
            return NOT_TAKEN, ""
        self.marks.add(mark)
        return mark + duration(ns), ""

    def _apart(self, blocked_ns: int, others_ns: int = 0, mark: str = "") -> list[Piece]:
        blocked = [(duration(blocked_ns) if blocked_ns else "", "")] * self._with_blocked
        return blocked + [self._time(others_ns, mark) if others_ns else ("", "")] * self.with_others

    def _total(self, row: Any) -> Piece:
        mark = ESTIMATE * bool(row["inferred"] or row["untimed"])
        if is_rough(row, self._basis):
            mark = ROUGH
        elif row["untimed"] and self._basis is Basis.NOTHING:
            mark = LOWER_BOUND
        taken = row["raw_total_ns"] and not is_unknown(row, self._basis)
        return self._time(row["total_ns"], mark, bool(taken))

    def _self(self, row: Any) -> Piece:
        mark = ESTIMATE * bool(row["inferred"] or row["untimed"] or row["untimed_callees"])
        if is_rough(row, self._basis, "samples"):
            mark = ROUGH
        elif row["untimed"] and not row["untimed_callees"] and self._basis is Basis.NOTHING:
            mark = LOWER_BOUND
        taken = (row["raw_total_ns"] or row["raw_self_ns"]) and not is_unknown(row, self._basis)
        return self._time(row["self_ns"], mark, bool(taken))

    def cells(self, row: Any, share: float, with_self: bool = True) -> list[Piece]:
        """For a row of measures."""
        mark = ROUGH if is_rough(row, self._basis) else ESTIMATE * bool(row["untimed"])
        apart = self._apart(row["blocked_ns"], row["other_threads_ns"], mark)
        if row["other_threads_ns"] and not row["raw_total_ns"]:
            return [(f"{row['calls']:,}", ""), ("", ""), ("", ""), *apart, ("", "")]
        return [
            (f"{row['calls']:,}", ""),
            self._total(row),
            self._self(row) if with_self else (NOT_TAKEN, ""),
            *apart,
            _share(share, "!" if is_mostly_overhead(row) else " "),
        ]

    def inside_cells(self, row: np.void, rough: bool, whole: int) -> list[Piece]:
        """For a row of `inside`, which has neither calls nor a total."""
        blocked = int(row["blocked_ns"])
        ns = int(row["running_ns"]) + blocked
        own = self._time(ns, ROUGH if rough else ESTIMATE)
        return [("", ""), ("", ""), own, *self._apart(blocked), _share(ns / whole)]
