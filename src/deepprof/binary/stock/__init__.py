"""Probes for code without sleds: where they go, and the trampolines that they lead to."""

import contextlib
import gc
from collections.abc import Iterator

import numpy as np

from deepprof.binary.finding import x86_plt
from deepprof.binary.finding.subject import Subject
from deepprof.binary.image import Addresses
from deepprof.binary.library_calls import WATCHED
from deepprof.binary.sites import HANDING_OVER
from deepprof.binary.stock import aarch64
from deepprof.binary.stock.design import Design, Scope
from deepprof.binary.stock.parts import Frameless, parts_of

_V8_BUILTIN = "Builtins_"
_MOST_CODE = 1 << 30


@contextlib.contextmanager
def _uncollected() -> Iterator[None]:
    """Looking for cycles among a large program's tuples takes a sixth of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _hands_over_without_plt(subject: Subject) -> bool:
    names = {name for name in subject.slots.values() if WATCHED.get(name) in HANDING_OVER}
    return subject.elf.machine == "x86_64" and bool(
        names - {e.name for e in x86_plt.entries(subject)}
    )


def design_probes(
    subject: Subject, scope: Scope, sledded: Addresses, frameless: Frameless
) -> Design:
    """`sledded` are the functions that are in trees already."""
    image, symbols = subject.image, subject.symbols
    if not (scope.functions or scope.library_calls or _hands_over_without_plt(subject)):
        return Design()
    parts = parts_of(subject, frameless)
    if not parts.is_function.any():
        return Design()
    obstacle = image.obstacle()
    if image.code[-1].address + len(image.code[-1].data) - image.pieces[0].address > _MOST_CODE:
        obstacle = "its module has more than 1 GB of code"
    if subject.elf.machine not in ("x86_64", "aarch64"):
        obstacle = f"there are no probes for {subject.elf.machine}"
    if obstacle:
        functions = np.setdiff1d(parts.starts[parts.is_function], sledded)
        return Design(refusals=dict.fromkeys(functions.tolist(), obstacle))
    excepted = {
        int(symbols.addresses[index]): "V8 runs a copy of it"
        for index in symbols.containing(_V8_BUILTIN)
        if symbols.names[index].startswith(_V8_BUILTIN)
    }
    if subject.elf.machine == "aarch64":
        return aarch64.design(subject, parts, scope, sledded, frameless, excepted)
    from deepprof.binary.stock import x86  # its decoder is installed only there

    with _uncollected():
        return x86.design(subject, parts, scope, sledded, frameless, excepted)
