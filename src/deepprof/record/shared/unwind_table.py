"""A file's unwind information, read by the runtime's own code in deepprof's process."""

import platform
from typing import Any

from deepprof.binary.elf import ElfFile
from deepprof.record.shared.layout import ffi, runtime

_CALL_PUSHES = 8 if platform.machine() == "x86_64" else 0


class UnwindTable:
    def __init__(self, elf: ElfFile) -> None:
        self._table, self._shift = ffi.NULL, 0
        index, frames = elf.section(".eh_frame_hdr"), elf.section(".eh_frame")
        if index and frames and elf.machine == platform.machine():
            first, last = sorted((index, frames), key=lambda section: section.offset)
            self._bytes = ffi.from_buffer(
                "uint8_t[]", elf.read(first.offset, last.offset + last.size - first.offset)
            )
            self._table = self._bytes + (index.offset - first.offset)
            self._shift = int(ffi.cast("uintptr_t", self._table)) - index.address

    def step(self, address: int) -> Any:
        """A dp_step, whose `function` is an address as the file has it."""
        if not self._table:
            return ffi.new("struct dp_step *")
        step = runtime.deepprof_step(self._table, (address + self._shift) % 2**64)
        step.function = step.function and (step.function - self._shift) % 2**64
        return step

    def is_frameless(self, address: int) -> bool | None:
        step = self.step(address)
        if not step.function:
            return None
        return bool(step.base == runtime.DP_STEP_STACK_POINTER and step.cfa == _CALL_PUSHES)
