"""Multiplying out the blocks of events that the runtime's fold has only counted."""

from typing import NamedTuple

import numpy as np

from deepprof.model.profile import Table
from deepprof.model.tree import Integers, integers
from deepprof.record.shared.arena import CorruptError
from deepprof.record.shared.layout import runtime

_MOST_REPEATS = 2.0**52


class BlockCalls(NamedTuple):
    """One row for each call of each block in each band."""

    node: Integers
    band: Integers
    calls: Integers


def block_calls(blocks: Table, pages: Table, node_count: int) -> BlockCalls:
    page, place = np.nonzero(pages["counts"])
    block, counts = pages["first_block"][page] + place, pages["counts"][page, place]
    if (
        (block >= len(blocks)).any()
        or (pages["band"] > runtime.DP_BANDS).any()
        or (blocks["nodes"] >= node_count).any()
        or counts.sum(dtype=float) > _MOST_REPEATS
    ):
        raise CorruptError
    row, column = np.nonzero(blocks["nodes"][block])
    return BlockCalls(
        integers(blocks["nodes"][block[row], column]),
        integers(pages["band"][page[row]]),
        integers(counts[row]),
    )
