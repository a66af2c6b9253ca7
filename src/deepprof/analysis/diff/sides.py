"""The old runs and the new ones side by side, with the paths that all could have recorded."""

import itertools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from deepprof.analysis.diff.hidden_paths import blurred, hidden_from, without
from deepprof.analysis.diff.inferred_paths import inferred_from
from deepprof.analysis.diff.pairing import Pairing, pair
from deepprof.analysis.diff.path_statistics import Mask, Sample, pooled, sample
from deepprof.model.profile import Profile
from deepprof.model.start_time import started_ns
from deepprof.text import counted, printable

_AS_CALLERS = "on both sides, that time is compared as the callers' own"


class Sides(NamedTuple):
    profiles: list[Profile]
    """The old ones and then the new ones, each in the order in which they ran."""
    old_runs: int
    pairing: Pairing
    runs: list[Sample]
    before: Sample
    after: Sample
    folded: Mask
    """The paths whose self time includes callees that only some runs recorded."""
    notes: list[str]

    @property
    def run_counts(self) -> tuple[int, int]:
        return self.old_runs, len(self.runs) - self.old_runs

    @property
    def took_turns(self) -> bool:
        """Whether the first runs of both sides came before the second ones, and so on."""
        starts = [started_ns(profile.run) or 0 for profile in self.profiles]
        pairs = list(zip(starts[: self.old_runs], starts[self.old_runs :], strict=False))
        in_order = all(max(one) < min(then) for one, then in itertools.pairwise(pairs))
        return in_order and 2 * self.old_runs == len(starts)


def _as_recorded(profiles: list[Profile], old_runs: int, with_waits: bool) -> Sides:
    pairing = pair(profiles)
    # Only other runs can show whether a stall is chance or recurs.
    with_stalls = min(old_runs, len(profiles) - old_runs) > 1
    with ThreadPoolExecutor(2) as threads:
        runs = list(
            threads.map(
                lambda side, place: sample(side.tables, pairing, place, with_waits, with_stalls),
                profiles,
                pairing.places,
            )
        )
    before, after = pooled(runs[:old_runs], pairing.root), pooled(runs[old_runs:], pairing.root)
    folded = np.zeros(len(pairing.parent), np.bool_)
    return Sides(profiles, old_runs, pairing, runs, before, after, folded, [])


def _lacking(sides: Sides, run: int) -> tuple[Mask, Mask, list[str]]:
    """The paths that a run's options hid, those that they seem to have, and notes on both."""
    profile, labels, notes = sides.profiles[run], sides.pairing.labels[run], []
    word, other = ("old", sides.after) if run < sides.old_runs else ("new", sides.before)
    hidden = hidden_from(profile, labels, sides.pairing)
    inferred = inferred_from(profile, labels, sides.pairing, sides.runs[run], other)
    if count := int(hidden.paths.sum()):
        options = printable(" ".join(hidden.options))
        notes.append(f"leaves out {counted(count, 'path')} because of {options}")
    if count := int((inferred.paths & ~hidden.paths).sum()):
        how = "--exclude or --depth" if inferred.depth is None else f"--depth {inferred.depth}"
        notes.append(
            f"seems to lack {counted(count, 'path')} only because of {how}, or of inlining"
        )
    return hidden.paths, inferred.paths, [f"the {word} profile {n}; {_AS_CALLERS}" for n in notes]


def side_by_side(old: Sequence[Profile], new: Sequence[Profile], with_waits: bool) -> Sides:
    profiles = [
        profile
        for side in (old, new)
        for profile in sorted(side, key=lambda profile: started_ns(profile.run) or 0)
    ]
    sides = _as_recorded(profiles, len(old), with_waits)
    pairing, notes = sides.pairing, dict[str, None]()
    lacking, emptied = sides.folded.copy(), sides.folded.copy()
    for run, (profile, place) in enumerate(zip(profiles, pairing.places, strict=True)):
        hidden, inferred, own = _lacking(sides, run)
        if own:
            lacking |= hidden | inferred
            emptied |= blurred(profile, place, pairing, hidden | inferred)
            notes |= dict.fromkeys(own)
    if not notes:
        return sides
    # These leave all runs: a merged profile may have them from some of its own, but too few.
    cut = [
        without(profile, lacking[place], emptied[place])
        for profile, place in zip(profiles, pairing.places, strict=True)
    ]
    sides = _as_recorded([profile for profile, _ in cut], len(old), with_waits)
    for place, (_, callers) in zip(sides.pairing.places, cut, strict=True):
        sides.folded[place[callers]] = True
    return sides._replace(notes=list(notes))
