"""Finding the functions that a pattern names, in the modules of a program."""

import difflib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from deepprof.binary.families import Ability, Family
from deepprof.binary.hints import in_brief
from deepprof.binary.module import Module
from deepprof.binary.names import Name
from deepprof.binary.patterns import Fit, Pattern

_MOST_COMPARED = 20_000


class Match(NamedTuple):
    module: Module
    symbol: int
    unnamed_at: int = 0
    """The address of a function whose `symbol` is -1."""

    @property
    def name(self) -> Name:
        module = self.module
        return module.unnamed(self.address) if self.symbol < 0 else module.own_name(self.symbol)

    @property
    def shown_name(self) -> Name:
        """With the other functions that have the same code."""
        return self.name if self.symbol < 0 else self.module.name(self.symbol)

    @property
    def address(self) -> int:
        return self.unnamed_at or int(self.module.symbols.addresses[self.symbol])

    @property
    def has_sled(self) -> bool:
        if self.symbol < 0:
            return self.address in self.module.sleds["function"]
        return bool(self.module.has_sled[self.symbol])

    @property
    def family(self) -> Family | None:
        return self.module.family_of(self.address) if self.has_sled else None

    def allows(self, ability: Ability) -> bool:
        return (family := self.family) is not None and ability in family.abilities


def _candidates(word: str, modules: Sequence[Module]) -> Iterator[tuple[Match, str, Name]]:
    for module in modules:
        for index in module.symbols.containing(word):
            yield Match(module, index), module.symbols.names[index], module.own_name(index)


def _at_address(file_name: str, address: int, modules: Sequence[Module]) -> Iterator[Match]:
    for module in modules:
        is_named = module.file_name == file_name if file_name else ".so" not in module.file_name
        if is_named and address in module.starts:
            symbol = int(module.symbols_at(np.array([address]))[0])
            yield Match(module, symbol, address * (symbol < 0))


def find(pattern: Pattern, modules: Sequence[Module]) -> tuple[Fit, list[Match]]:
    """The functions that fit best, with or without sleds, each once."""
    if pattern.place:
        found = list(_at_address(*pattern.place, modules))
        return Fit.WHOLE if found else Fit.NONE, found
    fit, chosen = pattern.best(_candidates(pattern.identifier, modules))
    once: dict[tuple[Module, int], Match] = {}
    for match, _ in chosen:
        once.setdefault((match.module, match.address), match)
    return fit, list(once.values())


def every_match(pattern: Pattern, modules: Sequence[Module]) -> list[Match]:
    """Also those that a better fit would hide."""
    candidates = _candidates(pattern.identifier, modules)
    return [match for match, symbol, name in candidates if pattern.fit(symbol, name)]


def other_forms(pattern: Pattern, modules: Sequence[Module]) -> list[str]:
    """For a signature or an instance that does not exist: those of its name that do."""
    if not pattern.bare_name or pattern.bare_name == pattern.text:
        return []
    return in_brief([*dict.fromkeys(m.name for m in find(Pattern(pattern.bare_name), modules)[1])])


def near_names(text: str, names: Sequence[str]) -> list[str]:
    """The names that `text` may be a slip for, likeliest first."""
    wanted = text.partition("(")[0].strip("*: ").lower()
    pieces = wanted.count("::") + 1
    comparer = difflib.SequenceMatcher(b=wanted)
    scores = {}
    for name in set(names):
        parts = name.lower().split("::")
        tail = "::".join(parts[-pieces:])
        comparer.set_seq1(tail)
        score = comparer.ratio() if comparer.quick_ratio() >= 0.7 else 0
        if wanted and (tail.startswith(wanted) or parts[-1] == wanted.rpartition("::")[2]):
            score = max(score, 0.75) + 0.1
        if score >= 0.7:
            scores[name] = score
    best = max(scores.values(), default=0)
    close = [name for name, score in scores.items() if score >= best - 0.25]
    return sorted(close, key=lambda name: (-scores[name], name))[:5]


def suggest(pattern: Pattern, modules: Sequence[Module]) -> list[str]:
    """Near names. In a large program only symbols that share letters with it are demangled."""
    text = pattern.text.lower()
    fragments = {text[i : i + 3] for i in range(len(text) - 2)}
    symbols = [
        (module, index, symbol)
        for module in modules
        for index, symbol in enumerate(module.symbols.names)
    ]
    if len(symbols) > _MOST_COMPARED:
        symbols.sort(key=lambda row: -sum(map(row[2].lower().__contains__, fragments)))
        del symbols[_MOST_COMPARED // 4 :]
    return near_names(pattern.text, [module.own_name(index).short for module, index, _ in symbols])
