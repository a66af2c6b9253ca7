"""Where control can go in x86-64 code, and which bytes it never gets to."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from iced_x86 import Decoder, FlowControl, Instruction
from numpy.typing import NDArray

from deepprof.binary.finding.subject import Subject
from deepprof.binary.image import Addresses, Image, distinct
from deepprof.binary.probes.x86_arrivals import switch_targets
from deepprof.binary.stock.parts import Parts

ENDS = (FlowControl.UNCONDITIONAL_BRANCH, FlowControl.INDIRECT_BRANCH, FlowControl.RETURN)
"""Nothing goes on after these."""
JUMPS = (FlowControl.UNCONDITIONAL_BRANCH, FlowControl.CONDITIONAL_BRANCH)
_PADDING = re.compile(
    rb"(?:[\x66\x2e]*(?:\x90|\x0f\x1f(?:\0|\x40\0|\x44\0\0|\x80\0{4}|\x84\0{5}))|\xcc)+"
    rb"|\x66\x0f\x1f\x84\0\0\x02\0\0"  # what the jump of an XRay sled that is not in use skips
)
_PERHAPS, _SURELY = 1, 2
_LEA, _LOAD = 0x8D, 0x8B
_PADDING_BEGINS = (0x0F, 0x66, 0x90, 0xCC)


def decoded(image: Image, start: int, end: int) -> Decoder:
    return Decoder(64, image.code_at(start, end - start), ip=start)


def slot_of(subject: Subject, one: Instruction) -> int:
    """Of the GOT, if that is its operand; else 0."""
    slot = one.ip_rel_memory_address if one.is_ip_rel_memory_operand else 0
    return slot if slot in subject.slots else 0


class Flow(NamedTuple):
    """The instructions that do more than go on to the next, in order."""

    instructions: list[Instruction]
    addresses: Addresses
    ends: Addresses
    kinds: Addresses
    targets: Addresses
    """0 unless it is direct."""
    is_readable: NDArray[np.bool_]
    """For each part: whether it is all instructions."""


def sweep(image: Image, parts: Parts) -> Flow:
    spans = zip(parts.starts.tolist(), parts.ends.tolist(), strict=True)
    found = [one for span in spans for one in decoded(image, *span) if one.flow_control]
    addresses, ends, kinds, targets = (
        np.array(column, np.uint64).astype(np.int64)
        for column in (
            [one.ip for one in found],
            [one.next_ip for one in found],
            [one.flow_control for one in found],
            [one.near_branch_target for one in found],
        )
    )
    odd = np.flatnonzero(kinds == FlowControl.EXCEPTION)
    readable = parts.is_sized.copy()
    readable[parts.holding(addresses[[n for n in odd if found[n].is_invalid]])] = False
    return Flow(found, addresses, ends, kinds, targets, readable)


def _near_operands(image: Image, opcode: int) -> tuple[Addresses, Addresses]:
    """Where any bytes read as this instruction, of 64 bits and an address near the code; and the
    addresses."""
    found = [np.zeros(0, np.int64)]
    for start, data, _ in image.code:
        code = np.frombuffer(data + bytes(8), np.uint8)
        at = np.flatnonzero(code[:-8] == opcode)
        found.append(at[(code[at + 1] & 0xC7 == 5) & (code[at - 1] & 0xF8 == 0x48)] + start - 1)
    places = np.concatenate(found)
    return places, places + 7 + image.words_at(places + 3)


def taken_addresses(image: Image) -> Addresses:
    return _near_operands(image, _LEA)[1]


def loads_of(image: Image, slots: Addresses) -> Addresses:
    """The instructions that put what one of these holds in a register."""
    places, addresses = _near_operands(image, _LOAD)
    return places[np.isin(addresses, slots)]


def _padding(image: Image, starts: Addresses, arrivals: Addresses) -> Addresses:
    """Each byte of the no-ops that begin at these, up to the first that control can come to."""
    starts = starts[np.isin(image.words_at(starts) & 0xFF, _PADDING_BEGINS)]
    found = (_PADDING.match(image.code_at(start, 64)) for start in starts.tolist())
    counts = np.array([match.end() if match else 0 for match in found], np.int64)
    limits = np.append(arrivals, 2**62)[np.searchsorted(arrivals, starts)]
    counts = np.minimum(counts, limits - starts)
    return np.asarray(
        np.repeat(starts + counts - counts.cumsum(), counts) + np.arange(counts.sum())
    )


class Room:
    """A byte for each of the code's, from `low` on."""

    LIVE, SPARE, USED = range(3)

    def __init__(self, subject: Subject, parts: Parts, flow: Flow, sledded: Addresses) -> None:
        image = subject.image
        self.low = image.code[0].address
        size = image.code[-1].address + len(image.code[-1].data) - self.low + 32
        taken = taken_addresses(image)
        guessed = np.concatenate([image.pointers(), taken, *switch_targets(image, taken)])
        marks = np.zeros(size, np.uint8)
        self._guessed = distinct(guessed[image.is_code(guessed)])
        sure = np.append(flow.targets, image.starts)
        marks[self._guessed - self.low] = _PERHAPS
        marks[sure[image.is_code(sure)] - self.low] = _SURELY
        self._arrivals = marks.tobytes()

        holders = parts.holding(flow.addresses)
        is_last = flow.ends == parts.ends[holders]
        # A call that ends a function never returns. Sleds look like padding.
        dead = np.isin(flow.kinds, ENDS) & (is_last | ~np.isin(parts.starts, sledded)[holders])
        dead |= is_last & np.isin(flow.kinds, (FlowControl.CALL, FlowControl.EXCEPTION))
        after = flow.ends[dead & flow.is_readable[holders]]
        self._states = bytearray(size)
        spare = _padding(image, after, np.flatnonzero(marks != 0) + self.low)
        np.frombuffer(self._states, np.uint8)[spare - self.low] = self.SPARE

    def is_reached(self, address: int) -> bool:
        """Whether control can come to this instruction other than from the one before."""
        return self._arrivals[address - self.low] > 0

    def is_pointed_into(self, start: int, end: int) -> bool:
        """Whether an address after the first may be held in data, or taken."""
        first, last = np.searchsorted(self._guessed, (start + 1, end))
        return bool(last > first)

    def is_split(self, one: Instruction) -> bool:
        """Whether a branch leads into it, as past a prefix. Data never does."""
        return self._arrivals.find(_SURELY, one.ip + 1 - self.low, one.next_ip - self.low) >= 0

    def is_whole(self, run: Sequence[Instruction]) -> bool:
        """Whether it can be entered only at its start."""
        return not (any(map(self.is_split, run)) or any(self.is_reached(one.ip) for one in run[1:]))

    def is_all(self, state: int, start: int, end: int) -> bool:
        return self._states.count(state, start - self.low, end - self.low) >= end - start

    def find_spare(self, count: int, start: int, end: int) -> int:
        """The first place for so many, or 0."""
        at = self._states.find(b"\1" * count, max(start - self.low, 0), end - self.low)
        return at + self.low if at >= 0 else 0

    def use(self, start: int, end: int) -> None:
        self._states[start - self.low : end - self.low] = b"\2" * (end - start)
