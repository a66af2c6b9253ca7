"""The result of a query for programs: a list of objects, one a row."""

import json
import math
from decimal import Decimal
from typing import Any, BinaryIO

import orjson

from deepprof.analysis.sql.query import Result


def _exact(value: Any) -> Any:
    """orjson refuses long numbers, and writes null for those that JSON has no word for."""
    kind = type(value)
    if kind is Decimal:
        return orjson.Fragment(f"{value:f}")
    if kind is int:
        return value if -(2**63) <= value < 2**64 else orjson.Fragment(str(value))
    if kind is float:
        return value if math.isfinite(value) else json.dumps(value)
    if kind is list:
        return [_exact(item) for item in value]
    if kind is dict:
        return {key: _exact(item) for key, item in value.items()}
    return value


def as_json(value: Any) -> bytes:
    return orjson.dumps(_exact(value))


def write_result(stream: BinaryIO, result: Result) -> None:
    before = b"["
    for rows in result.batches:
        records = [dict(zip(result.columns, map(_exact, row), strict=True)) for row in rows]
        stream.write(before + orjson.dumps(records)[1:-1])
        before = b","
    stream.write(b"[]\n" if before == b"[" else b"]\n")
