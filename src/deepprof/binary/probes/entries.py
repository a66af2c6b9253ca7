"""The functions that coverage is about."""

import re
from typing import NamedTuple

from deepprof.binary.module import Module
from deepprof.binary.symbols import START_UP

_COLD = re.compile(r"\.cold(\.\d+)?$")


class Entry(NamedTuple):
    address: int
    symbol: int
    """-1 for a function that only its sled shows."""
    size: int
    """0 if its symbols do not say."""


def is_language_runtime(module: Module) -> bool:
    return module.is_language_runtime


def entries_of(module: Module) -> dict[int, Entry]:
    """By address, in order. Of several names for one function, the first global one stands."""
    symbols, found = module.symbols, dict[int, Entry]()
    rows = zip(symbols.addresses.tolist(), symbols.sizes.tolist(), symbols.names, strict=True)
    for index, (address, size, name) in enumerate(rows):
        if known := found.get(address):
            found[address] = known._replace(size=max(known.size, size))
        elif address > 0 and name not in START_UP and not (".cold" in name and _COLD.search(name)):
            found[address] = Entry(address, index, size)
    for address in set(module.sleds["function"].tolist()) - set(symbols.addresses.tolist()):
        found[address] = Entry(address, -1, 0)
    return dict(sorted(found.items()))
