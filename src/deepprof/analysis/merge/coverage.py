"""The coverage of many runs as one."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from deepprof.analysis.merge import run_records
from deepprof.analysis.merge.covered_functions import Identities, Key
from deepprof.analysis.merge.warnings import Warnings
from deepprof.errors import DeepprofError
from deepprof.model import file
from deepprof.model.coverage import NOT_COUNTED, Coverage, Covered
from deepprof.model.profile import Function, ModuleInfo, Profile, Run, Tables

_LEFT_OUT = Covered(False, reason="some of the merged runs left it out")
_MOST_CALLS = 2**62


def joined(one: Covered, other: Covered) -> Covered:
    exact = NOT_COUNTED not in (one.calls, other.calls) and one.calls + other.calls < _MOST_CALLS
    reason = min(filter(None, (one.reason, other.reason)), default="")
    return Covered(one.hit or other.hit, one.calls + other.calls if exact else NOT_COUNTED, reason)


def by_key(profile: Profile, identities: Identities) -> dict[Key, tuple[Function, Covered]]:
    """Two builds of one file name in a profile become one."""
    assert profile.coverage
    found: dict[Key, tuple[Function, Covered]] = {}
    keys = identities.keys(profile)
    for key, function, covered in zip(
        keys, profile.functions, profile.coverage.functions, strict=True
    ):
        found[key] = (function, joined(found[key][1], covered) if key in found else covered)
    return found


def _preference(function: Function) -> tuple[object, ...]:
    """Of two descriptions of a function, the lesser stays."""
    return not function.file, function.symbol, function.address, function.file, function.line


def _load(path: str) -> Profile:
    profile = file.load(path)
    if not profile.coverage:
        raise DeepprofError(
            f"{path} holds call trees, and others coverage", "merge each kind apart"
        )
    return profile


def merge_coverage(paths: Sequence[str]) -> Profile:
    """Each file is read twice, and not held."""
    everywhere = [module for path in paths for module in _load(path).modules]
    identities, warnings, runs, counts = Identities(everywhere), Warnings(), list[Run](), True
    merged: dict[Key, tuple[Function, Covered]] = {}
    # A function is missed only in runs of a build that is known to have it.
    with_build, with_function = Counter[tuple[str, str]](), Counter[tuple[Key, str]]()
    for profile in map(_load, paths):
        runs += run_records.runs_of(profile)
        warnings.add(profile.warnings, len(run_records.runs_of(profile)))
        counts &= bool(profile.coverage and profile.coverage.counts)
        builds = [(identities.name(module), module.build_id) for module in profile.modules]
        with_build.update(set(builds))
        owners = (builds[f.module][1] if f.module >= 0 else "" for f in profile.functions)
        with_function.update(set(zip(identities.keys(profile), owners, strict=True)))
        for key, (function, covered) in by_key(profile, identities).items():
            known, before = merged.get(key, (function, Covered(False, 0)))
            merged[key] = (min(known, function, key=_preference), joined(before, covered))

    modules = {}
    for module in sorted(
        everywhere, key=lambda m: (os.path.basename(m.path), m.path), reverse=True
    ):
        name = identities.name(module)
        modules[name] = ModuleInfo(
            module.path, module.build_id * (name in identities.single_builds)
        )
    numbers = {name: number for number, name in enumerate(sorted(modules))}
    functions, outcomes = [], []
    missed = {key for (key, build), n in with_function.items() if n < with_build[key[0], build]}
    for key, (function, covered) in sorted(merged.items()):
        one = joined(covered, _LEFT_OUT) if key in missed else covered
        functions.append(replace(function, module=numbers.get(key[0], -1)))
        outcomes.append(one if counts else Covered(one.hit, reason=one.reason * (not one.hit)))
    runs.sort(key=run_records.identity)
    repeated = sum(n > 1 for n in Counter(map(run_records.identity, runs)).values())
    return Profile(
        run=run_records.combined(runs, []),
        modules=[modules[name] for name in numbers],
        functions=functions,
        roots=[],
        processes=[],
        warnings=warnings.merged(repeated, 0),
        tables=Tables(),
        parts=runs,
        coverage=Coverage(counts, outcomes),
    )
