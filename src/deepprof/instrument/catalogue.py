"""The functions that have sleds, and which of them the name in a statement stands for."""

import contextlib
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pycxxfilt

from deepprof.binary import diagnosis
from deepprof.binary.families import Ability
from deepprof.binary.matching import Match, find
from deepprof.binary.module import Module
from deepprof.binary.patterns import Pattern
from deepprof.binary.rust_names import rust_signature
from deepprof.errors import DeepprofError
from deepprof.model.instrumentation import Symbol
from deepprof.text import listing, printable

# As XRay does for shared libraries, an id has the number of its module above these bits.
_ID_BITS = 24
_NOTHING = Ability(0)
_SCOPING = Ability.TREES | Ability.ENTRY_POINTS
_SUFFIXES = r"(?:\.(?:constprop|isra|specialized|lto_priv|llvm)\.\d+)+"
_COPY = re.compile(rf"(?:{_SUFFIXES}| \({_SUFFIXES}\))$")
# Only the last alternative is a bracket.
_ANGLES = re.compile(
    r"\boperator ?(?:<=>|<<=|<<(?=[(<\[ ]|$)|<=?|>>?=?)|->| (?:<<?=?|>>?=?) (?!>)|([<>])"
)


class Function(NamedTuple):
    match: Match
    symbol: Symbol


def occurs_outside_angles(text: str, signature: str) -> bool:
    """Whether it begins anywhere but in template arguments."""
    depth = start = 0
    for found in _ANGLES.finditer(signature):
        if found[1] == "<":
            if not depth and signature.find(text, start, found.start() + len(text)) >= 0:
                return True
            depth += 1
        elif found[1] and depth:
            depth, start = depth - 1, found.end()
    return not depth and signature.find(text, start) >= 0


def _signature(match: Match, symbol: str) -> str:
    """Taking a name apart, as `Match.name` does, costs far more than demangling it."""
    with contextlib.suppress(ValueError):
        if re.fullmatch(r"_Z[^.@]*", symbol) and (signature := pycxxfilt.demangle(symbol)):
            return rust_signature(symbol) or signature
    return match.name.signature


def _each_once(functions: Sequence[Function]) -> list[Function]:
    """A function may have several symbols."""
    once = {function.symbol.function_id: function for function in reversed(functions)}
    return [once[number] for number in sorted(once)]


def is_exact(text: str, function: Function) -> bool:
    """A compiler's copy of a function takes some of its calls, and so has its signature too."""
    names = (function.symbol.symbol_demangled, function.symbol.symbol)
    return text in names or ("." in names[1] and text in (_COPY.sub("", name) for name in names))


def named(text: str, functions: Sequence[Function], needs: Ability = _NOTHING) -> list[Function]:
    """ClickHouse's rule: an exact signature wins, or else all that contain the text."""
    found = _each_once(
        [function for function in functions if is_exact(text, function)]
        or [
            function
            for function in functions
            if text in (signature := function.symbol.symbol_demangled)
            and occurs_outside_angles(text, signature)
        ]
    )
    return [function for function in found if function.match.allows(needs)]


def holds(text: str, module: Module) -> bool:
    """Whether a function of that name is in the module, with a sled or without. A part of a name
    would fit something in most."""
    return bool(find(Pattern(text), [module])[1])


class Catalogue:
    def __init__(self) -> None:
        self.functions: list[Function] = []
        self._modules: list[Module] = []

    def add(self, module: Module) -> list[Function]:
        """Gives its functions, unless it was known."""
        if module in self._modules or not len(module.sites):
            return []
        starts, first = np.unique(module.sleds["function"], return_index=True)
        indices = np.flatnonzero(module.has_sled)
        sleds = first[np.searchsorted(starts, module.symbols.addresses[indices])]
        base, path, new = len(self._modules) << _ID_BITS, printable(module.path), []
        for index, number in zip(
            indices.tolist(), module.sleds["xray_id"][sleds].tolist(), strict=True
        ):
            match, symbol = Match(module, index), module.symbols.names[index]
            row = Symbol(base + number, symbol, _signature(match, symbol), path)
            new.append(Function(match, row))
        self._modules.append(module)
        self.functions = self.functions + new
        return new

    def roots(self, text: str) -> list[Match]:
        """As --root would take it, or failing that as ADD does."""
        matches = [match for match in find(Pattern(text), self._modules)[1] if match.has_sled]
        matches = matches or [function.match for function in named(text, self.functions)]
        return [match for match in matches if match.allows(_SCOPING)]

    def why_missing(self, text: str, modules: Sequence[Module]) -> DeepprofError:
        """`modules` includes those without sleds."""
        if not modules:
            return DeepprofError(f"no function matches '{text}': no program was seen to run")
        if unable := named(text, self.functions):
            return diagnosis.not_allowed(unable[0].match)
        if near := [m for m in find(Pattern(text), self._modules)[1] if m.has_sled]:
            return DeepprofError(
                f"no function's name contains '{text}'",
                "ADD takes a part of a signature, spelled as the demangler does, and no pattern",
                *listing("did you mean", [match.name.signature for match in near]),
            )
        return diagnosis.not_found(Pattern(text), modules)
