"""One tree for the paths of several profiles. Functions are matched by name, as builds differ."""

import re
from collections import Counter
from collections.abc import Sequence
from os.path import basename
from typing import NamedTuple

import numpy as np

from deepprof.model import tree
from deepprof.model.profile import Function, Profile

_SUFFIX = re.compile(r" \(\.[^()]*\)$")
# What the compiler numbers in order of appearance: lambdas and unnamed types. And Rust's hash.
_NUMBERING = re.compile(
    r"(?<=\$_)\d+|(?<='lambda)\d+|(?<='unnamed)\d+|(?<=#)\d+(?=\})|::h[0-9a-f]{16}\b"
)

Identity = tuple[str, str]


class Pairing(NamedTuple):
    parent: tree.Integers
    root: tree.Integers
    label: tree.Integers
    """An index in `functions`."""
    functions: list[Function]
    """As the last profile that has them does."""
    places: list[tree.Integers]
    """For each profile, where each of its nodes is in this tree."""
    labels: list[tree.Integers]
    """For each profile, the label of each of its functions."""


def _identity(function: Function) -> Identity:
    """A name has lost suffixes such as .llvm.123 already, and a C function has no more to it."""
    signature = _SUFFIX.sub("", function.signature) if "(" in function.signature else ""
    return _NUMBERING.sub("", function.name), _NUMBERING.sub("", signature)


def _told_apart(profiles: Sequence[Profile]) -> list[list[Identity]]:
    """Static functions of one name go by their files' names, if all have one."""
    sides = [[(_identity(f), basename(f.file)) for f in side.functions] for side in profiles]
    uses = [Counter(key for key, _ in set(own)) for own in sides]
    clashing = {key for used in uses for key, count in used.items() if count > 1}
    clashing -= {key for own in sides for key, file in own if not file}
    return [
        [(key[0], f"{key[1]} in {file}") if key in clashing else key for key, file in own]
        for own in sides
    ]


def _identities(profiles: Sequence[Profile]) -> list[list[Identity]]:
    """A root whose parameters changed is the same root, unless overloaded."""
    sides = _told_apart(profiles)
    roots = [{own[i] for i in side.roots} for own, side in zip(sides, profiles, strict=True)]
    uses = [Counter(name for name, _ in own) for own in roots]
    single = {key for own in roots for key in own if all(used[key[0]] == 1 for used in uses)}
    return [[(key[0], "") if key in single else key for key in own] for own in sides]


def pair(profiles: Sequence[Profile]) -> Pairing:
    numbers: dict[Identity, int] = {}
    labels = [
        tree.integers([numbers.setdefault(key, len(numbers)) for key in own])
        for own in _identities(profiles)
    ]
    functions, of_parents, of_labels, ends = dict[int, Function](), [], [], [0]
    for profile, own in zip(profiles, labels, strict=True):
        functions.update(zip(own.tolist(), profile.functions, strict=True))
        above = tree.integers(profile.tables.nodes["parent"])
        of_parents.append(above + ends[-1] * (above >= 0))
        of_labels.append(own[profile.tables.nodes["function"]])
        ends.append(ends[-1] + len(above))
    parents, label = np.concatenate(of_parents), np.concatenate(of_labels)
    place = tree.number_paths(parents, label)
    member = np.zeros(place.max(initial=-1) + 1, np.int64)
    member[place] = np.arange(len(place))
    parent = np.append(place, -1)[parents[member]]
    root, places = tree.nearest_marked(parent, parent < 0), np.split(place, ends[1:-1])
    return Pairing(parent, root, label[member], list(functions.values()), places, labels)
