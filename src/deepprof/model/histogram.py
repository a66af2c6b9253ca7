"""The buckets that durations are counted in. They are part of the file format.

A duration below 128 ns has a bucket of its own; each octave above is cut into 128 equal buckets,
so the middle of a bucket is within 0.4% of anything in it. A band is 32 buckets.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

BUCKET_BITS = 7
BAND_BUCKETS = 32
BANDS = 176
BUCKETS = BANDS * BAND_BUCKETS


def bucket_of(ns: int) -> int:
    shift = max(ns.bit_length() - 1 - BUCKET_BITS, 0)
    return min((shift << BUCKET_BITS) + (ns >> shift), BUCKETS - 1)


def bucket_start(bucket: int) -> int:
    """The shortest duration in the bucket."""
    shift = max((bucket >> BUCKET_BITS) - 1, 0)
    return (bucket - (shift << BUCKET_BITS)) << shift


_STARTS = np.array([bucket_start(bucket) for bucket in range(BUCKETS + 1)])


def middles(buckets: NDArray[Any]) -> NDArray[np.float64]:
    return np.asarray((_STARTS[buckets] + _STARTS[buckets + 1] - 1) / 2, np.float64)


def percentile(durations: NDArray[Any], counts: NDArray[Any], share: float) -> int:
    """The duration at that rank, if each occurs `counts` times."""
    order = np.argsort(durations)
    reached = np.cumsum(counts[order])
    if not len(reached):
        return 0
    rank = max(math.ceil(share * int(reached[-1]) - 1e-9), 1)
    return int(durations[order[min(int(np.searchsorted(reached, rank)), len(order) - 1)]])
