"""Turning a copy of a thread's stack into the calls that it holds."""

import contextlib
import platform
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from deepprof.binary.module import Module
from deepprof.record.kernel.stacks import Look
from deepprof.record.samples.code import UNKNOWN, Code, Spot, Whose, own_vdso
from deepprof.record.shared.arena import Arena, CorruptError
from deepprof.record.shared.layout import RUNTIME_PATH, ffi, runtime

Stack = tuple[Spot, ...]
"""Innermost first. Each but the first is the last byte of a call."""

_DEEPEST = 256
_ADDRESS = 2**48 - 1  # above it may be an authentication code
_VDSO_BYTES = 1 << 16
# In x86-64's signal frame: the words that hold the frame pointer, the stack pointer and the pc.
_INTERRUPTED = (15, 20, 21) if platform.machine() == "x86_64" else None


class Files:
    def __init__(self, modules: Mapping[int, Module]) -> None:
        self._modules = modules
        self._codes: dict[Module, Code] = {}
        self._in_stubs: dict[int, Spot | None] = {}

    @cached_property
    def runtime(self) -> Code:
        return Code(Module(RUNTIME_PATH), is_runtime=True)

    @cached_property
    def vdso(self) -> Code | None:
        return own_vdso()

    def code(self, index: int) -> Code | None:
        module = self._modules.get(index)
        if module and module not in self._codes:
            self._codes[module] = Code(module)
        return self._codes[module] if module else None

    def in_stubs(self, offset: int) -> Spot | None:
        if offset not in self._in_stubs:
            step = runtime.deepprof_step(ffi.NULL, offset)
            self._in_stubs[offset] = (
                Spot.of(None, 0, 0, Whose.HOOK, step) if step.function else None
            )
        return self._in_stubs[offset]


class AddressSpace:
    """Of one process."""

    def __init__(self, files: Files, at: int, parent: "AddressSpace | None") -> None:
        self._files, self._at = files, at
        self._inherited: list[Any] = parent.loads if parent else []
        self.loads: list[Any] = self._inherited
        """Each is a dp_load's fields, the latest first."""
        self._runtime_base = 0
        self._spots: dict[int, Spot] = {}

    def refresh(self, arena: Arena) -> None:
        with contextlib.suppress(CorruptError):  # it is reported with the profile
            record = arena.record("dp_process", self._at)
            own = arena.items("dp_load", record["newest_loads"]).tolist()
            self._runtime_base = int(record["runtime_base"])
            if (loads := own[::-1] + self._inherited) != self.loads:
                self.loads, self._spots = loads, {}

    def _find(self, pc: int) -> Spot:
        for start, code_end, bias, stubs, trampolines, index in self.loads:
            if start <= pc < code_end:
                code = self._files.code(index)
                if bias and bias == self._runtime_base:
                    code = self._files.runtime
                elif not code and code_end - start < _VDSO_BYTES:
                    code = self._files.vdso
                return code.spot(pc - bias) if code else UNKNOWN
            code = self._files.code(index) if trampolines else None
            if code and 0 <= pc - trampolines < len(code.module.design.code):
                return code.in_trampolines(pc - trampolines)
            if (
                stubs
                and 0 <= pc - stubs < _VDSO_BYTES
                and (spot := self._files.in_stubs(pc - stubs))
            ):
                return spot
        return UNKNOWN

    def spot(self, pc: int) -> Spot:
        if known := self._spots.get(pc):
            return known
        if (spot := self._find(pc)) is not UNKNOWN:
            self._spots[pc] = spot
        return spot

    def _search_frame(self, look: Look, stack_pointer: int) -> int:
        """/proc does not give a blocked thread's frame pointer. This finds what it points to: the
        first address of the stack's that has a return address above it."""
        words = look.stack
        for at in range((stack_pointer - look.stack_pointer) // 8, len(words) - 1):
            here = look.stack_pointer + 8 * at
            if 0 < words[at] - here < 1 << 20 and self.spot((words[at + 1] & _ADDRESS) - 1).base:
                return here
        return 0

    def unwind(self, look: Look) -> Stack:
        """As far as the copy and the unwind information go."""
        words, bottom, spots = look.stack, look.stack_pointer, list[Spot]()
        pc, cfa, frame_pointer, top = look.pc, bottom, look.frame_pointer, bottom + 8 * len(words)
        while len(spots) < _DEEPEST:
            spot, inner = self.spot(pc), cfa
            if spot is UNKNOWN and spots:
                break
            spots.append(spot)
            if spot.base == runtime.DP_STEP_STACK_POINTER:
                cfa += spot.cfa
            elif spot.base == runtime.DP_STEP_FRAME_POINTER:
                cfa = (frame_pointer or self._search_frame(look, cfa)) + spot.cfa
            elif (
                spot.base == runtime.DP_STEP_SIGNAL
                and _INTERRUPTED
                and cfa + 8 * _INTERRUPTED[-1] < top
            ):
                frame_pointer, cfa, pc = (words[(cfa - bottom) // 8 + n] for n in _INTERRUPTED)
                if not inner < cfa <= top:
                    break
                continue
            else:
                break
            slot, saved = cfa + spot.returns_to, cfa + spot.frame_pointer
            if spot.returns_to and inner <= slot < top:
                pc = (words[(slot - bottom) // 8] & _ADDRESS) - 1
            elif not spot.returns_to and len(spots) == 1 and look.link:
                pc = (look.link & _ADDRESS) - 1
            else:
                break
            if spot.frame_pointer and inner <= saved < top:
                frame_pointer = words[(saved - bottom) // 8]
        return tuple(spots)
