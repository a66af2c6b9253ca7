"""The x86-64 code that probes jump to. arch/x86_64/probe_sleds.c aims its calls.

        lea  n(%rsp), %rsp        if pushes before the site have run
        mov  %rax, -16(%rsp)
        mov  $function, %eax
        call stub                 so far only at an entry
    moved:
        the instructions before the site again, and those that the jump has replaced
        jmp  the next instruction

A tail call among those becomes `call stub; jmp`, and a root's return `jmp stub`.
"""

import struct
from collections.abc import Mapping

from iced_x86 import FlowControl, Instruction, Register

from deepprof.binary.image import Image
from deepprof.binary.sites import Leaving, SiteKind
from deepprof.binary.stock.assembly import Assembly, Entry, Way
from deepprof.binary.stock.design import CELL_BYTES, Design
from deepprof.binary.stock.x86.windows import JUMP_BYTES, LINE, SHORT_BYTES, Window, stack_taken

_JUMP, _CALL, _PREFIX = b"\xe9", b"\xe8", b"\x67"
_COMPARE, _IF_EQUAL = 0x3B, b"\x0f\x84"
_CALL_BY_SLOT = b"\xff\x15"
_CALL_STUB = _CALL + bytes(4)
_SAVE_RAX = b"\x48\x89\x44\x24\xf0"
_ENTER = _SAVE_RAX + b"\xb8" + bytes(4) + _CALL_STUB
_UNDO = b"\x48\x8d\x64\x24"
# lea ADDRESS(%rip), %rax    mov %rax, -8(%rsp); mov -16(%rsp), %rax; lea -8(%rsp), %rsp
_TAKE_ADDRESS = _SAVE_RAX + b"\x48\x8d\x05"
_PUSH_IT = b"\x48\x89\x44\x24\xf8\x48\x8b\x44\x24\xf0" + _UNDO + b"\xf8"
_DISTANCE = struct.Struct("<I")


