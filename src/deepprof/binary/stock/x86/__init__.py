"""Probes on x86-64."""

from collections.abc import Mapping
from dataclasses import replace

from deepprof.binary.finding.subject import Subject
from deepprof.binary.image import Addresses
from deepprof.binary.library_calls import watch_of
from deepprof.binary.stock.design import Design, Scope
from deepprof.binary.stock.parts import Frameless, Parts
from deepprof.binary.stock.x86.entries import place_entries
from deepprof.binary.stock.x86.exits import jumping_to_askers, place_returns, place_tails
from deepprof.binary.stock.x86.imports import Imports
from deepprof.binary.stock.x86.placer import Placer
from deepprof.binary.stock.x86.trampolines import Assembler
from deepprof.binary.stock.x86.windows import JUMP_BYTES


def design(
    subject: Subject,
    parts: Parts,
    scope: Scope,
    sledded: Addresses,
    frameless: Frameless,
    excepted: Mapping[int, str],
) -> Design:
    placer = Placer(subject, parts, sledded, scope.wide)
    imports = Imports(placer, scope)
    if scope.functions:
        place_entries(placer, excepted)
        place_tails(placer, scope, imports.counted, frameless)
        for root in scope.roots:
            place_returns(placer, root)
    missed = imports.redirect()

    assembler = Assembler(subject.image, placer.ways, int(parts.starts[parts.is_function][0]))
    imports.assemble(assembler)
    named = zip(subject.symbols.addresses.tolist(), subject.symbols.names, strict=True)
    watched = {address: kind for address, name in named if (kind := watch_of(name))}
    for window, entry in placer.entries.values():
        assembler.add(window, entry, watched.get(entry.function))
    for window in placer.windows:
        assembler.add(window)
    for call in placer.calls:
        assembler.redirect_call(call)
    made = assembler.design()
    return replace(
        made,
        padding=subject.image.code_rows(made.jumps["pad"][made.jumps["pad"] != 0], JUMP_BYTES),
        refusals=placer.refusals,
        library_calls=imports.names,
        missed=missed,
        asking=jumping_to_askers(placer),
        cold=placer.parts.cold_range,
    )
