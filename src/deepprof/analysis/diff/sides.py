"""Two profiles side by side, with the paths that both could have recorded."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from deepprof.analysis.diff.hidden_paths import Hidden, blurred, hidden_from, without
from deepprof.analysis.diff.inferred_paths import Inferred, inferred_from
from deepprof.analysis.diff.pairing import Pairing, pair
from deepprof.analysis.diff.path_statistics import Mask, Sample, sample
from deepprof.model.profile import Profile
from deepprof.text import counted, printable

_AS_CALLERS = "on both sides, that time is compared as the callers' own"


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


def _notes(word: str, hidden: Hidden, inferred: Inferred) -> list[str]:
    causes = []
    if count := int(hidden.paths.sum()):
        options = printable(" ".join(hidden.options))
        causes.append(f"leaves out {counted(count, 'path')} because of {options}")
    if count := int((inferred.paths & ~hidden.paths).sum()):
        how = "--exclude or --depth" if inferred.depth is None else f"--depth {inferred.depth}"
        paths = counted(count, "path")
        causes.append(f"seems to lack {paths} only because of {how}, or of inlining")
    return [f"the {word} profile {cause}; {_AS_CALLERS}" for cause in causes]


def side_by_side(old: Profile, new: Profile, with_waits: bool) -> Sides:
    sides = _as_recorded(old, new, with_waits)
    pairing = sides.pairing
    old_hidden = hidden_from(old, pairing.old_labels, pairing)
    new_hidden = hidden_from(new, pairing.new_labels, pairing)
    old_inferred = inferred_from(old, pairing.old_labels, pairing, sides.before, sides.after)
    new_inferred = inferred_from(new, pairing.new_labels, pairing, sides.after, sides.before)
    notes = _notes("old", old_hidden, old_inferred) + _notes("new", new_hidden, new_inferred)
    if not notes:
        return sides
    old_place, new_place = pairing.old_place, pairing.new_place
    emptied = blurred(old, old_place, pairing, old_hidden.paths | old_inferred.paths)
    emptied |= blurred(new, new_place, pairing, new_hidden.paths | new_inferred.paths)
    # These leave both sides: a merged profile may have them from some of its runs, but too few.
    hidden = old_hidden.paths | new_hidden.paths
    old, old_callers = without(old, (hidden | new_inferred.paths)[old_place], emptied[old_place])
    new, new_callers = without(new, (hidden | old_inferred.paths)[new_place], emptied[new_place])
    sides = _as_recorded(old, new, with_waits)
    sides.folded[sides.pairing.old_place[old_callers]] = True
    sides.folded[sides.pairing.new_place[new_callers]] = True
    return sides._replace(notes=notes)