class Assembler(Assembly):
    def __init__(self, image: Image, ways: Mapping[int, Way], like: int) -> None:
        """`like` is the start of any function."""
        super().__init__(image)
        self._ways, self._like = ways, like
        self._inner: list[tuple[int, Way]] = []
        """The displacements that lead into another trampoline."""

    def _aim(self, before: bytes, target: int, after: bytes = b"") -> None:
        self.fixups.append(at := len(self.code) + len(before))
        self.code += before + _DISTANCE.pack((target - at - 4 - len(after)) % 2**32) + after

    def _copy(self, one: Instruction, own: bytes) -> None:
        if not one.is_ip_rel_memory_operand:
            self.code += own
            return
        target = one.ip_rel_memory_address
        stored = _DISTANCE.pack((target - one.next_ip) % 2**32)
        field = next(
            at
            for at in range(2, len(own))
            if own[at : at + 4] == stored and own[at - 1] & 0xC7 == 5
        )
        self._aim(own[:field], target, own[field + 4 :])

    def _jump(self, one: Instruction, own: bytes, way: Way | None) -> None:
        for slot, target in way.held if way else ():
            number = one.op0_register - Register.RAX
            self._aim(bytes([0x48 | number >> 3 << 2, _COMPARE, number % 8 << 3 | 5]), slot)
            self._inner.append((len(self.code) + 2, Way(SiteKind.DETOUR, 0, target)))
            self.code += _IF_EQUAL + bytes(4)
        if way and not way.held and (way.is_redirected or way.kind == SiteKind.DETOUR):
            self._inner.append((len(self.code) + 1, way))
            self.code += _JUMP + bytes(4)
        elif one.near_branch_target:
            self._aim(_JUMP, one.near_branch_target)
        else:
            self._copy(one, own)

    def _move(self, one: Instruction, own: bytes, start: int) -> None:
        flow = one.flow_control
        if flow == FlowControl.RETURN and one.ip in self._ways:
            self.add_way(one.ip, self._ways[one.ip], start, len(self.code))
            self.code += _JUMP + bytes(4)
            return
        if flow in (FlowControl.NEXT, FlowControl.RETURN):
            self._copy(one, own)
            return
        way = self._ways.get(one.ip)
        is_tail = way and way.kind != SiteKind.DETOUR
        if flow in (FlowControl.CALL, FlowControl.INDIRECT_CALL):
            # It pushes the return address that it had, so no exception or backtrace comes here.
            self._aim(_TAKE_ADDRESS, one.next_ip)
            self.code += _PUSH_IT
        if flow == FlowControl.INDIRECT_CALL:
            at = own.index(0xFF) + 1
            own = own[:at] + bytes([own[at] ^ 0x30]) + own[at + 1 :]  # now a jump
        if flow == FlowControl.CONDITIONAL_BRANCH and not way:
            self._aim(bytes([0x0F, 0x80 | one.condition_code - 1]), one.near_branch_target)
            return
        if flow == FlowControl.CONDITIONAL_BRANCH:  # what follows is skipped unless it is taken
            self.code += bytes([0x70 | (one.condition_code - 1) ^ 1, 10 if is_tail else 5])
        if way:
            self.add_way(one.ip, way, start, len(self.code))
        self.code += _CALL_STUB if is_tail else b""
        self._jump(one, own, way)

    def _call_hooks(
        self, address: int, entry: Entry | None, watched: SiteKind | None, start: int
    ) -> int:
        """Gives the row of the watcher, or else of the entry. A catch ends the calls that it has
        to before it is one itself, and a throw is a call before it announces their end."""
        row = self.rows
        for is_watcher in (True, False) if watched == SiteKind.CATCH else (False, True):
            if watched and is_watcher:
                row, way = self.rows, Way(watched, 0, entry.function if entry else address)
                self.add_way(address, way, start, len(self.code))
                self.code += _CALL_STUB
            elif entry and not is_watcher:
                self.code += _ENTER
                self.add_entry(entry, start, len(self.code) - JUMP_BYTES)
        return row

    def add(
        self, window: Window, entry: Entry | None = None, watched: SiteKind | None = None
    ) -> None:
        run, start, row = window.instructions, len(self.code), self.rows
        site, first, last = window.site, run[0].ip, run[-1]
        own = self.image.code_at(first, last.next_ip - first)
        # A call stays one, or the processor would predict every later return wrongly.
        by_call = bool(entry) and last.is_call_near and len(last) == JUMP_BYTES
        by_call = by_call and site == last.ip and not window.pad
        if entry:
            if undone := sum([stack_taken(one) for one in run if one.ip < site]) + 8 * by_call:
                self.code += _UNDO + bytes([undone])
            row = self._call_hooks(first, entry, watched, start)
        moved = len(self.code)
        for one in run:
            self._move(one, own[one.ip - first : one.next_ip - first], start)
        if last.flow_control in (FlowControl.NEXT, FlowControl.CONDITIONAL_BRANCH):
            self._aim(_JUMP, last.next_ip)
        if site:
            checked = min(SHORT_BYTES if window.pad else JUMP_BYTES, last.next_ip - site)
            covered = [one.ip - site for one in run] if window.is_wide else []
            pauses = sum([1 << at for at in covered if 0 < at < JUMP_BYTES])
            self.give_site(row, site, _CALL if by_call else _JUMP, checked, window.pad, pauses)
        reach = (last.next_ip if last.flow_control == FlowControl.NEXT else last.ip) - first
        self.finish(start, last.near_branch_target if by_call else site, first, moved, reach)

    def add_import(
        self, address: int, slot: int, is_counted: bool, watched: SiteKind | None
    ) -> None:
        """For one without a PLT entry, that `address` stands for."""
        start = len(self.code)
        self.entered[address] = start, start
        entry = Entry(address, address, 1, Leaving.LIBRARY) if is_counted else None
        self._call_hooks(address, entry, watched, start)
        self._aim(b"\xff\x25", slot)
        self.finish(start, 0, self._like, len(self.code), 0)

    def redirect_call(self, call: Instruction) -> None:
        """To its target's trampoline, which has to be there."""
        way, head = self._ways[call.ip], _PREFIX * (len(call) - JUMP_BYTES) + _CALL
        start = self.entered[way.target][0]
        if len(head) > 1 and call.ip % LINE == LINE - 1:
            # Its first byte cannot change with the others. So it goes through a slot of its own.
            head, start = _CALL_BY_SLOT, len(self.code)
            self.code += bytes(8)
            self._jump(call, b"", way)
            self.finish(start, 0, self._like, CELL_BYTES, 0)
        self.add_way(call.ip, way, start, 0)
        self.give_site(-1, call.ip, head, len(call))

    def design(self) -> Design:
        for at, way in self._inner:
            target = self.entered[way.target][0] if way.target else self.entered[way.function][1]
            _DISTANCE.pack_into(self.code, at, (target - at - 4) % 2**32)
        return super().design()
