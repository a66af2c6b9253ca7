"""gcc's sleds on x86-64: a call of `__fentry__` first, and a five-byte nop before each way out.

gcc's own maps of them make text relocations in position-independent code, so they are found in the
code itself.
"""

import re

import numpy as np
from numpy.typing import NDArray

from deepprof.binary.elf import Records
from deepprof.binary.families import Family
from deepprof.binary.finding import x86_plt
from deepprof.binary.finding.subject import NOTHING, Found, Subject, words_in
from deepprof.binary.image import Addresses, Image
from deepprof.binary.sites import Form, SiteKind, make_sites
from deepprof.binary.symbols import IDLE_SECTION

ENDBR = -0x05E1F00D  # f3 0f 1e fa, as a signed word
SHORT_BYTES = 5
_HOOK = "__fentry__"
_PUSH_R10 = 0x5241
_NOP_BEFORE_WAY_OUT = re.compile(
    rb"""\x0f\x1f\x44\x00\x00
         (?= \xf3?\xc3 | [\xe9\xeb]
           | \x3e?[\x40-\x4f]?\xff[\x20-\x27\x60-\x67\xa0-\xa7\xe0-\xe7])""",
    re.VERBOSE,
)
_MOVABS = re.compile(rb"[\x48\x49][\xb8-\xbf]")
_BELOW_STACK_POINTER = re.compile(rb"[\x44\x4c\x54\x5c\x64\x6c\x74\x7c]\x24[\x80-\xff]")
_PADDING_ENDS_AT = 8
_LONGEST_FUNCTION = 1 << 24


def past_endbr(subject: Subject, functions: Addresses) -> Addresses:
    return np.asarray(functions + 4 * (subject.image.words_at(functions) == ENDBR))


def _hook_calls(subject: Subject, first: Addresses) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Which of these call the hook: in six bytes, and in five."""
    idle = subject.elf.section(IDLE_SECTION)
    hooks = [entry.address for entry in x86_plt.entries(subject) if entry.name == _HOOK]
    hooks += [idle.address] if idle else []
    slots = [address for address, name in subject.slots.items() if name == _HOOK]
    code = subject.image.code_rows(first, 6)
    # The linker turns a call through the GOT into a direct one with a prefix.
    beyond = first + 6 + words_in(code, 2)
    led = ((code[:, 0] == 0xFF) & (code[:, 1] == 0x15) & np.isin(beyond, slots)) | (
        (code[:, 0] == 0x67) & (code[:, 1] == 0xE8) & np.isin(beyond, hooks)
    )
    return led, (code[:, 0] == 0xE8) & np.isin(first + 5 + words_in(code, 1), hooks)


def nested_functions(subject: Subject) -> Addresses:
    """These push r10, which leads to their parent's frame, before they call the hook. That call is
    no sled, since the return address is not where a hook expects it."""
    functions = subject.image.starts
    first = past_endbr(subject, functions)
    pushes = subject.image.words_at(first) & 0xFFFF == _PUSH_R10
    return np.asarray(functions[pushes][np.logical_or(*_hook_calls(subject, first[pushes] + 2))])


def _entries(subject: Subject) -> Records:
    functions = subject.image.starts
    first = past_endbr(subject, functions)
    led, plain = _hook_calls(subject, first)
    sites = make_sites(first + led, function=functions, lead=led, length=SHORT_BYTES)
    sites["kind"], sites["form"] = SiteKind.ENTRY, Form.SHORT
    return np.asarray(sites[led | plain])


def _decoded(code: bytes, start: int) -> list[tuple[int, int, str, str]]:
    """Each instruction's address, size, name and operands."""
    import capstone

    return list(capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64).disasm_lite(code, start))


def _leaves_unseen(image: Image, start: int, end: int, sleds: set[int]) -> bool:
    """Whether it returns, or jumps out, with no sled before that."""
    code = image.code_at(start, min(end - start, _LONGEST_FUNCTION))
    return any(
        address - SHORT_BYTES not in sleds
        and (
            name.endswith("ret")
            or (name == "jmp" and operand[:2] == "0x" and not start <= int(operand, 16) < end)
        )
        for address, _, name, operand in _decoded(code, start)
    )


def _is_sled(image: Image, nop: int, start: int, end: int, may_be_padding: bool) -> bool:
    """Padding leads up to a label, and a sled never does. A label that only a table names cannot
    be seen; the runtime sorts those out, unless its call would overwrite the function's data."""
    code = image.code_at(start, min(end - start, _LONGEST_FUNCTION))
    decoded = _decoded(code, start)
    if not any(address == nop for address, _, _, _ in decoded):
        return False
    label = hex(nop + SHORT_BYTES)
    return not may_be_padding or not (
        any(name.startswith("j") and operand == label for _, _, name, operand in decoded)
        or _BELOW_STACK_POINTER.search(code)
    )


def _may_be_inside_instruction(image: Image, nop: int) -> bool:
    """Of a longer nop, or as a constant."""
    before = image.code_at(nop - 4, 4)
    return before.endswith(b"\x66") or bool(_MOVABS.search(before))


def _exits(subject: Subject, sledded: Addresses) -> Records:
    image = subject.image
    nops = np.array(
        [at + m.start() for at, data, _ in image.code for m in _NOP_BEFORE_WAY_OUT.finditer(data)],
        np.int64,
    )
    after, (starts, ends) = nops + SHORT_BYTES, subject.holders(nops)
    code = subject.image.code_rows(after, 5)
    target, returns = x86_plt.jump_targets(after, code), np.isin(code[:, 0], (0xC3, 0xF3))
    aligned = after % _PADDING_ENDS_AT == 0
    real: NDArray[np.bool_] = np.isin(starts, sledded) & ((target <= starts) | (target >= ends))
    may_be_padding = aligned & ~returns & ~np.isin(target, sledded)
    for index in np.flatnonzero(real).tolist():
        nop, doubt = int(nops[index]), bool(may_be_padding[index])
        if doubt or _may_be_inside_instruction(image, nop):
            real[index] = _is_sled(image, nop, int(starts[index]), int(ends[index]), doubt)

    sites = make_sites(nops, function=starts, form=Form.SHORT, length=SHORT_BYTES)
    sites["kind"], sites["target"] = x86_plt.tails(subject, after, code, sledded)
    sites["kind"][returns] = SiteKind.EXIT
    return np.asarray(sites[real])


def find(subject: Subject) -> Found:
    if not (subject.elf.section(IDLE_SECTION) or subject.imports(_HOOK)):
        return NOTHING
    entries = _entries(subject)
    if not len(entries):
        return NOTHING
    exits = _exits(subject, entries["function"])
    # Without the flag, only a little padding looks like an exit.
    certain = (exits["kind"] == SiteKind.EXIT) | (exits["kind"] == SiteKind.TAIL_SLEDDED)
    certain |= (exits["address"] + SHORT_BYTES) % _PADDING_ENDS_AT != 0
    if not certain.any():
        return Found.of_sites(entries, Family.ENTRY_ONLY)
    # The others never return, or come from a file that was compiled without the flag.
    others = entries["function"][~np.isin(entries["function"], exits["function"][certain])]
    spans = zip(others.tolist(), subject.holders(others)[1].tolist(), strict=True)
    sleds = set(exits["address"].tolist())
    bare = [start for start, end in spans if _leaves_unseen(subject.image, start, end, sleds)]
    exits = exits[~np.isin(exits["function"], bare)]
    found = Found.of_sites(np.concatenate([entries, exits]), Family.GCC)
    found.sleds["family"][np.isin(found.sleds["function"], bare)] = Family.ENTRY_ONLY
    return found
