"""How self time divides among inlined and library functions. None of them has calls."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepprof.model import tree
from deepprof.model.correction import true_ns
from deepprof.model.merge import by_text
from deepprof.model.profile import ALL_BANDS, NODE, Function, InsideKind, Profile, Table, table

KINDS = [kind.name.lower() for kind in InsideKind]


@dataclass(frozen=True)
class Inside:
    """A part of a node's self time."""

    name: str
    kind: str
    """`inlined` or `library`."""
    self_ns: int


def label(name: str, kind: str) -> str:
    """It differs from the name that the same function has where its calls are counted."""
    return f"{name} [{kind}]"


def spent_ns(rows: Table) -> tree.Integers:
    return tree.integers(rows["running_ns"] + rows["blocked_ns"])


def moved(rows: Table, place: NDArray[Any]) -> Table:
    """With each node's rows added to those of its `place`."""
    rows = rows.copy()
    rows["node"] = place[rows["node"]]
    return by_text(rows)


def largest_first(rows: Table) -> Table:
    return rows[np.lexsort((-spent_ns(rows), rows["node"]))]


def whole_run(profile: Profile) -> Table:
    """The rows for all bands, by node and largest first. A node's never exceed its self time."""
    nodes, inside = profile.tables.nodes, profile.tables.inside
    rows = by_text(inside[inside["band"] == ALL_BANDS])
    if not len(rows):
        return rows
    room = tree.self_time(nodes["parent"], true_ns(nodes))[rows["node"]]
    wanted = tree.sums_by(rows["node"], spent_ns(rows), len(nodes))[rows["node"]]
    over = wanted > room
    for column in ("running_ns", "blocked_ns"):
        # In Python's integers, since the product can overflow.
        rows[column][over] = rows[column][over].astype(object) * room[over] // wanted[over]
    return largest_first(rows[spent_ns(rows) > 0])


def named(profile: Profile, rows: Table) -> Iterator[Inside]:
    for text, kind, running, blocked in rows[["text", "kind", "running_ns", "blocked_ns"]].tolist():
        yield Inside(profile.text[text], KINDS[kind], running + blocked)


def with_leaves(profile: Profile, rows: Table) -> Profile:
    """For formats that know only frames: each row becomes a callee of its node, with no calls.

    The leaves and their functions come after the profile's own, which keep their numbers.
    """
    if not len(rows):
        return profile
    numbers = dict[str, int]()
    leaves = table(
        NODE,
        parent=rows["node"],
        function=[
            numbers.setdefault(label(part.name, part.kind), len(profile.functions) + len(numbers))
            for part in named(profile, rows)
        ],
        total_ns=spent_ns(rows),
    )
    nodes = np.concatenate([profile.tables.nodes, leaves])
    return replace(
        profile,
        functions=profile.functions + [Function(name, name) for name in numbers],
        tables=replace(profile.tables, nodes=nodes, inside=rows[:0]),
    )
