"""Which of an x86-64 file's event sleds are safe to switch on.

Such a sled jumps over code that moves the event's arguments into place, and calls XRay's runtime.
"""

import re

import numpy as np
from numpy.typing import NDArray

from deepprof.binary.elf import Records
from deepprof.binary.finding.subject import Subject
from deepprof.binary.sites import SiteKind, make_sites
from deepprof.binary.sleds import SledKind

# Earlier ones let a function keep data below the stack pointer, where the sled then pushes.
FIRST_SOUND_CLANG = 19
_KINDS = {
    SledKind.CUSTOM_EVENT: (SiteKind.CUSTOM_EVENT, 2),
    SledKind.TYPED_EVENT: (SiteKind.TYPED_EVENT, 3),
}
_LONGEST, _LONGEST_FUNCTION = 22, 1 << 20
_FRAME = re.compile(r"mov rbp, rsp\n((?:push \w+\n)*)(?:sub rsp, (0x\w+|\d)\n)?")
_SETUP = re.compile(
    rb"(?:[\x52\x56\x57]|\x0f\x1f\x40.)*((?:[\x48\x4c]\x89[\xc0-\xff])*)\xe8", re.DOTALL
)


def _call_offset(code: bytes, arguments: int) -> int | None:
    """None if the code is not as expected, or overwrites an argument before it has moved it."""
    setup = _SETUP.match(code, 2)
    if (
        code[:2] != bytes((0xEB, 5 * arguments + 5))
        or not setup
        or setup.end() != 4 * arguments + 3
    ):
        return None
    written = set()
    for prefix, _, operands in zip(*[iter(setup[1])] * 3, strict=True):
        if (operands >> 3 & 7 | (prefix & 4) << 1) in written:
            return None
        written.add(operands & 7)
    return setup.end() - 1


def is_event(sleds: Records) -> NDArray[np.bool_]:
    return np.isin(sleds["kind"], list(_KINDS))


def _leaves_red_zone_alone(subject: Subject, function: int, events: list[int]) -> bool:
    """Whether it keeps nothing below the stack pointer: it calls, or no operand reaches there."""
    import capstone

    [start], [end] = subject.holders(np.array([function]))
    code = subject.image.code_at(function, min(int(end) - function, _LONGEST_FUNCTION))
    decoded = list(
        capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64).disasm_lite(code, function)
    )
    if (
        start != function
        or sum(size for _, size, _, _ in decoded) != end - start
        or max(events) + 2 > end
    ):
        return False
    own = [
        f"{name} {operands}"
        for at, _, name, operands in decoded
        if not any(0 <= at - event < 2 + code[event - function + 1] for event in events)
    ]
    if any(line.startswith("call ") for line in own):
        return True
    text = "\n".join(own) + "\n"
    below = [int(depth, 0) for depth in re.findall(r"\[rbp[^]]* - (\w+)\]", text)]
    frame = _FRAME.search(text)
    room = 8 * frame[1].count("push") + int(frame[2] or "0", 0) if frame else None
    return not re.search(r"\[rsp[^]]* - ", text) and (room is None or max(below, default=0) <= room)


def _sound(subject: Subject, events: Records) -> Records:
    """By the compilers' versions or, where those have been stripped, by each function's code."""
    elf = subject.elf
    if versions := re.findall(rb"clang version (\d{1,4})", elf.contents(elf.section(".comment"))):
        return events if min(map(int, versions)) >= FIRST_SOUND_CLANG else events[:0]
    functions = events["function"]
    sound = [
        function
        for function in set(functions.tolist())
        if _leaves_red_zone_alone(
            subject, function, events["address"][functions == function].tolist()
        )
    ]
    return np.asarray(events[np.isin(functions, sound)])


def event_sites(subject: Subject, sleds: Records) -> Records:
    events = _sound(subject, sleds[is_event(sleds) & (sleds["address"] % 2 == 0)])
    sites = [make_sites([])]
    for sled, code in zip(
        events, subject.image.code_rows(events["address"], _LONGEST), strict=True
    ):
        kind, arguments = _KINDS[SledKind(sled["kind"])]
        if offset := _call_offset(code.tobytes(), arguments):
            sites.append(
                make_sites([sled["address"]], function=sled["function"], kind=kind, extent=offset)
            )
    return np.concatenate(sites)
