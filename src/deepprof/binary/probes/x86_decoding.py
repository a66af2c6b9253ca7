"""x86-64 instructions, as capstone reads them."""

import bisect
import enum
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import capstone

from deepprof.binary.image import Image

JUMP_BYTES = 5
LONGEST_INSTRUCTION = 15
_RELATIVE = re.compile(r"\[rip(?: ([+-]) (\w+))?\]")
_DIRECT = re.compile(r"0x[0-9a-f]+|\d+")
_TRAPS = ("sys", "int", "ud", "hlt", "iret", "retf", "lcall", "ljmp")
_SHORT_ONLY = ("loop", "jrcxz", "jecxz", "xbegin")


class Kind(enum.Enum):
    PLAIN = enum.auto()
    PADDING = enum.auto()
    BRANCH = enum.auto()
    JUMP = enum.auto()
    CALL = enum.auto()
    INDIRECT_CALL = enum.auto()
    END = enum.auto()
    """A return or an indirect jump."""
    FIXED = enum.auto()
    """It works only where it is."""


class Instruction(NamedTuple):
    code: bytes
    kind: Kind
    mnemonic: str
    distance: int = 0
    """From its end to its target, or to its operand in memory."""
    field: int = 0
    """Where in it that operand's displacement is, or 0 without one."""


_LEAVES = (Kind.JUMP, Kind.END, Kind.CALL, Kind.INDIRECT_CALL)


class Run(NamedTuple):
    """The instructions that a jump would replace."""

    live: list[Instruction]
    """Up to the first that leaves."""
    rest: list[Instruction]
    is_padded: bool
    """Whether the rest is only that."""
    pauses: tuple[int, ...]
    """Where among them a thread could be."""
    original: bytes

    @classmethod
    def of(cls, instructions: list[Instruction]) -> "Run":
        last = next((i for i, one in enumerate(instructions) if one.kind in _LEAVES), JUMP_BYTES)
        live, rest = instructions[: last + 1], instructions[last + 1 :]
        is_padded = all(one.kind == Kind.PADDING for one in rest)
        sizes = [len(one.code) for one in (live if is_padded else instructions)]
        original = b"".join(one.code for one in instructions)[:JUMP_BYTES]
        return cls(live, rest, is_padded, tuple(itertools.accumulate(sizes[:-1])), original)


def _with_operand(code: bytes, kind: Kind, mnemonic: str, operands: str) -> Instruction:
    relative = _RELATIVE.search(operands)
    if not relative:
        return Instruction(code, Kind.FIXED if "eip" in operands else kind, mnemonic)
    distance = int(relative[1] + relative[2], 0) if relative[1] else 0
    stored = (distance % 2**32).to_bytes(4, "little")
    fields = [
        at for at in range(2, len(code)) if code[at : at + 4] == stored and code[at - 1] & 0xC7 == 5
    ]
    if len(fields) != 1:
        return Instruction(code, Kind.FIXED, mnemonic)
    return Instruction(code, kind, mnemonic, distance, fields[0])


def _classify(code: bytes, mnemonic: str, operands: str) -> Instruction:
    """For one that was decoded at address 0."""
    mnemonic = mnemonic.rpartition(" ")[2]
    if mnemonic in ("nop", "int3"):
        return Instruction(code, Kind.PADDING, mnemonic)
    transfers = mnemonic[0] == "j" or mnemonic == "call"
    # Processors disagree on what an operand-size prefix does to a branch.
    if mnemonic.startswith(_TRAPS + _SHORT_ONLY) or (transfers and code[0] == 0x66):
        return Instruction(code, Kind.FIXED, mnemonic)
    if transfers and _DIRECT.fullmatch(operands):
        kind = {"jmp": Kind.JUMP, "call": Kind.CALL}.get(mnemonic, Kind.BRANCH)
        target = (int(operands, 0) + 2**63) % 2**64 - 2**63
        return Instruction(code, kind, mnemonic, target - len(code))
    kind = Kind.END if mnemonic in ("ret", "jmp") else Kind.PLAIN
    if mnemonic == "call":
        kind = Kind.FIXED if "sp" in operands else Kind.INDIRECT_CALL
    return _with_operand(code, kind, mnemonic, operands)


class Decoder:
    def __init__(self, image: Image) -> None:
        self._image, self._starts = image, image.starts.tolist()
        self._capstone = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
        self._known: dict[bytes, Instruction] = {}
        self._runs: dict[bytes, Run] = {}
        self._run_sizes: dict[bytes, int] = {}

    def _one(self, code: bytes) -> Instruction | None:
        """Functions begin in few ways, and no instruction is the beginning of another."""
        for size in range(1, len(code) + 1):
            if known := self._known.get(code[:size]):
                return known
        for _, size, mnemonic, operands in self._capstone.disasm_lite(code, 0, 1):
            known = self._known[code[:size]] = _classify(code[:size], mnemonic, operands)
            return known
        return None

    def covering(self, address: int, size: int) -> list[Instruction]:
        """The instructions that hold `size` bytes from here; none if they cannot be read."""
        code, found, at = self._image.code_at(address, size + LONGEST_INSTRUCTION), [], 0
        while at < size:
            instruction = self._one(code[at : at + LONGEST_INSTRUCTION])
            if not instruction:
                return []
            found.append(instruction)
            at += len(instruction.code)
        return found

    def under_jump(self, address: int) -> Run | None:
        code = self._image.code_at(address, JUMP_BYTES + LONGEST_INSTRUCTION)
        if known := self._runs.get(code[: self._run_sizes.get(code[:JUMP_BYTES], 0)]):
            return known
        if not (instructions := self.covering(address, JUMP_BYTES)):
            return None
        size = self._run_sizes[code[:JUMP_BYTES]] = sum(len(one.code) for one in instructions)
        return self._runs.setdefault(code[:size], Run.of(instructions))

    def start_before(self, address: int) -> int:
        index = bisect.bisect_right(self._starts, address)
        return int(self._starts[index - 1]) if index else address

    def start_after(self, address: int) -> int:
        index = bisect.bisect_right(self._starts, address)
        return int(self._starts[index]) if index < len(self._starts) else 2**62

    def _sweep(self, start: int, end: int) -> Iterator[tuple[int, int, str, str]]:
        code = self._image.code_at(start, end - start)
        yield from self._capstone.disasm_lite(code, start) if code else ()

    def may_branch(self, end: int, target: int) -> bool:
        """Whether bytes that read as a branch are one. They are, after unreadable code."""
        start = self.start_before(end - 1)
        for address, size, _, operands in self._sweep(start, end + LONGEST_INSTRUCTION):
            if address + size >= end:
                return address + size == end and (operands == f"{target:#x}" or "rip" in operands)
        return True

    def may_jump_indirectly(self, start: int, end: int) -> bool:
        at = start
        for address, size, mnemonic, operands in self._sweep(start, end):
            if mnemonic.endswith("jmp") and not _DIRECT.fullmatch(operands):
                return True
            at = address + size
        return at < end
