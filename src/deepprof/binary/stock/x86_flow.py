"""Where control can go in x86-64 code, and which bytes it never gets to."""

import re
from typing import NamedTuple

import numpy as np
from iced_x86 import Decoder, FlowControl, Instruction
from numpy.typing import NDArray

from deepprof.binary.finding.subject import Subject
from deepprof.binary.image import Addresses, Image
from deepprof.binary.probes.x86_arrivals import switch_targets
from deepprof.binary.stock.parts import Parts

ENDS = (FlowControl.UNCONDITIONAL_BRANCH, FlowControl.INDIRECT_BRANCH, FlowControl.RETURN)
"""Nothing goes on after these."""
JUMPS = (FlowControl.UNCONDITIONAL_BRANCH, FlowControl.CONDITIONAL_BRANCH)
_PADDING = re.compile(
    rb"(?:[\x66\x2e]*(?:\x90|\x0f\x1f(?:\0|\x40\0|\x44\0\0|\x80\0{4}|\x84\0{5}))|\xcc)+"
)
_PADDING_BEGINS = (0x0F, 0x66, 0x90, 0xCC)


def decoded(image: Image, start: int, end: int) -> Decoder:
    return Decoder(64, image.code_at(start, end - start), ip=start)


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


def taken_addresses(image: Image) -> Addresses:
    """By any bytes that read as `lea` of an address near the code."""
    found = [np.zeros(0, np.int64)]
    for start, data, _ in image.code:
        code = np.frombuffer(data + bytes(8), np.uint8)
        at = np.flatnonzero(code[:-8] == 0x8D)
        at = at[(code[at + 1] & 0xC7 == 5) & (code[at - 1] & 0xF8 == 0x48)] + start
        found.append(at + 6 + image.words_at(at + 2))
    return np.concatenate(found)


class Room:
    """A byte for each of the code's, from `low` on."""

    LIVE, SPARE, USED = range(3)

    def __init__(self, subject: Subject, parts: Parts, flow: Flow, sledded: Addresses) -> None:
        image = subject.image
        self.low = image.code[0].address
        size = image.code[-1].address + len(image.code[-1].data) - self.low + 32
        taken = taken_addresses(image)
        arrivals = np.concatenate(
            [
                *(flow.targets, image.starts, image.pointers(), taken),
                *switch_targets(image, taken),
            ]
        )
        marks = np.zeros(size, np.uint8)
        marks[arrivals[image.is_code(arrivals)] - self.low] = 1
        self._arrivals, self._states = marks.tobytes(), bytearray(size)

        holders = parts.holding(flow.addresses)
        is_last = flow.ends == parts.ends[holders]
        # A call that ends a function never returns. Sleds look like padding.
        dead = np.isin(flow.kinds, ENDS) & (is_last | ~np.isin(parts.starts, sledded)[holders])
        dead |= is_last & np.isin(flow.kinds, (FlowControl.CALL, FlowControl.EXCEPTION))
        after = flow.ends[dead & flow.is_readable[holders]]
        for start in after[np.isin(image.words_at(after) & 0xFF, _PADDING_BEGINS)].tolist():
            if padding := _PADDING.match(image.code_at(start, 64)):
                at = start - self.low
                end = self._arrivals.find(1, at, at + padding.end())
                end = at + padding.end() if end < 0 else end
                self._states[at:end] = bytes([self.SPARE]) * (end - at)

    def is_reached(self, start: int, end: int) -> bool:
        """Whether control can come to one of these bytes other than from the one before."""
        return self._arrivals.find(1, start - self.low, end - self.low) >= 0

    def is_all(self, state: int, start: int, end: int) -> bool:
        return self._states.count(state, start - self.low, end - self.low) >= end - start

    def find_spare(self, count: int, start: int, end: int) -> int:
        """The first place for so many, or 0."""
        at = self._states.find(b"\1" * count, max(start - self.low, 0), end - self.low)
        return at + self.low if at >= 0 else 0

    def use(self, start: int, end: int) -> None:
        self._states[start - self.low : end - self.low] = b"\2" * (end - start)
