"""Going from tables to a stream a batch at a time, so that memory does not grow with the output."""

from collections.abc import Iterable, Iterator
from typing import Any

from numpy.typing import NDArray

from deepprof.errors import DeepprofError
from deepprof.model.profile import Profile

_BATCH_ROWS = 20_000
_BATCH_BYTES = 1 << 18


def require_calls(profile: Profile) -> None:
    if not len(profile.tables.nodes) and profile.instrumentation.hits:
        raise DeepprofError(
            "the profile holds hits of points, but no calls", "export it as chrome or parquet"
        )
    if not len(profile.tables.nodes):
        raise DeepprofError("the profile holds no calls", "deepprof report says why")


def rows(order: NDArray[Any], *columns: NDArray[Any]) -> Iterator[tuple[Any, ...]]:
    """These rows of the columns, as Python's own values."""
    for start in range(0, len(order), _BATCH_ROWS):
        batch = order[start : start + _BATCH_ROWS]
        yield from zip(*(column[batch].tolist() for column in columns), strict=True)


def batched(pieces: Iterable[bytes]) -> Iterator[bytearray]:
    batch = bytearray()
    for piece in pieces:
        batch += piece
        if len(batch) >= _BATCH_BYTES:
            yield batch
            batch = bytearray()
    yield batch
