"""A root's keys, and what its slowest invocations captured."""

import numpy as np

from deepprof.analysis.requests import KeySummary, key_of, values_by_timeline
from deepprof.model.profile import Kept, Profile
from deepprof.report.screen import Screen
from deepprof.text import counted, duration

_LEAD = 11


def show_keys(screen: Screen, by: str, keys: list[KeySummary], most: int) -> None:
    if not keys:
        return
    whole = max(sum(one.total_ns for one in keys), 1)
    rows = [
        [
            f"{one.invocations:,}",
            *map(duration, (one.p50_ns, one.p99_ns, one.max_ns)),
            f"{one.total_ns / whole:.1%}",
            one.key or "''",
        ]
        for one in keys[:most]
    ]
    screen.line()
    screen.table(
        ("invocations", "p50", "p99", "max", "time", by), [[(c, "") for c in r] for r in rows]
    )
    if rest := len(keys[most:]):
        screen.line((f"and {counted(rest, 'more key')}: report --all shows them", "dim"))


def show_captured(screen: Screen, profile: Profile, root: int, most: int) -> None:
    rows = profile.tables.timelines
    own = (rows["node"] == root) & (rows["capture_count"] > 0) & (rows["kept_as"] != Kept.PART)
    if not own.any():
        return
    values, found = values_by_timeline(profile), np.flatnonzero(own)
    screen.line()
    screen.line("the slowest that were kept, in raw time:")
    for at in found[np.argsort(-rows["duration_ns"][found], kind="stable")][:most].tolist():
        key = key_of(profile, rows[at])
        named = ({} if key is None else {profile.by: key}) | values[at]
        words = ", ".join(f"{name} = {value}" for name, value in named.items())
        screen.paragraph(
            (f"{duration(rows['duration_ns'][at]):>{_LEAD - 2}}  ", ""), words, indent=_LEAD
        )
