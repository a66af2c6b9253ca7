"""The places in a module's code that the runtime patches."""

import enum

import numpy as np
from numpy.typing import ArrayLike

from deepprof.binary.elf import Records

SITE = np.dtype(
    [(name, "i8") for name in ("address", "function", "extent", "target", "jump")]
    + [(name, "u1") for name in ("kind", "form", "lead", "length", "leaving")]
)
"""`function` is 0 for a way into a library. `target` is then its PLT entry; otherwise the function
with sleds that a tail call goes straight to, or 0. `jump` is a probe's row in its module's design.
The rest is as in format.h's dp_sled, but
`extent` is 0 at an exit."""


def make_sites(addresses: ArrayLike, **columns: ArrayLike) -> Records:
    sites = np.zeros(np.size(addresses), SITE)
    for name, values in {"address": addresses, **columns}.items():
        sites[name] = values
    return sites


class Form(enum.IntEnum):
    """Each is described in format.h, as DP_FORM_ and its name."""

    XRAY = 0
    IMPORT = enum.auto()
    SHORT = enum.auto()
    NOPS = enum.auto()
    NAMED = enum.auto()
    PROBE = enum.auto()
    LOOP = enum.auto()


class Leaving(enum.IntEnum):
    """Each is described in format.h, as DP_LEAVES_BY_ and its name."""

    EXIT = 0
    EXCEPTION = enum.auto()
    SEEN_RETURN = enum.auto()
    RETURN = enum.auto()
    JUMP = enum.auto()
    LIBRARY = enum.auto()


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
    NAMED_ENTRY = enum.auto()
    NAMED_EXIT = enum.auto()
    DETOUR = enum.auto()
    THREAD = enum.auto()
    GOMP = enum.auto()
    KMP = enum.auto()
    STD_THREAD = enum.auto()
    C11_THREAD = enum.auto()
    GOMP_TASK = enum.auto()
    KMP_TASK = enum.auto()


HANDING_OVER = tuple(kind for kind in SiteKind if kind >= SiteKind.THREAD)
EVENTS = (SiteKind.CUSTOM_EVENT, SiteKind.TYPED_EVENT)
NAMING = (SiteKind.NAMED_ENTRY, SiteKind.NAMED_EXIT)
EXITS = (
    SiteKind.EXIT,
    SiteKind.TAIL,
    SiteKind.TAIL_SLEDDED,
    SiteKind.TAIL_LIBRARY,
    SiteKind.TAIL_BRANCH,
)
