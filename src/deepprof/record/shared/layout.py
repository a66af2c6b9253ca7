"""The runtime as Python sees it: its library, and the layout in format.h, read through cffi."""

import functools
import runpy
from typing import Any

import numpy as np

from deepprof.record.shared.shipping import shipped

RUNTIME_PATH = shipped("libdeepprof.so")

ffi: Any = runpy.run_path(shipped("declarations.py"))["ffi"]

runtime: Any = ffi.dlopen(RUNTIME_PATH)
"""The runtime's exports, and the constants of format.h. It lies dormant in this process."""
libc: Any = ffi.dlopen(None)


def _dtype(kind: Any) -> np.dtype[Any]:
    if kind.kind == "array":
        return np.dtype((_dtype(kind.item), kind.length))
    if kind.kind != "struct":
        return np.dtype(f"<u{ffi.sizeof(kind)}")
    return np.dtype(
        {
            "names": [name for name, _ in kind.fields],
            "formats": [_dtype(field.type) for _, field in kind.fields],
            "offsets": [field.offset for _, field in kind.fields],
            "itemsize": ffi.sizeof(kind),
        }
    )


@functools.cache
def struct(name: str) -> np.dtype[np.void]:
    """The numpy layout of a struct in format.h."""
    return _dtype(ffi.typeof(f"struct {name}"))
