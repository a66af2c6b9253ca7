"""Which functions of several coverage profiles are the same one."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable

from deepprof.profile.model import ModuleInfo, Profile

Key = tuple[str, str, int]
"""Its module's file name; and its address, or else its symbol and a number among namesakes."""


def file_name(module: ModuleInfo) -> str:
    return os.path.basename(module.path)


def single_builds(modules: Iterable[ModuleInfo]) -> set[str]:
    """The file names that stand for one build throughout."""
    builds = defaultdict(set)
    for module in modules:
        builds[file_name(module)].add(module.build_id)
    return {name for name, ids in builds.items() if len(ids) == 1 and all(ids)}


def keys_of(profile: Profile, by_address: set[str]) -> list[Key]:
    names, seen = [*map(file_name, profile.modules), ""], Counter[tuple[int, str]]()
    keys = []
    for function in profile.functions:
        module, symbol = names[function.module], function.symbol or function.name
        if module in by_address:
            keys.append((module, "", function.address))
        else:
            keys.append((module, symbol, seen[function.module, symbol]))
            seen[function.module, symbol] += 1
    return keys
