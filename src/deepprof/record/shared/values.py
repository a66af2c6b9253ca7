"""Expressions and their values, as format.h has them."""

from typing import Any

from deepprof.binary.values.reading import UNREADABLE, Reading, Word
from deepprof.record.shared.layout import runtime


def word_fields(word: Word) -> dict[str, Any]:
    return vars(word) | {"offsets": list(word.offsets), "loads": len(word.offsets) - 1}


def expression_fields(reading: Reading | None) -> dict[str, Any]:
    if not reading:
        return {}
    words = {"word": word_fields(reading.word), "length": word_fields(reading.length)}
    return words | {"shape": reading.shape, "at_exit": reading.at_exit}


def shown(reading: Reading | None, value: Any) -> str:
    """`value` is a row of dp_value."""
    if not reading or value["state"] not in (runtime.DP_VALUE_READ, runtime.DP_VALUE_CUT):
        return UNREADABLE
    is_cut = value["state"] == runtime.DP_VALUE_CUT
    return reading.show(int(value["number"]), value["text"].tobytes(), bool(is_cut))
