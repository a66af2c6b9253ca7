"""The references in x86-64 code."""

from collections.abc import Iterator

import numpy as np

from deepprof.binary.graph.references import References
from deepprof.binary.image import Addresses, Image, Piece
from deepprof.binary.probes.x86_arrivals import branches_in, switch_targets

_SETS_FRAME_POINTER = (b"\x48\x89\xe5", b"\x48\x8b\xec")
_LONGEST_INSTRUCTION = 15
_STORE, _LOAD, _EXCHANGE = 0x89, 0x8B, 0x87
_STACK_POINTER, _FRAME_POINTER = 4, 5


def _wide(piece: Piece) -> tuple[Addresses, Addresses]:
    """Where each instruction of 64 bits may begin, and its next two bytes as one number."""
    code = np.frombuffer(piece.data, np.uint8)
    at = piece.places(lambda byte: byte & 0xFA == 0x48, 2)
    return at, code[at + 1].astype(np.int64) << 8 | code[at + 2]


def _large_constants(piece: Piece, at: Addresses) -> Addresses:
    count = max(len(piece.data) - 7, 0)
    return np.asarray(np.ndarray(count, "<i8", piece.data, strides=(1,))[at[at + 2 < count] + 2])


def _may_begin_instruction(image: Image, function: int, address: int) -> bool:
    import capstone  # most files never need it

    decoder = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    code = image.code_at(function, address - function + _LONGEST_INSTRUCTION)
    return not any(
        at < address < at + size for at, size, _, _ in decoder.disasm_lite(code, function)
    )


def _switches(image: Image, piece: Piece, at: Addresses, rest: Addresses) -> Iterator[int]:
    """A compiler sets the stack pointer from a register, or from its frame, only for `alloca` and
    exceptions, and then has a frame pointer."""
    may_name_it = (rest >> 3 & 7 == _STACK_POINTER) | (rest & 0xC7 == 0xC0 | _STACK_POINTER)
    at, rest = at[may_name_it], rest[may_name_it]
    prefix = np.frombuffer(piece.data, np.uint8)[at]
    opcode, mode = rest >> 8, rest >> 6 & 3
    register, other = rest >> 3 & 7 | (prefix & 4) << 1, rest & 7 | (prefix & 1) << 3
    loaded = np.isin(opcode, (_LOAD, _EXCHANGE)) & (register == _STACK_POINTER)
    copied = np.isin(opcode, (_STORE, _EXCHANGE)) & (mode == 3) & (other == _STACK_POINTER)
    from_elsewhere = loaded & (mode < 3) & ((other != _FRAME_POINTER) | (mode == 0))
    starts = np.concatenate([[0], image.starts])
    for index in np.flatnonzero(loaded | copied).tolist():
        address = piece.address + int(at[index])
        start = int(starts[np.searchsorted(starts, address, "right") - 1])
        before = image.code_at(start, address - start)
        realigned = other[index] == 3 and b"\x48\x89\xe3" in before  # rbx points to the frame
        has_frame = any(setting in before for setting in _SETS_FRAME_POINTER)
        odd = not has_frame or (from_elsewhere[index] and not realigned)
        if odd and _may_begin_instruction(image, start, address):
            yield address


def references(image: Image, offset_table: int) -> References:
    """The large code model counts from the address of the `offset_table`."""
    none = np.zeros(0, np.int64)
    branches, targets, taken, switches = [none], [none], [none], list[int]()
    for ends, found, how in branches_in(image):
        if how == "lea":
            taken += [found, *switch_targets(image, found)]
        else:
            in_code = image.is_code(found)
            branches.append(ends[in_code] - 1)
            targets.append(found[in_code])
    for piece in image.code:
        at, rest = _wide(piece)
        taken.append(_large_constants(piece, at[rest >> 11 == 0xB8 >> 3]) + offset_table)
        switches += _switches(image, piece, at, rest)
    return References(
        np.concatenate(branches),
        np.concatenate(targets),
        np.concatenate(taken),
        np.array(switches, np.int64),
    )
