"""The references in AArch64 code."""

import numpy as np

from deepprof.binary.graph.references import References
from deepprof.binary.image import Addresses, Image

# The mask and value of each kind of branch, and the first bit and width of its distance.
_BRANCHES = (
    (0x7C000000, 0x14000000, 0, 26),  # b, bl
    (0xFF000000, 0x54000000, 5, 19),  # b.cond
    (0x7E000000, 0x34000000, 5, 19),  # cbz, cbnz
    (0x7E000000, 0x36000000, 5, 14),  # tbz, tbnz
)
_STACK_POINTER, _FRAME_POINTER = 31, 29


def _signed(value: Addresses, bits: int) -> Addresses:
    return np.asarray((value % 2**bits ^ 2 ** (bits - 1)) - 2 ** (bits - 1))


def references(image: Image, offset_table: int) -> References:
    """An address is made in two instructions, which may lie anywhere. So it counts as taken if some
    instruction makes its upper part, and some other its lower."""
    del offset_table
    pieces = [(start, np.frombuffer(data, "<u4", len(data) // 4)) for start, data, _ in image.code]
    words = np.concatenate([own for _, own in pieces])
    addresses = np.concatenate([start + 4 * np.arange(len(own)) for start, own in pieces])

    def matching(mask: int, value: int) -> tuple[Addresses, Addresses]:
        chosen = words & mask == value
        return addresses[chosen], words[chosen].astype(np.int64)

    def relative(value: int) -> tuple[Addresses, Addresses]:
        at, own = matching(0x9F000000, value)
        return at, _signed(own >> 3 & 0x1FFFFC | own >> 29 & 3, 21)

    def moved(shift: int) -> Addresses:
        return matching(0x5FE00000, 0x52800000 | shift << 21)[1] >> 5 & 0xFFFF  # movz, movk

    branches, targets = [], []
    for mask, value, first, bits in _BRANCHES:
        at, own = matching(mask, value)
        branches.append(at)
        targets.append(at + 4 * _signed(own >> first, bits))
    (near_at, near), (page_at, pages) = relative(0x10000000), relative(0x90000000)
    add_at, adds = matching(0xFFC00000, 0x91000000)
    starts = image.starts
    paged = np.isin(starts >> 12, (page_at >> 12) + pages)
    paged &= np.isin(starts & 0xFFF, np.append(adds >> 10 & 0xFFF, 0))
    spelled = np.isin(starts & 0xFFFF, moved(0)) & np.isin(starts >> 16 & 0xFFFF, moved(1))

    # A compiler sets the stack pointer from a register only in a function with a frame pointer.
    source, holder = adds >> 5 & 31, np.searchsorted(starts, add_at, "right")
    framed = holder[(adds & 31 == _FRAME_POINTER) & (source == _STACK_POINTER)]
    sets = (adds & 31 == _STACK_POINTER) & ~np.isin(source, (_STACK_POINTER, _FRAME_POINTER))
    return References(
        np.concatenate(branches),
        np.concatenate(targets),
        np.concatenate([near_at + near, starts[paged | spelled]]),
        add_at[sets & ~np.isin(holder, framed)],
    )
