"""One executable or shared library: its functions and where they can be patched."""

import contextlib
import os
import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from deepprof.binary import makers
from deepprof.binary.elf import PT_LOAD, ElfFile, FileIdentity, Records
from deepprof.binary.families import Ability, Family
from deepprof.binary.finding import find_sleds, with_probes
from deepprof.binary.finding.subject import Subject
from deepprof.binary.finding.x86_gcc import nested_functions
from deepprof.binary.folding import Sharers
from deepprof.binary.image import Image, among, distinct, places_in
from deepprof.binary.names import Name, demangle
from deepprof.binary.sites import Form, Leaving, SiteKind
from deepprof.binary.source_lines import Place, source_lines
from deepprof.binary.stock.design import Design
from deepprof.binary.symbols import RUNTIME_SECTION, Symbols, read_imports, read_symbols
from deepprof.text import printable

_LONGEST_FUNCTION = 2**31
_LANGUAGE_RUNTIME = re.compile(
    r"""(ld(-linux[\w-]*)? | libdeepprof | libclang_rt\.[\w-]+ | libnss_\w+
       | lib(c|m|mvec|dl|rt|pthread|util|resolv|anl|gcc_s|atomic|stdc\+\+|c\+\+(abi)?|unwind
            |(a|ub|t|l|hwa)san))
       (-[\d.]+)? \.so(\.\d+)*""",
    re.VERBOSE,
)


