"""Which functions of several coverage profiles are the same one."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence

from deepprof.model.profile import ModuleInfo, Profile

Key = tuple[str, str, int]
"""Its module's name; and its address, or else its symbol and a number among namesakes."""


class Identities:
    """Modules are one if they have the same file name or the same build id."""

    def __init__(self, modules: Sequence[ModuleInfo]) -> None:
        self._alias: dict[str, str] = {}
        first_of_build: dict[str, ModuleInfo] = {}
        for module in modules:
            if module.build_id:
                first = first_of_build.setdefault(module.build_id, module)
                lesser, greater = sorted((self.name(first), self.name(module)))
                if lesser != greater:
                    self._alias[greater] = lesser
        builds = defaultdict(set)
        for module in modules:
            builds[self.name(module)].add(module.build_id)
        self.single_builds = {name for name, ids in builds.items() if len(ids) == 1 and all(ids)}

    def name(self, module: ModuleInfo) -> str:
        name = os.path.basename(module.path)
        while name in self._alias:
            name = self._alias[name]
        return name

    def names(self, profile: Profile) -> set[str]:
        return set(map(self.name, profile.modules))

    def keys(self, profile: Profile) -> list[Key]:
        names, seen = [*map(self.name, profile.modules), ""], Counter[tuple[int, str]]()
        keys = []
        for function in profile.functions:
            module, symbol = names[function.module], function.symbol or function.name
            if module in self.single_builds:
                keys.append((module, "", function.address))
            else:
                keys.append((module, symbol, seen[function.module, symbol]))
                seen[function.module, symbol] += 1
        return keys
