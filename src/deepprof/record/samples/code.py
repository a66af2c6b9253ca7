"""What one file says of the instructions that samples find in it."""

import contextlib
import enum
import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from deepprof.binary.finding import x86_plt
from deepprof.binary.finding.subject import Subject
from deepprof.binary.image import Image
from deepprof.binary.module import Module
from deepprof.binary.names import demangle
from deepprof.binary.sites import Form
from deepprof.binary.stock.design import CELL_BYTES
from deepprof.binary.symbols import OFF_THE_CLOCK_SECTION, RUNTIME_SECTION
from deepprof.errors import DeepprofError
from deepprof.record.shared.layout import ffi, runtime
from deepprof.record.shared.linux import memfd_create
from deepprof.record.shared.unwind_table import UnwindTable
from deepprof.text import printable

_CALL, _CALL_BY_GOT = 0xE8, b"\xff\x15"
_LONGEST_SLED = 32


class Whose(enum.IntEnum):
    PROGRAM = 0
    SLED = 1
    HOOK = 2
    OFF_THE_CLOCK = 3
    """The runtime's work that is in no function's time."""


@dataclass(eq=False, slots=True)
class Spot:
    """An instruction. There is one object for each."""

    code: "Code | None"
    address: int
    """As the file has it."""
    function: int
    whose: Whose
    base: int
    cfa: int
    frame_pointer: int
    returns_to: int
    """These four are a dp_step's."""

    @classmethod
    def of(
        cls, code: "Code | None", address: int, function: int, whose: Whose, step: Any
    ) -> "Spot":
        return cls(
            code, address, function, whose, step.base, step.cfa, step.frame_pointer, step.returns_to
        )


UNKNOWN = Spot(None, 0, 0, Whose.PROGRAM, runtime.DP_STEP_UNKNOWN, 0, 0, 0)


class Code:
    """A file that can no longer be read has no unwind information and no names."""

    def __init__(self, module: Module, is_runtime: bool = False) -> None:
        self.module, self._is_runtime = module, is_runtime
        self._spots: dict[int, Spot] = {}
        self._names: dict[int, str] = {}
        self._ours: list[tuple[range, Whose]] = []
        self._table: UnwindTable | None = None
        with contextlib.suppress(DeepprofError, OSError), module.open() as elf:
            for name, whose in (
                (OFF_THE_CLOCK_SECTION, Whose.OFF_THE_CLOCK),
                (RUNTIME_SECTION, Whose.HOOK),
            ):
                if section := elf.section(name):
                    self._ours.append(
                        (range(section.address, section.address + section.size), whose)
                    )
            if elf.identity == module.identity:
                self._table = UnwindTable(elf)

    def _whose(self, address: int) -> Whose:
        for addresses, whose in self._ours:
            if address in addresses:
                return whose
        if self._is_runtime:
            return Whose.HOOK
        sites = self.module.compiled.sites
        at = int(np.searchsorted(self._site_addresses, address, "right")) - 1
        if at < 0 or sites["form"][at] in (Form.NAMED, Form.IMPORT, Form.LOOP):
            return Whose.PROGRAM
        in_sled = address - sites["address"][at] < (sites["length"][at] or _LONGEST_SLED)
        return Whose.SLED if in_sled else Whose.PROGRAM

    @cached_property
    def _site_addresses(self) -> Any:
        return np.ascontiguousarray(self.module.compiled.sites["address"])

    def _symbol_before(self, address: int) -> int:
        """The start of the symbol that holds the address, or 0."""
        with contextlib.suppress(DeepprofError, OSError):
            symbols = self.module.symbols
            at = int(np.searchsorted(symbols.addresses, address, "right")) - 1
            if at >= 0 and address - symbols.addresses[at] < symbols.sizes[at]:
                return int(symbols.addresses[at])
        return 0

    def spot(self, address: int) -> Spot:
        if address not in self._spots:
            step = self._table.step(address) if self._table else UNKNOWN
            function = step.function or self._symbol_before(address)
            if not function and address in self._pads:
                return replace(self.in_trampolines(self._pads[address]), whose=Whose.SLED)
            self._spots[address] = Spot.of(self, address, function, self._whose(address), step)
        return self._spots[address]

    @cached_property
    def _pads(self) -> dict[int, int]:
        return dict(self.module.design.jumps[["pad", "trampoline"]].tolist())

    def in_trampolines(self, offset: int) -> Spot:
        """The program's own instruction for one that was moved there."""
        cell, into = divmod(offset, CELL_BYTES)
        arrival, first, moved, last = self.module.design.origins[cell].tolist()
        if into >= moved:
            return self.spot(first + min(into - moved, last))
        return replace(self.spot(arrival if arrival and not into else first), whose=Whose.HOOK)

    @cached_property
    def library_calls(self) -> dict[str, int]:
        """The addresses that stand for the imports that are counted."""
        return {name: address for address, name in self.module.design.library_calls.items()}

    @property
    def sledded(self) -> bool:
        """Whether any of its functions are in trees."""
        return len(self.module.sleds) > 0

    def has_sled(self, function: int) -> bool:
        """Or a probe."""
        return self.sledded and self.module.family_of(function) is not None

    @cached_property
    def _imports(self) -> dict[int, str]:
        """By the addresses of their PLT entries, and of their slots in the GOT."""
        with contextlib.suppress(DeepprofError, OSError), self.module.open() as elf:
            subject = Subject(elf)
            plt = x86_plt.entries(subject) if elf.machine == "x86_64" else []
            return subject.slots | {entry.address: entry.name for entry in plt}
        return {}

    def called_from(self, addresses: list[int]) -> dict[int, int | str]:
        """For the calls whose last bytes these are: the function, or the name of the import."""
        found: dict[int, int | str] = {}
        with contextlib.suppress(DeepprofError, OSError), self.module.open() as elf:
            if elf.machine != "x86_64":
                return found
            rows = Image(elf, self.module.symbols).code_rows(np.array(addresses, np.int64) - 5, 6)
            for address, row in zip(addresses, map(bytes, rows), strict=True):
                target = address + 1 + int.from_bytes(row[2:], "little", signed=True)
                if row[1] == _CALL or (row[:2] == _CALL_BY_GOT and target in self._imports):
                    found[address] = self._imports.get(target, target)
        return found

    def name(self, function: int) -> str:
        """Of several for one address, the one with the fewest leading underscores."""
        if function not in self._names:
            self._names[function] = (
                demangle(self._imports[function])
                if function in self._imports
                else self.module.unnamed(function)
            ).short
            with contextlib.suppress(DeepprofError, OSError):
                symbols = self.module.symbols
                aliases = range(*np.searchsorted(symbols.addresses, (function, function + 1)))
                if names := [self.module.name(symbol).short for symbol in aliases]:
                    best = min(
                        names, key=lambda name: (len(name) - len(name.lstrip("_")), len(name))
                    )
                    self._names[function] = printable(best)
        return self._names[function]


def own_vdso() -> Code | None:
    """Every process has the same."""
    with contextlib.suppress(DeepprofError, OSError), open("/proc/self/maps", "rb") as maps:
        if found := re.search(rb"(?m)^(\w+)-(\w+) .*\[vdso\]$", maps.read()):
            start, end = (int(digits, 16) for digits in found.groups())
            with open(memfd_create("vdso"), "wb") as copy:
                copy.write(ffi.buffer(ffi.cast("char *", start), end - start))
                copy.flush()
                code = Code(Module(f"/proc/self/fd/{copy.fileno()}", shown_as="[vdso]"))
                code.name(0)  # reads all that it will need
                return code
    return None
