"""The x86-64 code that a probe jumps to. probe_hooks.S is the other half."""

import struct
from collections.abc import Sequence

from deepprof.binary.probes.placement import Stub
from deepprof.binary.probes.x86_decoding import Instruction, Kind

# lea -128(%rsp), %rsp; push %rax; lea PROBE(%rip), %rax; call *HOOK(%rip); pop %rax;
# lea 128(%rsp), %rsp
_CALLING = struct.Struct("<9si2si9s")
_TO_PROBE, _TO_HOOK = b"\x48\x8d\x64\x24\x80\x50\x48\x8d\x05", b"\xff\x15"
_BACK = b"\x58\x48\x8d\xa4\x24\x80\x00\x00\x00"
CALLING_BYTES = _CALLING.size
_JUMP = b"\xe9"
# push %rax; push %rax; lea ADDRESS(%rip), %rax   and   mov %rax, 8(%rsp); pop %rax
_TAKE_ADDRESS, _PUSH_IT = b"\x50\x50\x48\x8d\x05", b"\x48\x89\x44\x24\x08\x58"


def calling(at: int, probe: int, hook: int) -> bytes:
    """All three are offsets from the start of the stubs."""
    return _CALLING.pack(_TO_PROBE, probe - at - 13, _TO_HOOK, hook - at - 19, _BACK)


def _as_jump(call: bytes) -> bytes:
    """ff /2 becomes ff /4."""
    at = call.index(0xFF) + 1
    return call[:at] + bytes([call[at] ^ 0x30]) + call[at + 1 :]


def moved(instructions: Sequence[Instruction], address: int, at: int) -> Stub:
    """Does at `at` what these do at `address`. A call pushes the return address that it had, so
    exceptions and backtraces never meet the stub."""
    code, fixups = bytearray(), []

    def aim(before: bytes, target: int, after: bytes = b"") -> None:
        code.extend(before)
        fixups.append(at + len(code))
        code.extend(((target - fixups[-1] - 4 - len(after)) % 2**32).to_bytes(4, "little") + after)

    kind = Kind.PLAIN
    for own, kind, _, distance, field in instructions:
        address += len(own)
        if kind in (Kind.CALL, Kind.INDIRECT_CALL):
            aim(_TAKE_ADDRESS, address)
            code.extend(_PUSH_IT)
        copy = _as_jump(own) if kind == Kind.INDIRECT_CALL else own
        if kind in (Kind.CALL, Kind.JUMP):
            aim(_JUMP, address + distance)
        elif kind == Kind.BRANCH:
            opcode = own[-5] if len(own) >= 6 and own[-6] == 0x0F else own[-2]
            aim(bytes([0x0F, 0x80 | opcode & 0xF]), address + distance)
        elif field:
            aim(copy[:field], address + distance, copy[field + 4 :])
        elif kind != Kind.PADDING:
            code.extend(copy)
    if kind in (Kind.PLAIN, Kind.PADDING, Kind.BRANCH):
        aim(_JUMP, address)
    return Stub(bytes(code), fixups)


def returning(site: int, at: int) -> Stub:
    return Stub(_JUMP + ((site - at - 5) % 2**32).to_bytes(4, "little"), [at + 1])
