"""Code that keeps data under the stack pointer, where a hook's call would overwrite it."""

import re
from collections import defaultdict

import numpy as np
from iced_x86 import (
    FlowControl,
    InstructionInfoFactory,
    MemorySizeExt,
    Mnemonic,
    OpAccess,
    Register,
)

from deepprof.binary.stock.x86.flow import decoded
from deepprof.binary.stock.x86.placer import Placer

_BYTES = 128
_MAY_USE_IT = re.compile(rb"[\x44\x4c\x54\x5c\x64\x6c\x74\x7c]\x24[\x80-\xff]")


def _is_under(base: int, displacement: int) -> bool:
    return base == Register.RSP and displacement >= 2**64 - _BYTES


def is_used_by(placer: Placer, part: int) -> bool:
    code = decoded(placer.image, int(placer.parts.starts[part]), int(placer.parts.ends[part]))
    return any(_is_under(one.memory_base, one.memory_displacement) for one in code)


def _uses(placer: Placer, part: int) -> tuple[int, int]:
    """The bytes that it reads before it has written them, and those that it writes, as bits."""
    start, end = int(placer.parts.starts[part]), int(placer.parts.ends[part])
    read = written = 0
    if not _MAY_USE_IT.search(placer.image.code_at(start, end - start)):
        return read, written
    factory = InstructionInfoFactory()
    for one in decoded(placer.image, start, end):
        is_return = one.flow_control == FlowControl.RETURN
        if (one.is_stack_instruction and not is_return) or one.op0_register == Register.RSP:
            return read, -1
        if _is_under(one.memory_base, one.memory_displacement):
            first = 1 << one.memory_displacement % _BYTES
            if one.mnemonic == Mnemonic.LEA or one.memory_index:
                written |= -first
            elif all(used.access == OpAccess.WRITE for used in factory.info(one).used_memory()):
                written |= (first << MemorySizeExt.size(one.memory_size)) - first
            else:
                read |= first & ~written
    return read, written


def inheriting(placer: Placer) -> set[int]:
    """Where parts begin that look like functions, but go on with what other code has left there."""
    parts, flow = placer.parts, placer.flow
    doubtful = parts.is_function & ~parts.is_named & ~np.isin(parts.starts, placer.called)
    uses = {part: _uses(placer, part) for part in np.flatnonzero(doubtful).tolist()}
    needs = {part: read for part, (read, _) in uses.items() if read}
    if not needs:
        return set()
    leading = defaultdict[int, set[int]](set)
    jumps = np.stack([placer.holders, parts.holding(flow.targets)], axis=1)[placer.is_jump]
    for part, target in jumps[doubtful[jumps[:, 0]]].tolist():
        leading[target].add(part)
    waiting = list(needs)
    while waiting:
        target = waiting.pop()
        for part in leading[target]:
            if more := needs[target] & ~uses[part][1] & ~needs.get(part, 0):
                needs[part] = needs.get(part, 0) | more
                waiting.append(part)
    return set(parts.starts[list(needs)].tolist())
