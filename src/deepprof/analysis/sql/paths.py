"""A path as text, and as a hash that is the same in every profile. See docs/export.md."""

from hashlib import sha256

import numpy as np
from numpy.typing import NDArray

from deepprof.model import tree
from deepprof.model.profile import Profile

# Spelling out every path of a deep recursion would be quadratic.
MOST_NAMES = 200
_MOST_REMEMBERED = 20_000


def path_hashes(profile: Profile) -> NDArray[np.uint64]:
    nodes = profile.tables.nodes
    signatures = [function.signature.encode() for function in profile.functions]
    hashes = [bytes(8)]
    for parent, function in zip(nodes["parent"].tolist(), nodes["function"].tolist(), strict=True):
        hashes.append(sha256(hashes[parent + 1] + signatures[function]).digest()[:8])
    return np.frombuffer(b"".join(hashes[1:]), ">u8").astype(np.uint64)


class PathTexts:
    """Spells a path only when a query reads it: all of a large tree's would fill gigabytes."""

    def __init__(self, profile: Profile) -> None:
        nodes = profile.tables.nodes
        self._names = [function.name for function in profile.functions]
        self._parent = nodes["parent"].copy().data
        self._function = nodes["function"].copy().data
        self._depth = tree.depths(nodes["parent"]).data
        self._root = tree.nearest_marked(nodes["parent"], nodes["parent"] < 0).data

    def of(self, node: int, known: dict[tuple[object, int], str]) -> str:
        """`known` holds the recent paths of all profiles. Other threads may change it."""
        names, function = self._names, self._function
        if (depth := self._depth[node]) >= MOST_NAMES:
            return f"{names[function[self._root[node]]]};({depth - 1} more);{names[function[node]]}"
        if len(known) > _MOST_REMEMBERED:
            known.clear()
        unspelled, text = [], None
        while node >= 0 and (text := known.get((self, node))) is None:
            unspelled.append(node)
            node = self._parent[node]
        for node in reversed(unspelled):
            name = names[function[node]]
            text = known[self, node] = name if text is None else f"{text};{name}"
        return text or ""
