"""Which modules and functions of several coverage runs are the same one.

A merged profile keeps each build apart, so that no order or grouping of merges can matter. The
builds of one program are joined only when it is read.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import astuple, dataclass, replace
from itertools import combinations

from deepprof.model.coverage import NOT_COUNTED, Coverage, Covered
from deepprof.model.profile import Function, ModuleInfo, Profile

Row = tuple[Function, Covered]
Key = tuple[int, str]
"""An address and no symbol, or else a number among namesakes and their symbol."""

_LEFT_OUT = Covered(False, reason="some of the merged runs left it out")
_MOST_CALLS = 2**62
_LIBRARY_VERSION = re.compile(r"(-[\d.]+)?\.so[\d.]*$")


@dataclass
class Build:
    module: ModuleInfo
    rows: dict[Key, Row]
    """By address, and without a build id by symbol too."""

    @property
    def identity(self) -> Hashable:
        return self.module.build_id or (self.module.path, frozenset(self.rows))

    @property
    def name(self) -> str:
        return os.path.basename(self.module.path)

    @property
    def rank(self) -> tuple[object, ...]:
        without_id = [] if self.module.build_id else sorted(self.rows)
        return self.name, self.module.path, self.module.build_id, without_id


def _joined(one: Row, other: Row) -> Row:
    (first, a), (second, b) = one, other
    exact = NOT_COUNTED not in (a.calls, b.calls) and a.calls + b.calls < _MOST_CALLS
    reason = min(filter(None, (a.reason, b.reason)), default="")
    if first != second:
        first = min(first, second, key=lambda f: (not f.file, f.symbol, astuple(f)))
    return first, Covered(a.hit or b.hit, a.calls + b.calls if exact else NOT_COUNTED, reason)


def builds_of(profile: Profile) -> list[Build]:
    assert profile.coverage
    builds = {number: Build(module, {}) for number, module in enumerate(profile.modules)}
    for function, covered in zip(profile.functions, profile.coverage.functions, strict=True):
        build = builds.get(function.module) or Build(ModuleInfo("", ""), {})
        builds[function.module] = build
        key = function.address, "" if build.module.build_id else function.symbol or function.name
        row = replace(function, module=0), covered
        build.rows[key] = _joined(build.rows[key], row) if key in build.rows else row
    return list(builds.values())


def summed(builds: Iterable[Build]) -> list[Build]:
    """One for each build. What only some of its runs selected is not probed in the others."""
    sums: dict[Hashable, Build] = {}
    for build in builds:
        if (known := sums.setdefault(build.identity, build)) is not build:
            rows = {
                key: _joined(*(one.rows.get(key, (row[0], _LEFT_OUT)) for one in (known, build)))
                for key, row in (known.rows | build.rows).items()
            }
            sums[build.identity] = Build(min(known, build, key=lambda b: b.rank).module, rows)
    return sorted(sums.values(), key=lambda build: build.rank)


def _traits(build: Build, with_files: bool) -> set[tuple[str, str]]:
    functions = [function for function, _ in build.rows.values()]
    telling = [function for function in functions if function.symbol != "main"] or functions
    return {(f.symbol or f.name, os.path.basename(f.file) * with_files) for f in telling}


def _are_related(one: Build, other: Build) -> bool:
    """Whether half of the smaller one's functions are in the other, and from the same file."""
    with_files = all(any(f.file for f, _ in build.rows.values()) for build in (one, other))
    first, second = _traits(one, with_files), _traits(other, with_files)
    return 2 * len(first & second) >= min(len(first), len(second))


def programs(builds: Sequence[Build]) -> list[list[int]]:
    """The places of the builds of each program or library."""
    groups = [{place} for place in range(len(builds))]
    alike = defaultdict[Hashable, list[int]](list)
    for place, build in enumerate(builds):
        alike[_LIBRARY_VERSION.sub(".so", build.name)].append(place)
        alike[build.identity,].append(place)
    for places in alike.values():
        for one, other in combinations(places, 2):
            if groups[one] is not groups[other] and (
                builds[one].identity == builds[other].identity
                or _are_related(builds[one], builds[other])
            ):
                both = groups[one] | groups[other]
                for place in both:
                    groups[place] = both
    return [sorted(group) for place, group in enumerate(groups) if place == min(group)]


def is_one_build(builds: Iterable[Build]) -> bool:
    ids = {build.module.build_id for build in builds}
    return len(ids) == 1 and all(ids)


def by_symbol(builds: Iterable[Build]) -> dict[Key, Row]:
    """The functions of a program's builds, in each of which an address means something else."""
    rows: dict[Key, Row] = {}
    for build in builds:
        seen = Counter[str]()
        for _, row in sorted(build.rows.items()):
            symbol = row[0].symbol or row[0].name
            key = seen[symbol], symbol
            seen[symbol] += 1
            rows[key] = _joined(rows[key], row) if key in rows else row
    return rows


def holding(profile: Profile, builds: Sequence[Build], counts: bool) -> Profile:
    """The profile with these builds in place of its own."""
    functions, outcomes = [], []
    for number, build in enumerate(builds):
        for _, (function, one) in sorted(build.rows.items()):
            functions.append(replace(function, module=number))
            outcomes.append(one if counts else Covered(one.hit, reason=one.reason * (not one.hit)))
    modules, coverage = [build.module for build in builds], Coverage(counts, outcomes)
    return replace(profile, modules=modules, functions=functions, coverage=coverage)


def with_programs_joined(profile: Profile) -> Profile:
    """A merged profile with one module for each program."""
    names = {_LIBRARY_VERSION.sub(".so", os.path.basename(m.path)) for m in profile.modules}
    if not (profile.coverage and profile.parts) or len(names) == len(profile.modules):
        return profile
    builds, joined = builds_of(profile), []
    for first, *others in ([builds[place] for place in group] for group in programs(builds)):
        whole = Build(ModuleInfo(first.module.path, ""), by_symbol([first, *others]))
        joined.append(whole if others else first)
    return holding(profile, joined, profile.coverage.counts)
