"""Which code some functions can reach by direct calls and jumps, on x86-64."""

from collections.abc import Callable, Iterable

import numpy as np

from deepprof.binary.symbols import Symbols

_NEAR, _SHORT = (0xE8, 0xE9), 0xEB


def reach(
    symbols: Symbols, starts: Iterable[int], read: Callable[[int, int], bytes]
) -> list[range]:
    """Nothing is decoded: any bytes that read as going to a function's start count, so there may be
    too much. `read` gives the code at an address."""
    sizes = dict(zip(symbols.addresses.tolist(), symbols.sizes.tolist(), strict=True))
    found = [start for start in set(starts) if start in sizes]
    seen = set(found)
    for start in found:
        code = np.frombuffer(read(start, sizes[start]) + bytes(4), np.uint8)
        near, short = np.flatnonzero(np.isin(code[:-4], _NEAR)), np.flatnonzero(code[:-4] == _SHORT)
        distances = np.ascontiguousarray(code[near[:, None] + np.arange(1, 5)]).view("<i4").ravel()
        offsets = np.concatenate([near + 5 + distances, short + 2 + code[short + 1].view("i1")])
        new = (set((start + offsets).tolist()) & sizes.keys()) - seen
        found += new
        seen |= new
    return [range(start, start + sizes[start]) for start in found]
