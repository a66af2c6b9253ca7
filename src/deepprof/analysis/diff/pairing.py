"""One tree for the paths of two profiles. Functions are matched by name, as builds differ."""

import re
from collections import Counter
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
    """As the new profile has them, if it does."""
    old_place: tree.Integers
    """Where each node of the old profile is in this tree."""
    new_place: tree.Integers
    old_labels: tree.Integers
    """The label of each function of the old profile."""
    new_labels: tree.Integers


def _identity(function: Function) -> Identity:
    """A name has lost suffixes such as .llvm.123 already, and a C function has no more to it."""
    signature = _SUFFIX.sub("", function.signature) if "(" in function.signature else ""
    return _NUMBERING.sub("", function.name), _NUMBERING.sub("", signature)


def _identities(old: Profile, new: Profile) -> list[Identity]:
    """Of both, in turn. A root whose parameters changed is the same root, unless overloaded."""
    sides = [[_identity(function) for function in side.functions] for side in (old, new)]
    roots = [{own[i] for i in side.roots} for own, side in zip(sides, (old, new), strict=True)]
    uses = [Counter(name for name, _ in own) for own in roots]
    single = {key for key in roots[0] | roots[1] if uses[0][key[0]] == uses[1][key[0]] == 1}
    return [(key[0], "") if key in single else key for own in sides for key in own]


def pair(old: Profile, new: Profile) -> Pairing:
    numbers: dict[Identity, int] = {}
    labels = [numbers.setdefault(key, len(numbers)) for key in _identities(old, new)]
    functions = dict(zip(labels, old.functions + new.functions, strict=True))

    first, second = old.tables.nodes, new.tables.nodes
    above = tree.integers(second["parent"])
    parents = np.concatenate([first["parent"], above + len(first) * (above >= 0)])
    label = tree.integers(labels)[
        np.concatenate([first["function"], second["function"] + len(old.functions)])
    ]
    place = tree.number_paths(parents, label)
    member = np.zeros(place.max(initial=-1) + 1, np.int64)
    member[place] = np.arange(len(place))
    parent = np.append(place, -1)[parents[member]]
    return Pairing(
        parent,
        tree.nearest_marked(parent, parent < 0),
        label[member],
        list(functions.values()),
        place[: len(first)],
        place[len(first) :],
        tree.integers(labels[: len(old.functions)]),
        tree.integers(labels[len(old.functions) :]),
    )
