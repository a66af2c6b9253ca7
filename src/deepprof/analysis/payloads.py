"""The program's own events as people read them."""

import codecs
import re
from itertools import pairwise

import numpy as np

from deepprof.model.profile import LONGEST_PAYLOAD, EventKind, Table, Tables, payload_of

KINDS = [kind.name.lower() for kind in EventKind]
_BINARY = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")


def text_of(payload: bytes) -> str | None:
    """Without the NULs at its end. None unless it is UTF-8 without control characters."""
    try:
        # The cap may have cut a character in two.
        whole = len(payload) < LONGEST_PAYLOAD
        text = codecs.getincrementaldecoder("utf-8")().decode(payload.rstrip(b"\0"), whole)
    except UnicodeDecodeError:
        return None
    return None if _BINARY.search(text) else text


def unsigned(event: np.void) -> int:
    """Its value as the register held it."""
    return int(event["value"]) % 2**64


def label_of(event: np.void) -> str:
    """A line that says what it holds."""
    value, size, payload = unsigned(event), int(event["size"]), payload_of(event)
    if event["kind"] == EventKind.ARGUMENT:
        return f"argument {int(event['value'])}" + f" ({value:#x})" * (value >= 2**32)
    label = text_of(payload) or (f"0x{payload.hex()}" if payload else "(empty)")
    label += f"... ({size:,} bytes)" * (size > len(payload))
    return f"type {value}: {label}" if event["kind"] == EventKind.TYPED else label


def events_by_timeline(tables: Tables) -> list[Table]:
    ends = np.cumsum(tables.timelines["event_count"]).tolist()
    return [tables.events[start:end] for start, end in pairwise([0, *ends])]
