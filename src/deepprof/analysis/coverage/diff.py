"""What one run covers that another does not."""

from dataclasses import dataclass, field

from deepprof.analysis.builds import (
    Build,
    builds_of,
    by_symbol,
    is_one_build,
    programs,
    summed,
)
from deepprof.analysis.coverage.summary import Totals, functions_of, totals
from deepprof.errors import DeepprofError
from deepprof.model.coverage import HIT, NEVER_RUN, NOT_COUNTED, Covered
from deepprof.model.profile import Profile
from deepprof.text import counted

ABSENT = "absent"
_LEFT_OUT = Covered(False, reason="it was not selected")


@dataclass(frozen=True, slots=True)
class Change:
    name: str
    signature: str
    module: str
    file: str
    line: int
    old: str
    """Its state, or `absent`."""
    new: str
    old_calls: int | None
    new_calls: int | None


@dataclass(frozen=True)
class CoverageDiff:
    old: Totals
    new: Totals
    warnings: list[str]
    newly_hit: list[Change] = field(default_factory=list)
    no_longer_hit: list[Change] = field(default_factory=list)
    unknown: list[Change] = field(default_factory=list)
    """Hit on one side, and not probed on the other."""
    added: list[Change] = field(default_factory=list)
    """And not hit."""
    removed: list[Change] = field(default_factory=list)
    changed_counts: list[Change] = field(default_factory=list)

    def failures(self, most: float) -> list[str]:
        """If more than this share of the functions that ran before no longer do."""
        lost = len(self.no_longer_hit)
        said = f"{lost:,} of {counted(self.old.hit, 'function')} that ran before no longer ran"
        return [f"{said}, which is above {most * 100:g}%"] * (lost > most * self.old.hit)

    def doubts(self, most: float) -> list[str]:
        unseen = sum(change.old == HIT for change in self.unknown)
        passes_by_them = len(self.no_longer_hit) <= most * self.old.hit
        might_fail = len(self.no_longer_hit) + unseen > most * self.old.hit
        said = f"the gate leaves out {counted(unseen, 'function')} no longer probed"
        return [said] * (passes_by_them and might_fail)


def _calls(covered: Covered | None) -> int | None:
    return covered.calls if covered and covered.calls != NOT_COUNTED else None


def _list_for(change: Change, diff: CoverageDiff, is_loaded: bool) -> list[Change] | None:
    old, new = change.old, change.new
    if new == ABSENT:
        return diff.no_longer_hit if old == HIT and not is_loaded else diff.removed
    if old == new:
        differ = None not in (change.old_calls, change.new_calls)
        return diff.changed_counts if differ and change.old_calls != change.new_calls else None
    if new == HIT:
        return diff.newly_hit if old in (NEVER_RUN, ABSENT) else diff.unknown
    if old == HIT:
        return diff.no_longer_hit if new == NEVER_RUN else diff.unknown
    return diff.added if old == ABSENT else None


def _compare(old: list[Build], new: list[Build], diff: CoverageDiff) -> None:
    """The builds that each side has of one program."""
    name = (old + new)[0].name
    if not new:
        diff.warnings.append(f"{name} is only in OLD: what ran in it counts as no longer hit")
    if not old:
        diff.warnings.append(f"{name} is only in NEW, so is not compared")
    same = bool(old and new) and is_one_build(old + new)
    before, after = (side[0].rows if same else by_symbol(side) for side in (old, new))
    missing = _LEFT_OUT if same else None
    for key, (function, _) in (before | after).items():
        sides = [side[key][1] if key in side else missing for side in (before, after)]
        was, now = (side.state if side else ABSENT for side in sides)
        place = (function.name, function.signature, name, function.file, function.line)
        change = Change(*place, was, now, _calls(sides[0]), _calls(sides[1]))
        if (changes := _list_for(change, diff, bool(new))) is not None:
            changes.append(change)


def diff_coverage(old: Profile, new: Profile) -> CoverageDiff:
    if not (old.coverage and new.coverage):
        raise DeepprofError(
            "one profile holds coverage, the other call trees", "give two of a kind"
        )
    warnings = [f"OLD: {text}" for text in old.warnings if text not in new.warnings]
    warnings += [text if text in old.warnings else f"NEW: {text}" for text in new.warnings]
    diff = CoverageDiff(totals(functions_of(old)), totals(functions_of(new)), warnings)
    in_old = summed(builds_of(old))
    builds = in_old + summed(builds_of(new))
    for places in programs(builds):
        before = [builds[place] for place in places if place < len(in_old)]
        _compare(before, [builds[place] for place in places[len(before) :]], diff)
    diff.changed_counts.sort(key=lambda one: -abs((one.new_calls or 0) - (one.old_calls or 0)))
    return diff