class Module:
    """A file with sleds is read whole at once, so it may be replaced while the program runs."""

    def __init__(self, path: str, shown_as: str | None = None, root: str = "") -> None:
        """`root` leads to the files as the process that has loaded it sees them."""
        self.path = shown_as or path
        self._source, self._root = path, root
        self._sharers: dict[int, Sharers] = {}
        self._names: dict[int, Name] = {}
        with self.open() as elf:
            self.identity = elf.identity
            self.machine = elf.machine
            self.interpreter = elf.interpreter
            self.has_entry_point = elf.has_entry_point
            loaded = elf.segments["address"][elf.segments["type"] == PT_LOAD]
            self.first_address = int(loaded.min()) if len(loaded) else 0
            self.build_id = elf.build_id
            self.tag_section = elf.section("deepprof_tag")
            """What deepprof.h leaves, if it was included."""
            self._comment = makers.comment(elf)
            self.holds_runtime = bool(elf.section(RUNTIME_SECTION))
            subject = Subject(elf)
            self.compiled = find_sleds(subject)
            self.sleds, self.sites = self.compiled
            """With the probes, once it has any."""
            self.exceptions_skip_exit_hook = bool(
                Family.NAMED in self.families and makers.exceptions_skip_exit_hook(subject)
            )
            self._nested = nested_functions(subject).tolist() if Family.GCC in self.families else []
            self.design, self._asked_server = Design(), False
            if len(self.sleds):
                self.symbols = subject.symbols
                entries = (self.sites["kind"] == SiteKind.ENTRY) & (
                    self.sites["form"] != Form.NAMED
                )
                self.sites["extent"][entries] = self._extents(self.sites[entries])

    def _forget(self, *properties: str) -> None:
        for name in properties:
            vars(self).pop(name, None)

    def set_probes(self, subject: Subject, design: Design) -> None:
        self.design = design
        self.sleds, self.sites = with_probes(subject, self.compiled, design)
        self._forget("has_sled", "families", "_sled_addresses")

    def leave_out(self, jumps: NDArray[np.intp], reason: str) -> None:
        """These rows of the design could not be put in."""
        sites, design = self.sites, self.design
        out = np.isin(design.jumps["trampoline"], design.jumps["trampoline"][jumps])
        needed = np.isin(design.sites["kind"], (SiteKind.ENTRY, SiteKind.DETOUR))
        served = np.where(design.sites["target"], design.sites["target"], design.sites["function"])
        design.refusals |= dict.fromkeys(served[out & needed].tolist(), reason)
        sites["leaving"][sites["leaving"] == Leaving.SEEN_RETURN] = Leaving.RETURN
        entries = (sites["kind"] == SiteKind.ENTRY) & (sites["leaving"] == Leaving.RETURN)
        entries &= np.isin(sites["function"], design.sites["function"][out])
        sites["leaving"][entries] = Leaving.JUMP

    def fetch_names(self) -> bool:
        """Asks debuginfod for a stripped file's symbols, once. True if it has them."""
        if self._asked_server or not self.symbols.stripped:
            return False
        self._asked_server = True
        with self.open() as elf:
            symbols = read_symbols(elf, fetching=True)
        if not symbols.stripped:
            self.symbols, self._names, self._sharers = symbols, {}, {}
            self._forget("has_sled")
        return not symbols.stripped

    @cached_property
    def starts(self) -> NDArray[np.int64]:
        """Of its functions and their parts, with a name or without."""
        with self.open() as elf:
            return Image(elf, self.symbols).starts

    @property
    def file_name(self) -> str:
        return os.path.basename(self.path)

    @property
    def is_loader_or_runtime(self) -> bool:
        return bool(re.match(r"ld(-|64\.|\.so)|libdeepprof", self.file_name))

    @property
    def is_language_runtime(self) -> bool:
        return bool(_LANGUAGE_RUNTIME.fullmatch(self.file_name))

    def open(self) -> ElfFile:
        return ElfFile(self._source, self.path, self._root)

    @cached_property
    def is_rust(self) -> bool:
        return b"rustc version" in self._comment if self._comment else makers.has_rust(self.symbols)

    @cached_property
    def symbols(self) -> Symbols:
        with self.open() as elf:
            return read_symbols(elf)

    @cached_property
    def imports(self) -> frozenset[str]:
        with self.open() as elf:
            return read_imports(elf)

    @cached_property
    def has_sled(self) -> NDArray[np.bool_]:
        """For each symbol."""
        return among(self.symbols.addresses, self.sleds["function"])

    @cached_property
    def families(self) -> list[Family]:
        return [Family(int(number)) for number in np.flatnonzero(np.bincount(self.sleds["family"]))]

    def family_of(self, function: int) -> Family | None:
        first = int(np.searchsorted(self._sled_addresses, function))
        if first < len(self.sleds) and self.sleds["function"][first] == function:
            return Family(self.sleds["family"][first])
        own = self.sleds["family"][self.sleds["function"] == function]
        return Family(own[0]) if len(own) else None

    @cached_property
    def _sled_addresses(self) -> NDArray[np.int64]:
        return np.ascontiguousarray(self.sleds["address"])

    def functions_without(self, ability: Ability) -> NDArray[np.int64]:
        """Of those that have sleds."""
        unable = [family for family in self.families if ability not in family.abilities]
        return np.asarray(self.sleds["function"][np.isin(self.sleds["family"], unable)])

    def unseen_nested(self) -> list[Name]:
        """gcc's nested functions have no usable sled. These have been given no probe either."""
        left = [at for at in self._nested if at not in self.design.refusals]
        left = [at for at in left if self.family_of(at) is None]
        symbols = self.symbols_at(np.array(left, np.int64)).tolist() if left else []
        return [
            self.name(symbol) if symbol >= 0 else self.unnamed(at)
            for at, symbol in zip(left, symbols, strict=True)
        ]

    def source_lines(self, addresses: Sequence[int]) -> dict[int, Place]:
        """Of the functions at these addresses; none if the file has since been replaced."""
        with contextlib.suppress(OSError):
            debug_path = self.symbols.debug_path
            if debug_path and (
                debug_path.startswith("/proc/")  # held open
                or FileIdentity.of(os.stat(self._source)) == self.identity
            ):
                symbols = self.symbols_at(np.array(addresses, np.int64))
                sizes = np.append(self.symbols.sizes, 0)[symbols].tolist()
                return source_lines(debug_path, dict(zip(addresses, sizes, strict=True)))
        return {}

    def name(self, symbol: int) -> Name:
        """To show: it tells of the other functions that have the same code."""
        addresses, name = self.symbols.addresses, self.own_name(symbol)
        address = int(addresses[symbol])
        first, end = addresses.searchsorted(address), addresses.searchsorted(address, "right")
        if end - first < 2 or self.is_language_runtime:  # which has aliases, and is not folded
            return name
        if address not in self._sharers:
            # A symbol without a size is a label, or an empty function before this one.
            sized = first + np.flatnonzero(self.symbols.sizes[first:end])
            self._sharers[address] = Sharers(map(self.own_name, sized.tolist()), not self.imports)
        return self._sharers[address].named(name)

    def own_name(self, symbol: int) -> Name:
        if symbol not in self._names:
            self._names[symbol] = demangle(self.symbols.names[symbol])
        return self._names[symbol]

    def symbols_at(self, addresses: NDArray[np.int64]) -> NDArray[np.intp]:
        """The first symbol at each address, or -1."""
        return places_in(self.symbols.addresses, addresses)

    def unnamed(self, address: int) -> Name:
        """What to call a function that has no symbol."""
        if address in self.design.library_calls:
            return demangle(self.design.library_calls[address])
        name = f"{printable(self.file_name)}+{address:#x}"
        return Name(name, name, "", name)

    @property
    def cold_parts(self) -> tuple[int, int]:
        """The addresses between which lie the parts that the compiler has split off functions."""
        if self.design.cold[1]:
            return self.design.cold
        symbols = self.symbols
        cold = np.array([".cold" in name for name in symbols.names], np.bool_)
        starts, ends = symbols.addresses[cold], (symbols.addresses + symbols.sizes)[cold]
        return (int(starts.min()), int(ends.max())) if cold.any() else (0, 0)

    def _extents(self, entries: Records) -> NDArray[np.int64]:
        """Bytes from each entry sled to the end of its function, or 0 if that is unknown."""
        functions, symbols = entries["function"], self.symbols
        starts = np.append(distinct(np.concatenate([functions, symbols.addresses])), 0)
        to_next = starts[np.searchsorted(starts[:-1], functions, "right")] - functions
        sizes = np.append(symbols.sizes, 0)[self.symbols_at(functions)]
        extents = np.where(sizes > 0, sizes, to_next) - (entries["address"] - functions)
        return np.where((extents > 0) & (extents < _LONGEST_FUNCTION), extents, 0)
