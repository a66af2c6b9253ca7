"""Records the exact call tree under a chosen function of a native program.

`deepprof.load(path)` opens a profile, and `with deepprof.profile(root=...)` records one of this
process. docs/python.md describes what they give.
"""

import importlib
from typing import TYPE_CHECKING, Any

from deepprof.errors import DeepprofError

if TYPE_CHECKING:
    from deepprof.api.in_process import profile
    from deepprof.api.profile import Profile, diff, load, merge, sql

__version__ = "0.1.0"
__all__ = ["DeepprofError", "Profile", "diff", "load", "merge", "profile", "sql"]


def __getattr__(name: str) -> Any:
    """numpy is imported only when it is needed, so that `deepprof --help` is quick."""
    if name not in __all__:
        raise AttributeError(f"module 'deepprof' has no attribute '{name}'")
    module = "in_process" if name == "profile" else "profile"
    return getattr(importlib.import_module(f"deepprof.api.{module}"), name)
