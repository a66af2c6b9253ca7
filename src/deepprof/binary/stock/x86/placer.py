"""The probes of one module, as they are being placed."""

import itertools

import numpy as np
from iced_x86 import FlowControl, Instruction
from numpy.typing import NDArray

from deepprof.binary.finding.subject import Subject
from deepprof.binary.finding.x86_gcc import past_endbr
from deepprof.binary.image import Addresses
from deepprof.binary.sites import SiteKind
from deepprof.binary.stock.assembly import Entry, Way
from deepprof.binary.stock.parts import Parts
from deepprof.binary.stock.x86.flow import JUMPS, Room, decoded, sweep
from deepprof.binary.stock.x86.windows import Chooser, Window

BY_SLOT_BYTES = 6
"""Of a call or a jump through the GOT."""
_FEW_INSTRUCTIONS, _FEW_BYTES = 8, 48


class Placer:
    """An `index` is that of one of the flow's instructions."""

    def __init__(self, subject: Subject, parts: Parts, sledded: Addresses, wide: bool) -> None:
        self.subject, self.image, self.sledded = subject, subject.image, sledded
        self.flow = flow = sweep(self.image, parts)
        self.is_jump = np.isin(flow.kinds, JUMPS)
        self.called = flow.targets[flow.kinds == FlowControl.CALL]
        self.parts, owners = parts.with_cold_parts(
            flow.addresses[self.is_jump], flow.targets[self.is_jump], self.called
        )
        self.firsts = past_endbr(subject, parts.starts)
        self.holders = parts.holding(flow.addresses)
        self.owners = owners[self.holders]
        self.functions = parts.starts[self.owners]
        """For each index: its part, its function's part, and that function."""
        self.room = Room(subject, parts, flow, sledded)
        self.chooser = Chooser(self.room, wide)
        self.entries: dict[int, tuple[Window, Entry]] = {}
        self.refusals: dict[int, str] = {}
        self.ways: dict[int, Way] = {}
        self.windows: list[Window] = []
        """Those of the ways that are in no entry's."""
        self.calls: list[Instruction] = []
        """Those that are redirected where they are."""
        self._moved: set[int] = set()

    def opening(self, first: int, end: int) -> list[Instruction]:
        instructions = decoded(self.image, first, min(end, first + _FEW_BYTES))
        return list(itertools.islice(instructions, _FEW_INSTRUCTIONS))

    def leading_to(self, index: int) -> list[Instruction]:
        """It, and a few before it."""
        start, end = self.parts.starts[self.holders[index]], self.flow.ends[index]
        start = max(start, self.flow.addresses[index - 2] if index > 1 else 0)
        return list(decoded(self.image, int(start), int(end)))[-_FEW_INSTRUCTIONS:]

    def _note(self, window: Window) -> None:
        self._moved.update([one.ip for one in window.instructions if one.flow_control])

    def of_probed(self, chosen: NDArray[np.bool_]) -> list[tuple[int, int]]:
        """The indices of these, with their functions, if those have probes."""
        indices = np.flatnonzero(chosen)
        pairs = zip(indices.tolist(), self.functions[indices].tolist(), strict=True)
        return [(index, function) for index, function in pairs if function in self.entries]

    def add_entry(self, window: Window, entry: Entry) -> None:
        self.entries[entry.function] = window, entry
        self._note(window)

    def add_way(self, index: int, way: Way) -> bool:
        """False if there is no room."""
        one = self.flow.instructions[index]
        is_call = one.flow_control in (FlowControl.CALL, FlowControl.INDIRECT_CALL)
        if one.ip in self._moved:
            pass
        elif not self.flow.is_readable[self.holders[index]]:
            return False
        elif is_call and way.target and len(one) <= BY_SLOT_BYTES:
            self.calls.append(one)
            self.room.use(one.ip, one.next_ip)
        elif window := self.chooser.narrow([one]) or self.chooser.up_to(self.leading_to(index)):
            self.windows.append(window)
            self._note(window)
        else:
            return False
        self.ways[one.ip] = way
        return True

    def refuse(self, function: int, reason: str) -> None:
        window, _ = self.entries.pop(function)
        self.refusals[function] = reason
        self._moved -= {one.ip for one in window.instructions}

    def drop_needless(self) -> None:
        """The ways that serve a function which has been refused since, and their windows."""
        for at, way in list(self.ways.items()):
            if (way.target or way.function) in self.refusals:
                del self.ways[at]
            elif way.function in self.refusals:
                self.ways[at] = way._replace(kind=SiteKind.DETOUR, function=0)
        windows, self.windows = self.windows, []
        for window in windows:
            if any(one.ip in self.ways for one in window.instructions):
                self.windows.append(window)
            else:
                self._moved -= {one.ip for one in window.instructions}
        self.calls = [call for call in self.calls if call.ip in self.ways]
