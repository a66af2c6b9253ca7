"""Deciding which functions of several profiles are the same one.

A function is its module's build id and its address. A signature is matched by name instead once
two profiles have it from different builds, and its function then has no build id. So it is matched
by name in every later merge too, and the grouping of merges does not matter.
"""

import re
from collections import defaultdict
from typing import NamedTuple

from deepprof.model import tree
from deepprof.model.profile import Function, ModuleInfo, Profile

_UNNAMED = re.compile(r"\+0x[0-9a-f]+$")

Key = tuple[str, int, str]
"""A build id and an address, or else a signature."""


class _Sighting(NamedTuple):
    """Of two that differ, the lesser says more."""

    naming: tuple[bool, str, str, str]
    source: tuple[bool, str, int]
    module: tuple[bool, str]
    address: int
    xray_id: int

    def joined(self, other: "_Sighting") -> "_Sighting":
        return _Sighting(
            min(self.naming, other.naming),
            min(self.source, other.source),
            min(self.module, other.module),
            self.address if self.address == other.address else 0,
            self.xray_id if self.xray_id == other.xray_id else 0,
        )


def _key(profile: Profile, function: Function) -> Key:
    build = profile.modules[function.module].build_id if function.module >= 0 else ""
    return (build, function.address, "") if build else ("", 0, function.signature)


def _sighting(profile: Profile, f: Function) -> _Sighting:
    return _Sighting(
        (bool(_UNNAMED.search(f.signature)), f.signature, f.name, f.symbol),
        (not f.file, f.file, f.line),
        (f.module < 0, profile.modules[f.module].path if f.module >= 0 else ""),
        f.address,
        f.xray_id,
    )


def _note(sightings: dict[Key, _Sighting], key: Key, new: _Sighting) -> None:
    old = sightings.setdefault(key, new)
    if old != new:
        sightings[key] = old.joined(new)


class Catalogue(NamedTuple):
    """In an order that does not depend on the profiles'."""

    modules: list[ModuleInfo]
    functions: list[Function]
    numbers: dict[Key, int]

    def numbers_of(self, profile: Profile) -> tree.Integers:
        return tree.integers([self.numbers[_key(profile, f)] for f in profile.functions])


class Census:
    def __init__(self) -> None:
        self._sightings: dict[Key, _Sighting] = {}
        self._builds: dict[str, set[str]] = {}
        self._by_name: set[str] = set()

    def add(self, profile: Profile) -> None:
        builds = defaultdict[str, set[str]](set)
        for function in profile.functions:
            key = _key(profile, function)
            _note(self._sightings, key, _sighting(profile, function))
            builds[function.signature].add(key[0])
        for signature, own in builds.items():
            if self._builds.setdefault(signature, own) != own or "" in own:
                self._by_name.add(signature)

    def catalogue(self) -> Catalogue:
        merged, became = dict[Key, _Sighting](), dict[Key, Key]()
        for key, sighting in self._sightings.items():
            unnamed, signature, _, _ = sighting.naming
            # An address means nothing in another build.
            became[key] = ("", 0, signature) if signature in self._by_name and not unnamed else key
            _note(merged, became[key], sighting)

        places = {key: (s.module[1], key[0]) for key, s in merged.items() if not s.module[0]}
        modules = {place: number for number, place in enumerate(sorted(set(places.values())))}
        numbers, functions = dict[Key, int](), list[Function]()
        for key in sorted(merged):
            (_, signature, name, symbol), (_, file, line), _, address, xray_id = merged[key]
            module = modules[places[key]] if key in places else -1
            numbers[key] = len(functions)
            functions.append(
                Function(name, signature, symbol, module, address, xray_id, file, line)
            )
        return Catalogue(
            [ModuleInfo(*place) for place in modules],
            functions,
            {key: numbers[new] for key, new in became.items()},
        )
