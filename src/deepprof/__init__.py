"""Records the exact call tree under a chosen function of a native program.

`deepprof.load(path)` opens a profile, and `with deepprof.profile(root=...)` records one of this
process. docs/python.md describes what they give.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING, Any

from deepprof.errors import DeepprofError

if TYPE_CHECKING:
    from deepprof.api.in_process import profile
    from deepprof.api.profile import Profile, load, merge, sql

__version__ = "0.1.0"
__all__ = ["DeepprofError", "Profile", "load", "merge", "profile", "sql"]


class _Callable(ModuleType):
    """`deepprof.profile` is both the package of the data model and the function that records."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return importlib.import_module("deepprof.api.in_process").profile(*arguments, **keywords)


importlib.import_module("deepprof.profile").__class__ = _Callable


def __getattr__(name: str) -> Any:
    """numpy is imported only when it is needed, so that `deepprof --help` is quick."""
    if name not in __all__:
        raise AttributeError(f"module 'deepprof' has no attribute '{name}'")
    return getattr(importlib.import_module("deepprof.api.profile"), name)
