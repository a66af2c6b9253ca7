"""The places in a module's code that the runtime patches."""

import enum

import numpy as np

SITE = np.dtype(
    [("address", "i8"), ("function", "i8"), ("kind", "u1"), ("extent", "i8"), ("target", "i8")]
)
"""`function` is 0 for a PLT entry. `extent` is as in format.h's dp_sled, but 0 at an exit.
`target` is the function with sleds that a tail call goes straight to, or 0."""


class SiteKind(enum.IntEnum):
    """Each is described in format.h, as DP_SLED_ and its name."""

    ENTRY = enum.auto()
    EXIT = enum.auto()
    TAIL = enum.auto()
    TAIL_SLEDDED = enum.auto()
    TAIL_LIBRARY = enum.auto()
    TAIL_BRANCH = enum.auto()
    CUSTOM_EVENT = enum.auto()
    TYPED_EVENT = enum.auto()
    NOTICE = enum.auto()
    CATCH = enum.auto()
    LONGJMP = enum.auto()
    FATAL = enum.auto()


EVENTS = (SiteKind.CUSTOM_EVENT, SiteKind.TYPED_EVENT)
EXITS = (
    SiteKind.EXIT,
    SiteKind.TAIL,
    SiteKind.TAIL_SLEDDED,
    SiteKind.TAIL_LIBRARY,
    SiteKind.TAIL_BRANCH,
)
