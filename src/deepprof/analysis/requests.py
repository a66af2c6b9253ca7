"""Which request it was, and what was done for it elsewhere: keys, captured values and parts."""

from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from deepprof.analysis.summary import root_summaries
from deepprof.errors import DeepprofError
from deepprof.model import tree
from deepprof.model.profile import OTHER_THREADS, Function, Kept, Profile
from deepprof.text import listing, printable


@dataclass(frozen=True)
class KeySummary:
    key: str
    invocations: int
    p50_ns: int
    p99_ns: int
    max_ns: int
    total_ns: int
    """Of all its invocations."""


def with_key(profile: Profile, key: str | None) -> Profile:
    """As if only the invocations with this key had been recorded."""
    if key is None:
        return profile
    if not profile.by:
        raise DeepprofError("the profile has no keys", "record it with --by EXPRESSION")
    alike = [one for one in profile.keyed if one.lower() == printable(key).lower()]
    if (key := alike[0] if len(alike) == 1 else printable(key)) not in profile.keyed:
        known = listing("it has", [f"'{one}'" for one in profile.keyed], 20)
        raise DeepprofError(f"no invocation has the key '{key}'", *known)
    return replace(profile, tables=profile.keyed[key], keyed={key: profile.keyed[key]})


def key_summaries(profile: Profile) -> dict[Function, list[KeySummary]]:
    """For each root, the one that took most time first."""
    found = defaultdict[Function, list[KeySummary]](list)
    for key, tables in profile.keyed.items():
        for root in root_summaries(replace(profile, tables=tables, roots=[])):
            _, _, p50, _, p99, most = spread = root.spread
            total = spread.mean_ns * root.invocations
            found[root.function].append(KeySummary(key, root.invocations, p50, p99, most, total))
    for own in found.values():
        own.sort(key=lambda one: -one.total_ns)
    return found


def values_by_timeline(profile: Profile) -> list[dict[str, str]]:
    """What each has captured, by the expressions."""
    rows, text = profile.tables.captures[["expression", "text"]].tolist(), profile.text
    ends = np.cumsum(profile.tables.timelines["capture_count"]).tolist()
    return [{text[n]: text[v] for n, v in rows[start:end]} for start, end in pairwise([0, *ends])]


def key_of(profile: Profile, timeline: np.void) -> str | None:
    return profile.text.get(int(timeline["key"]))


def parts_by_timeline(profile: Profile) -> dict[int, list[int]]:
    """The timelines of an invocation's polls, and of its work on other threads, as they began."""
    rows, parts = profile.tables.timelines, defaultdict[tuple[int, int], list[int]](list)
    is_part, requests = rows["kept_as"] == Kept.PART, rows[["part", "request"]].tolist()
    for index in sorted(np.flatnonzero(is_part).tolist(), key=rows["start_ns"].__getitem__):
        parts[requests[index]].append(index)
    return {
        at: parts[requests[at]] for at in np.flatnonzero(~is_part & (rows["request"] > 0)).tolist()
    }


def is_work_label(profile: Profile) -> NDArray[np.bool_]:
    """For each node."""
    labels = [
        n for n, f in enumerate(profile.functions) if (f.name, f.module) == (OTHER_THREADS, -1)
    ]
    return np.isin(profile.tables.nodes["function"], labels)


def on_other_threads(profile: Profile) -> NDArray[np.bool_]:
    """For each node."""
    return np.asarray(tree.path_sums(profile.tables.nodes["parent"], is_work_label(profile)) > 0)
