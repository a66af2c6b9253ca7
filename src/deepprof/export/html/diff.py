"""The page of a comparison: both sides' histograms, and a flame graph coloured by change."""

import shlex
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import orjson

from deepprof.analysis.diff.comparison import Comparison
from deepprof.analysis.diff.effects import Effects
from deepprof.analysis.diff.findings import RootDiff
from deepprof.analysis.diff.path_statistics import subtree_sums
from deepprof.analysis.explain.bands import Bands
from deepprof.analysis.naming import Names
from deepprof.export.html.assembly import DIFF, write_page
from deepprof.model import tree
from deepprof.model.profile import Profile
from deepprof.text import counted, printable

_MOST_FRAMES, _DEEPEST, _NARROWEST = 2_000, 200, 0.0005


class Sentences(NamedTuple):
    """What the terminal says, for the page to repeat."""

    headlines: list[str]
    """One for each root."""
    failures: list[str]
    doubts: list[str]
    notes: list[str]


def _durations(profile: Profile, nodes: tree.Integers) -> Iterator[tuple[float, int]]:
    """The corrected mean of each band of these roots, and its invocations."""
    bands = Bands(profile)
    for node in nodes.tolist():
        _, counts, means = bands.of_root(node)
        yield from zip(means.tolist(), counts.tolist(), strict=True)


class _Frames:
    def __init__(self, effects: Effects) -> None:
        self._pairing = pairing = effects.pairing
        self._names, self._sides = Names(pairing.functions), (effects.old, effects.new)
        times = effects.old.rate * effects.old.own_ns, effects.new.rate * effects.after_ns
        self._ns = [subtree_sums(pairing.parent, ns) for ns in times]
        # A path that has vanished still needs room.
        own = np.maximum(*times)
        self._width, self._depth = subtree_sums(pairing.parent, own), tree.depths(pairing.parent)
        self._found = effects.count_ns * effects.counts.certain + effects.time_ns

    def under(self, top: int, root: RootDiff) -> list[dict[str, Any]]:
        """The widest, each after its parent."""
        if root.measured:  # the whole is estimated better than by adding up its paths
            self._ns[1][top] = root.base_ns + root.change_ns
        pairing, width = self._pairing, self._width
        wide = (width >= _NARROWEST * width[top]) & (self._depth < _DEEPEST)
        paths = np.flatnonzero((pairing.root == top) & wide)
        paths = paths[np.lexsort((self._depth[paths], -width[paths]))][:_MOST_FRAMES]
        places = {path: place for place, path in enumerate(paths.tolist())}
        return [
            {
                "name": printable(self._names[pairing.label[path]]),
                "parent": places.get(int(pairing.parent[path]), -1),
                "width": float(width[path]),
                "ns": [float(ns[path]) for ns in self._ns],
                "calls": [float(s.calls[path] / max(s.invocations[path], 1)) for s in self._sides],
                "found_ns": float(self._found[path]),
            }
            for path in places
        ]


def write(comparison: Comparison, sentences: Sentences, stream: BinaryIO) -> None:
    found, effects, tops = comparison
    sides, frames = effects.sides, _Frames(effects)
    runs = list(zip(sides.profiles, sides.pairing.places, strict=True))
    halves = runs[: sides.old_runs], runs[sides.old_runs :]

    def histograms(top: int) -> list[list[tuple[float, int]]]:
        return [
            [row for run, place in half for row in _durations(run, np.flatnonzero(place == top))]
            for half in halves
        ]

    commands = dict.fromkeys(shlex.join(half[0][0].run.command) for half in halves)
    figures = f"{counted(found.old_runs, 'old run')}, {counted(found.new_runs, 'new run')}"
    if min(found.old_runs, found.new_runs) > 1:
        figures += "; ranges are 95% confidence intervals"
    document = {
        "command": "  against  ".join(commands),
        "figures": figures,
        "failures": sentences.failures,
        "doubts": sentences.doubts,
        "notes": sentences.notes,
        "roots": [
            vars(root)
            | {
                "headline": headline,
                "histograms": histograms(top),
                "frames": frames.under(top, root),
            }
            for root, top, headline in zip(found.roots, tops, sentences.headlines, strict=True)
        ],
    }
    write_page(stream, zlib.compress(orjson.dumps(document)), DIFF)
