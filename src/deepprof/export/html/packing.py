"""The page's data as bytes, which page/scripts/unpack.js reads.

They are deflated: the length of a JSON head in 4 bytes, the head, and then each column. A column
holds its values less the lowest, a byte plane at a time and only the planes that it needs: like
bytes then lie together, and compress well.
"""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

Columns = Mapping[str, NDArray[Any]]


def packed(facts: Mapping[str, Any], tables: Mapping[str, Columns]) -> bytes:
    layout, planes = [], []
    for table, columns in tables.items():
        for name, column in columns.items():
            values = np.array(column, "<i8")
            low = int(values.min(initial=0))
            values -= low
            width = (int(values.max(initial=0)).bit_length() + 7) // 8
            layout.append((table, name, len(values), width, low))
            planes.append(values.view(np.uint8).reshape(-1, 8)[:, :width].T.tobytes())
    head = orjson.dumps({"facts": facts, "layout": layout})
    return zlib.compress(b"".join((len(head).to_bytes(4, "little"), head, *planes)), 4)
