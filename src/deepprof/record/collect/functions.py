"""Giving the runtime's functions, which are a module and an offset, their numbers and names."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepprof.binary.matching import Match
from deepprof.binary.module import Module
from deepprof.model.profile import SUSPENDED, Function, ModuleInfo, Table
from deepprof.model.texts import text_id
from deepprof.record.plan.module_plan import plan_base
from deepprof.record.plan.subjects import Subject, Subjects
from deepprof.record.shared.layout import runtime
from deepprof.text import printable

UNKNOWN = "(unknown function)"
FIRST_VARIANT = 1 << 30
VARIANT = 1 << runtime.DP_VARIANT_SHIFT


class FunctionTable:
    """Only the functions that were called, or are roots, get a row. A root's variants get numbers
    from FIRST_VARIANT on, and no row: variants.py takes those out of the tables."""

    def __init__(self, loaded: Mapping[int, Module]) -> None:
        self.functions: list[Function] = []
        self.modules: list[ModuleInfo] = []
        self.variants: list[int] = []
        """As the runtime has them."""
        self.subjects = Subjects()
        self.texts: dict[int, str] = {}
        self._loaded = loaded
        self._module_numbers: dict[Module, int] = {}
        self._numbers: dict[tuple[Module, int] | str, int] = {}
        self._by_key: dict[int, int] = {}

    def located(self) -> list[Function]:
        """With their files and lines, for the modules that have debug information."""
        functions = list(self.functions)
        for module, number in self._module_numbers.items():
            own = [index for index, function in enumerate(functions) if function.module == number]
            places = module.source_lines([functions[index].address for index in own])
            for index in own:
                file, line = places.get(functions[index].address, ("", 0))
                functions[index] = replace(functions[index], file=file, line=line)
        return functions

    def label(self, text: str) -> int:
        if text not in self._numbers:
            self._numbers[text] = len(self.functions)
            self.functions.append(Function(text, text))
        return self._numbers[text]

    def known_label(self, text: str) -> int:
        """-1 if no node has had it."""
        return self._numbers.get(text, -1)

    def text(self, text: str) -> int:
        self.texts[number := text_id(text)] = text
        return number

    def keep_texts(self, captures: Table) -> None:
        """Forgets the others, which are of timelines that have been replaced or beaten."""
        named = np.append(captures["text"], captures["expression"]).tolist()
        self.texts = {number: self.texts[number] for number in named}

    def subject_of(self, key: int) -> Subject:
        module = self._loaded.get(key % VARIANT >> 32)
        if not module or not len(module.sleds):
            return Subject()
        at = int(np.searchsorted(module.sleds["address"], plan_base(module) + key % 2**32))
        return self.subjects.of(
            module, int(module.sleds["function"][min(at, len(module.sleds) - 1)])
        )

    def base_of(self, number: int) -> int | None:
        """The function that a root's node is of; None for work that was handed over."""
        if number < FIRST_VARIANT:
            return number
        key = self.variants[number - FIRST_VARIANT] % VARIANT
        return None if key == runtime.DP_WORK_FUNCTION else self.of_key(key)

    def of_match(self, match: Match) -> int:
        """Of several names for one function, the profile keeps the one that is asked for first."""
        sleds = match.module.sleds
        first = min(int(np.searchsorted(sleds["address"], match.address)), len(sleds) - 1)
        return self._number(match.module, match.address, match.symbol, int(sleds["xray_id"][first]))

    def number_of(self, module: Module, address: int) -> int | None:
        return self._numbers.get((module, address))

    def of_key(self, key: int) -> int:
        return (
            self._by_key[key]
            if key in self._by_key
            else int(self.of_keys(np.array([key], np.uint64))[0])
        )

    def listed(self, matches: Iterable[Match]) -> list[int]:
        """The numbers of those that have a row."""
        keys = ((match.module, match.address) for match in matches)
        return [self._numbers[key] for key in keys if key in self._numbers]

    def of_keys(self, keys: NDArray[Any]) -> NDArray[np.int64]:
        distinct, where = np.unique(keys, return_inverse=True)
        for key in distinct[distinct >= runtime.DP_SUSPENDED_FUNCTION].tolist():
            if key == runtime.DP_SUSPENDED_FUNCTION:
                self._by_key[key] = self.label(SUSPENDED)
            elif key not in self._by_key:
                self._by_key[key] = FIRST_VARIANT + len(self.variants)
                self.variants.append(key)
        new = np.array([key for key in distinct.tolist() if key not in self._by_key], np.uint64)
        for index in np.unique(new >> np.uint64(32)).tolist():
            self._learn(self._loaded.get(index), new[new >> np.uint64(32) == index])
        return np.array([self._by_key[key] for key in distinct.tolist()], np.int64)[where]

    def _learn(self, module: Module | None, keys: NDArray[np.uint64]) -> None:
        if module is None or not len(module.sleds):
            self._by_key.update(dict.fromkeys(keys.tolist(), self.label(UNKNOWN)))
            return
        addresses = plan_base(module) + (keys & np.uint64(0xFFFFFFFF)).astype(np.int64)
        found = np.searchsorted(module.sleds["address"], addresses)
        sleds = module.sleds[np.minimum(found, len(module.sleds) - 1)]
        for key, real, address, symbol, xray_id in zip(
            keys.tolist(),
            (sleds["address"] == addresses).tolist(),
            sleds["function"].tolist(),
            module.symbols_at(sleds["function"]).tolist(),
            sleds["xray_id"].tolist(),
            strict=True,
        ):
            self._by_key[key] = (
                self._number(module, address, symbol, xray_id) if real else self.label(UNKNOWN)
            )

    def _number(self, module: Module, address: int, symbol: int, xray_id: int) -> int:
        if (module, address) in self._numbers:
            return self._numbers[module, address]
        poller = self.subjects.of(module, address).poller
        if poller and (shown := poller.shown_as).address != address:
            self._numbers[module, address] = self._number(
                module, shown.address, shown.symbol, xray_id
            )
            return self._numbers[module, address]
        if module not in self._module_numbers:
            self._module_numbers[module] = len(self.modules)
            self.modules.append(ModuleInfo(printable(module.path), module.build_id))
        name = module.name(symbol) if symbol >= 0 else module.unnamed(address)
        self._numbers[module, address] = len(self.functions)
        self.functions.append(
            Function(
                name=name.short,
                signature=name.signature,
                symbol=module.symbols.names[symbol] if symbol >= 0 else "",
                module=self._module_numbers[module],
                address=address,
                xray_id=xray_id,
            )
        )
        return len(self.functions) - 1
