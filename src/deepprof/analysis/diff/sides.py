"""Two profiles side by side, with the paths that both could have recorded."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from deepprof.analysis.diff.hidden_paths import Hidden, blurred, hidden_from, without
from deepprof.analysis.diff.pairing import Pairing, pair
from deepprof.analysis.diff.path_statistics import Mask, Sample, sample
from deepprof.model.profile import Profile
from deepprof.text import counted


class Sides(NamedTuple):
    old: Profile
    new: Profile
    pairing: Pairing
    before: Sample
    after: Sample
    folded: Mask
    """The paths whose self time includes callees that only one side recorded."""
    notes: list[str]


def _as_recorded(old: Profile, new: Profile, with_waits: bool) -> Sides:
    pairing = pair(old, new)
    with ThreadPoolExecutor() as threads:
        before, after = threads.map(
            lambda side, place: sample(side.tables, pairing, place, with_waits),
            (old, new),
            (pairing.old_place, pairing.new_place),
        )
    return Sides(old, new, pairing, before, after, np.zeros(len(pairing.parent), np.bool_), [])


def _note(word: str, hidden: Hidden) -> str:
    how = "--exclude or --depth" if hidden.depth is None else f"--depth {hidden.depth}"
    paths = counted(int(hidden.paths.sum()), "path")
    return (
        f"the {word} profile seems to lack {paths} only because of {how}, or of inlining; "
        "on both sides, that time is compared as the callers' own"
    )


def side_by_side(old: Profile, new: Profile, with_waits: bool) -> Sides:
    sides = _as_recorded(old, new, with_waits)
    pairing = sides.pairing
    in_old = hidden_from(old, pairing.old_labels, pairing, sides.before, sides.after)
    in_new = hidden_from(new, pairing.new_labels, pairing, sides.after, sides.before)
    notes = [_note(w, h) for w, h in (("old", in_old), ("new", in_new)) if h.paths.any()]
    if not notes:
        return sides
    old_place, new_place = pairing.old_place, pairing.new_place
    emptied = blurred(old, old_place, pairing, in_old) | blurred(new, new_place, pairing, in_new)
    old, old_callers = without(old, in_new.paths[old_place], emptied[old_place])
    new, new_callers = without(new, in_old.paths[new_place], emptied[new_place])
    sides = _as_recorded(old, new, with_waits)
    sides.folded[sides.pairing.old_place[old_callers]] = True
    sides.folded[sides.pairing.new_place[new_callers]] = True
    return sides._replace(notes=notes)
