"""Choosing the bytes that a probe's jump replaces, on x86-64.

A thread can be paused before any instruction. So a jump that replaces only one can go in and out
at any time, and there are two such forms:

    e9 <rel32>   over an instruction of five bytes or more, or one that only padding follows
    eb <rel8>    over one of two bytes or more. It leads to a pad: a long jump in padding nearby.

Failing those, a wide jump replaces several. It goes in once, while no thread can be among them.
"""

from collections.abc import Sequence
from typing import NamedTuple

from iced_x86 import Code, FlowControl, Instruction, Mnemonic, OpKind, Register

from deepprof.binary.stock.x86.flow import ENDS, Room

JUMP_BYTES, SHORT_BYTES = 5, 2
LINE, _SHORT_REACH = 64, 127
_CALLS = (FlowControl.CALL, FlowControl.INDIRECT_CALL)
_FLAGS = 0x3F  # those that arithmetic sets
_MOST_UNDONE = 112
_SUBTRACTS = (Code.SUB_RM64_IMM8, Code.SUB_RM64_IMM32)


class Window(NamedTuple):
    instructions: Sequence[Instruction]
    """Those that the trampoline runs. Any before `site` have run already, and are undone."""
    site: int
    """0 for a function that is left as it is, and whose callers are redirected."""
    pad: int = 0
    is_wide: bool = False


def is_movable(one: Instruction) -> bool:
    flow = one.flow_control
    if flow == FlowControl.NEXT or flow == FlowControl.RETURN:
        return one.memory_base != Register.EIP
    if flow == FlowControl.INDIRECT_CALL:
        return one.is_call_near_indirect and one.memory_base != Register.RSP
    return bool(
        one.is_jcc_short_or_near
        or one.is_jmp_short_or_near
        or one.is_call_near
        or one.is_jmp_near_indirect
    )


def stack_taken(one: Instruction) -> int:
    """The bytes that it takes, as it makes a function's frame."""
    if (code := one.code) == Code.PUSH_R64:
        return 8
    return one.immediate(1) if code in _SUBTRACTS and one.op0_register == Register.RSP else 0


def _can_run_twice(one: Instruction) -> bool:
    if one.mnemonic in (Mnemonic.TEST, Mnemonic.CMP):
        return OpKind.MEMORY not in (one.op0_kind, one.op1_kind)
    return one.code == Code.NOPD


def takes_flags(opening: Sequence[Instruction]) -> bool:
    """Hand-written code can, and a hook does not keep them."""
    for one in opening:
        if one.rflags_read & _FLAGS and one.code != Code.SYSCALL:
            return True
        if one.rflags_modified or one.flow_control:
            break
    return False


class Chooser:
    """Each window that it gives is taken."""

    def __init__(self, room: Room, may_be_wide: bool) -> None:
        self._room, self._may_be_wide = room, may_be_wide

    def _covers(self, last: Instruction, end: int) -> bool:
        """Whether there is only padding from that instruction's end to there."""
        return last.next_ip >= end or (
            last.flow_control in ENDS and self._room.is_all(Room.SPARE, last.next_ip, end)
        )

    def _take(self, window: Window) -> Window:
        jump = SHORT_BYTES if window.pad else JUMP_BYTES
        end = max(window.site + jump, window.instructions[-1].next_ip)
        self._room.use(window.instructions[0].ip, end)
        self._room.use(window.pad, window.pad + JUMP_BYTES * bool(window.pad))
        return window

    def _pad_for(self, one: Instruction) -> int:
        after = one.ip + SHORT_BYTES
        if not self._covers(one, after):
            return 0
        return self._room.find_spare(
            JUMP_BYTES, after - _SHORT_REACH, one.ip
        ) or self._room.find_spare(JUMP_BYTES, after, after + _SHORT_REACH + JUMP_BYTES)

    def _openings(self, run: Sequence[Instruction]) -> int:
        """How many of these can be the site, as all before them can be undone and run again."""
        count, undone = 1, 0
        while count < len(run):
            undone += (taken := stack_taken(run[count - 1]))
            if not (taken or _can_run_twice(run[count - 1])) or undone > _MOST_UNDONE:
                break
            if self._room.is_reached(run[count].ip):
                break
            count += 1
        return count

    def narrow(self, run: Sequence[Instruction]) -> Window | None:
        """Over one of the first of these."""
        fit, straddling = [], None
        for at, one in enumerate(run[: self._openings(run)]):
            # One store can change only what lies in one cache line.
            in_line = LINE - one.ip % LINE
            if not is_movable(one) or self._room.is_split(one):
                break
            if self._covers(one, one.ip + JUMP_BYTES):
                if in_line >= JUMP_BYTES or (in_line == 1 and one.is_jmp_near):
                    return self._take(Window(run[: at + 1], one.ip))
                straddling = Window(run[: at + 1], one.ip) if in_line >= SHORT_BYTES else None
            if in_line >= SHORT_BYTES:
                fit.append(at)
        for at in fit:
            if pad := self._pad_for(run[at]):
                return self._take(Window(run[: at + 1], run[at].ip, pad))
        return straddling and self._take(straddling)

    def wide(self, run: Sequence[Instruction], is_entry: bool = False) -> Window | None:
        """Over as many of these as it takes."""
        skipped = is_entry and run[0].ip % LINE == LINE - 1 and self._openings(run) > 1
        site = run[skipped].ip
        if not self._may_be_wide or site % LINE == LINE - 1:
            return None
        for at, one in enumerate(run):
            if not is_movable(one):
                break
            if self._covers(one, site + JUMP_BYTES):
                is_free = self._room.is_all(Room.LIVE, site, one.next_ip)
                if not is_free or not self._room.is_whole(run[skipped : at + 1]):
                    break
                return self._take(Window(run[: at + 1], site, is_wide=True))
            if one.flow_control in ENDS or one.flow_control in _CALLS:
                break
        return None

    def up_to(self, run: Sequence[Instruction]) -> Window | None:
        """For the last of these. Its site may be any that control has to pass on the way there."""
        endings = []
        for first in reversed(range(len(run))):
            one = run[first]
            goes_on = one.flow_control in (FlowControl.NEXT, FlowControl.CONDITIONAL_BRANCH)
            is_free = self._room.is_all(Room.LIVE, one.ip, one.next_ip)
            if not (is_free and is_movable(one) and (goes_on or one is run[-1])):
                break
            endings.append(run[first:])
            if self._room.is_reached(one.ip) or self._room.is_split(one):
                break
        for choose in (lambda ending: self.narrow(ending[:1]), self.wide):
            for ending in endings:
                if window := choose(ending):
                    return self._take(window._replace(instructions=ending))
        return None
