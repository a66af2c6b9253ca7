"""From the addresses of a stack trace to functions, files and lines."""

import contextlib
import threading
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from deepprof.binary.elf import ElfFile
from deepprof.binary.module import Module
from deepprof.binary.names import demangle
from deepprof.binary.source_lines import Scope, scopes_at
from deepprof.errors import DeepprofError
from deepprof.model.instrumentation import Stack
from deepprof.text import printable

Frame = tuple[Module | None, int]
Frames = tuple[Frame, ...]
Row = tuple[str, str]
"""A function, and its file:line."""


def _function_at(module: Module, address: int) -> str:
    with contextlib.suppress(DeepprofError):  # a file without sleds may be gone by now
        symbols = module.symbols
        if after := int(np.searchsorted(symbols.addresses, address, "right")):
            index = int(module.symbols_at(symbols.addresses[after - 1 : after])[0])
            if address - symbols.addresses[index] < symbols.sizes[index]:
                return printable(module.name(index).signature)
    return module.unnamed(address).signature


def _scopes(module: Module, addresses: list[int]) -> dict[int, list[Scope]]:
    """None from a file that has been replaced by another build."""
    with contextlib.suppress(DeepprofError, OSError):
        if path := module.symbols.debug_path:
            with ElfFile(path) as elf:
                same = elf.identity == module.identity or elf.build_id == module.build_id != ""
            return scopes_at(path, addresses) if same else {}
    return {}


def _rows(function: str, scopes: list[Scope]) -> list[Row]:
    lines = [f"{scope.file}:{scope.line}" if scope.line else "" for scope in scopes] or [""]
    inlined = [f"{printable(demangle(scope.symbol).signature)} (inlined)" for scope in scopes[:-1]]
    return list(zip([*inlined, function], lines, strict=True))


class Symboliser:
    """Looks each address up once. Any thread may use it."""

    def __init__(self) -> None:
        self._known: dict[Frame, list[Row]] = {}
        self._lock = threading.Lock()

    def _learn(self, frames: Iterable[Frame]) -> None:
        new = defaultdict[Module, list[int]](list)
        for module, address in frames:
            if module and (module, address) not in self._known:
                new[module].append(address)
        for module, addresses in new.items():
            scopes = _scopes(module, addresses)
            for address in addresses:
                rows = _rows(_function_at(module, address), scopes.get(address, []))
                self._known[module, address] = rows

    def _stack(self, frames: Frames) -> Stack:
        groups = [self._known.get(frame) or [(f"{frame[1]:#x}", "")] for frame in frames]
        # The first is a sled: it is the function's own, whatever was inlined just before it.
        rows = [row for place, own in enumerate(groups) for row in (own if place else own[-1:])]
        return Stack([function for function, _ in rows], [line for _, line in rows])

    def stacks(self, traces: list[Frames]) -> list[Stack]:
        with self._lock:
            self._learn({frame for frames in traces for frame in frames})
        return [self._stack(frames) for frames in traces]
