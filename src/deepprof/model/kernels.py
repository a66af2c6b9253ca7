"""Loops over trees that numpy cannot express: plain Python when small, numba when large.

A kernel takes flat arrays of integers and nothing else, and writes its results into some of them.
"""

import functools
from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

Kernel = Callable[..., None]

# Importing numba and loading its cache takes 0.6 s, in which Python gets through this many nodes.
COMPILE_ABOVE = 300_000


@functools.cache
def _compiled(function: Kernel) -> Kernel:
    import numba

    try:
        compiled: Kernel = numba.njit(cache=True, nogil=True)(function)
    except RuntimeError:  # no folder that the cache can be written to
        compiled = numba.njit(nogil=True)(function)
    return compiled


def kernel(function: Kernel) -> Kernel:
    @functools.wraps(function)
    def run(*arrays: NDArray[Any]) -> None:
        if len(arrays[0]) > COMPILE_ABOVE:
            _compiled(function)(*arrays)
        else:
            function(*(array.data for array in arrays))

    return run
