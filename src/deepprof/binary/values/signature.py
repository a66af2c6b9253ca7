"""A function's parameters and result, with their types and places."""

import contextlib
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from deepprof.binary.inlining import LARGEST_DWARF
from deepprof.binary.matching import Match
from deepprof.binary.values import dwarf
from deepprof.binary.values.convention import MACHINES, Convention
from deepprof.binary.values.dwarf import Entry, type_of, value_of
from deepprof.binary.values.places import InMemory, InRegisters, Piece, Place
from deepprof.binary.values.reading import Word
from deepprof.errors import DeepprofError

_RUST, _NO_CALL = 0x1C, 3
_REGISTER = re.compile(r"DW_OP_(b?)reg(\d+|x)")
# The optimiser makes these copies with other parameters.
REWRITTEN = re.compile(r"\.(isra|constprop|part|specialized|argprom|argelim)\b")


class Variable(NamedTuple):
    kind: Entry
    place: Place | None
    """None if it has been optimised away, or cannot be found."""


class Signature(NamedTuple):
    parameters: dict[str, Variable]
    result: Variable
    returns_in_memory: bool
    never_returns: bool


@contextlib.contextmanager
def reading_dwarf(match: Match) -> Iterator[None]:
    try:
        yield
    except DeepprofError:
        raise
    except Exception as error:  # pyelftools raises all kinds on damaged or newer DWARF
        raise DeepprofError(
            f"the debug information of {match.module.path} cannot be read ({error!r})",
            "give arguments by their places, as arg0 or arg1:str",
        ) from error


@lru_cache(maxsize=2)
def _dwarf_of(path: str) -> Any:
    from elftools.elf.elffile import ELFFile

    with ELFFile.load_from_path(path) as elf:
        return elf.get_dwarf_info()


def _location_at(parameter: Entry, address: int) -> list[Any] | None:
    """Its operations there, if those are known; None if it is nowhere at all."""
    from elftools.dwarf.dwarf_expr import DWARFExprParser
    from elftools.dwarf.locationlists import LocationParser

    if not (attribute := parameter.attributes.get("DW_AT_location")):
        return None
    unit, lists = parameter.cu, parameter.dwarfinfo.location_lists()
    found: Any = LocationParser(lists).parse_from_attribute(attribute, unit["version"], parameter)
    parse, base = (
        DWARFExprParser(unit.structs).parse_expr,
        value_of(unit.get_top_DIE(), "low_pc", 0),
    )
    if hasattr(found, "loc_expr"):
        return list(parse(found.loc_expr)) or None
    for one in found:
        base = getattr(one, "base_address", base)
        if hasattr(one, "loc_expr"):
            low, high = (
                (not one.is_absolute) * base + at for at in (one.begin_offset, one.end_offset)
            )
            if low == address or low < address < high:
                return list(parse(one.loc_expr))
    return []


def _stated_place(operations: list[Any], machine: str, size: int) -> Place | None:
    """If it is in the registers that arguments come in. Any other place holds only once the
    prologue has run."""
    registers, pieces, source, start = MACHINES[machine].by_dwarf_number, [], None, 0
    for one in operations:
        if named := _REGISTER.fullmatch(one.op_name):
            source = registers.get(one.args[0] if named[2] == "x" else int(named[2]))
            if named[1] and source is not None and len(operations) == 1:
                return InMemory(Word(source, (one.args[-1],)))
            source = None if named[1] else source
        elif one.op_name == "DW_OP_piece":
            pieces += [Piece(start, one.args[0], source)] if source is not None else []
            source, start = None, start + one.args[0]
        else:
            source = None
    pieces += [Piece(0, size, source)] if source is not None and not start else []
    return InRegisters(tuple(pieces)) if pieces else None


def symbol_of(match: Match) -> str:
    return match.module.symbols.names[match.symbol] if match.symbol >= 0 else ""


def _signature(function: Entry, match: Match) -> Signature:
    machine = match.module.machine
    is_rust = value_of(function.cu.get_top_DIE(), "language") == _RUST
    convention, returned = Convention(machine, is_rust), type_of(function)
    result = convention.result(returned)
    symbol = symbol_of(match)
    is_usual = value_of(function, "calling_convention") != _NO_CALL and not REWRITTEN.search(symbol)

    def origin(entry: Entry) -> Entry:
        has_one = "DW_AT_abstract_origin" in entry.attributes
        return entry.get_DIE_from_attribute("DW_AT_abstract_origin") if has_one else entry

    concrete = {origin(one).offset: one for one in dwarf.parameters_of(function)}
    parameters = dict[str, Variable]()
    for one in dwarf.parameters_of(origin(function)):
        kind, own = type_of(one), concrete.get(one.offset)
        operations = _location_at(own, match.address) if own else None
        # gcc's constructors and destructors declare parameters that some of their copies lack.
        if operations is None and value_of(one, "artificial") and parameters:
            continue
        usual = convention.argument(kind)
        place = _stated_place(operations or [], machine, dwarf.size_of(kind))
        if place is None and is_usual and operations is not None:
            place = usual
        parameters[dwarf.name_of(one)] = Variable(kind, place)
    in_memory = (
        returned is not None
        and returned.tag in dwarf.AGGREGATES
        and not isinstance(result, InRegisters)
    )
    return Signature(
        parameters, Variable(returned, result), in_memory, bool(value_of(function, "noreturn"))
    )


@lru_cache(maxsize=256)
def signature_of(match: Match) -> Signature | None:
    """None without debug information."""
    symbols = match.module.symbols
    if not symbols.debug_path:
        return None
    if symbols.dwarf_bytes > LARGEST_DWARF:
        raise DeepprofError(
            f"{match.module.path} has over {LARGEST_DWARF >> 30} GB of debug information",
            "give arguments by their places, as arg0 or arg1:str",
        )
    with reading_dwarf(match):
        function = dwarf.function_at(_dwarf_of(symbols.debug_path), match.address)
        # Line tables alone describe neither parameters nor types.
        has_types = function and any(
            one.tag in ("DW_TAG_base_type", "DW_TAG_pointer_type", "DW_TAG_imported_unit")
            for one in function.cu.iter_DIEs()
        )
        return _signature(function, match) if has_types else None
