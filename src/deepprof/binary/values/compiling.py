"""From an expression and a function to a Reading."""

import re
from dataclasses import replace
from typing import NamedTuple

from deepprof.binary.matching import Match
from deepprof.binary.values import dwarf
from deepprof.binary.values.convention import COMPLEX_ENCODING, FLOAT_ENCODING, MACHINES, Convention
from deepprof.binary.values.dwarf import Entry, name_of, size_of, type_of, value_of
from deepprof.binary.values.expression import RETURN, Expression
from deepprof.binary.values.places import REMOVED, InMemory, InRegisters, Piece, Place
from deepprof.binary.values.reading import ZERO_SOURCE, Reading, Shape, Style, Word
from deepprof.binary.values.signature import REWRITTEN, reading_dwarf, signature_of, symbol_of
from deepprof.errors import DeepprofError
from deepprof.text import listing

_BY_PLACE = re.compile(r"arg(\d{1,2})")
_BOOLEAN, _SIGNED = 2, (5, 6)
_SMART_POINTER = re.compile(r"(unique|shared)_ptr<")
_MOST_LISTED = 30


class _Value(NamedTuple):
    kind: Entry
    place: Place
    shift: int = 0
    bits: int = 0
    """Of a bit field."""

    @property
    def tag(self) -> str:
        return str(self.kind.tag) if self.kind else ""

    def member(self, found: dwarf.Member) -> "_Value":
        at, shift = divmod(found.bit_offset, 8)
        return _Value(found.kind, self.place.at(at), shift, found.bits)

    def pointee(self) -> "_Value | None":
        if self.tag in dwarf.POINTERS:
            return _Value(type_of(self.kind), InMemory(self.place.read(8)))
        if self.tag in dwarf.AGGREGATES and _SMART_POINTER.match(name_of(self.kind)):
            held = dwarf.children_of(dwarf.defined(self.kind), "template_type_param")
            # A deleter with state may come first.
            is_first = size_of(self.kind) == 8 or name_of(self.kind).startswith("shared")
            word = held and (
                self.place.read(8) if is_first else _first_pointer(self, type_of(held[0]))
            )
            return _Value(type_of(held[0]), InMemory(word)) if word else None
        return None


def _field(value: _Value, name: str) -> _Value:
    while pointee := value.pointee():
        value = pointee
    members = list(dwarf.members_of(value.kind)) if value.tag in dwarf.AGGREGATES else []
    for member in members:
        if member.name in (name, f"__{name}"):  # Rust numbers a tuple's so
            return value.member(member)
    bases = dwarf.children_of(dwarf.defined(value.kind), "inheritance") if members else []
    raise DeepprofError(
        f"{name_of(value.kind) or 'that'} has no field '{name}'",
        *listing("it has", [member.name for member in members], _MOST_LISTED),
        *["those of a virtual base cannot be read"] * any(value_of(b, "virtuality") for b in bases),
    )


def _item(value: _Value, index: int) -> _Value:
    if value.tag == "DW_TAG_array_type" and len(dwarf.lengths_of(value.kind)) == 1:
        first: _Value | None = _Value(type_of(value.kind), value.place)
    else:
        first = value.pointee()
    if not (first and first.kind):
        raise DeepprofError("only an array of one dimension, or a typed pointer, has items")
    return first._replace(place=first.place.at(index * size_of(first.kind)))


def _first_pointer(value: _Value, to: Entry = None) -> Word | None:
    if value.tag in dwarf.POINTERS and to in (None, type_of(value.kind)):
        return value.place.read(8)
    members = dwarf.members_of(value.kind) if value.tag in dwarf.AGGREGATES else ()
    return next(filter(None, (_first_pointer(value.member(one), to) for one in members)), None)


def _string(value: _Value) -> Reading | None:
    """If it is one of a class that is known."""
    name, scope, place = name_of(value.kind), dwarf.scope_of(value.kind), value.place
    if name.startswith("basic_string<char,") and scope == "__cxx11":
        return Reading(place.read(8), Shape.COUNTED, place.at(8).read(8))
    if name.startswith("basic_string<char,") and isinstance(place, InMemory):
        is_old = scope == "std"
        return (
            Reading(place.read(8), Shape.C_STRING)
            if is_old
            else Reading(place.address, Shape.LIBCXX)
        )
    if name.startswith("basic_string_view<char,"):
        text, size = (8, 0) if scope == "std" else (0, 8)
        return Reading(place.at(text).read(8), Shape.COUNTED, place.at(size).read(8))
    if name in ("&str", "&mut str") or (name, scope) == ("String", "string"):
        length = _field(_field(value, "vec"), "len") if scope else _field(value, "length")
        return Reading(_first_pointer(value) or place.read(8), Shape.COUNTED, length.place.read(8))
    return None


def _is_char(kind: Entry) -> bool:
    return name_of(kind) == "char" and size_of(kind) == 1


def _number(value: _Value) -> Reading:
    size = -(-(value.shift + value.bits) // 8) or size_of(value.kind)
    if size > 8:
        raise DeepprofError(f"it has {size} bytes, and a number may have 8")
    word, kind, names = value.place.read(size), value.kind, {}
    if value.tag == "DW_TAG_enumeration_type":
        kind = type_of(kind) or kind
        names = {
            value_of(one, "const_value") % 2 ** (value.bits or 8 * size): name_of(one)
            for one in reversed(dwarf.children_of(value.kind, "enumerator"))
        }
    encoding = value_of(kind, "encoding")
    bits = value.bits or word.bits
    if encoding == _BOOLEAN:
        names, bits = {0: "false", 1: "true"}, 1
    if encoding == COMPLEX_ENCODING or (encoding == FLOAT_ENCODING and size not in (4, 8)):
        raise DeepprofError("only float and double can be read")
    word = replace(word, shift=word.shift + value.shift, bits=bits, is_signed=encoding in _SIGNED)
    style = Style.FLOAT if encoding == FLOAT_ENCODING else Style.DECIMAL
    return Reading(word, style=Style.HEX if value.tag in dwarf.POINTERS else style, names=names)


def _typed(value: _Value, format: str) -> Reading:
    if format in ("hex", "int") and value.tag not in dwarf.AGGREGATES:
        return _formatted(_number(value).word, format)
    pointee = value.pointee()
    is_reference = value.tag in dwarf.POINTERS[1:] or name_of(value.kind).startswith("&")
    if pointee and (is_reference or (pointee.tag in dwarf.AGGREGATES and _string(pointee))):
        return _typed(pointee, format)
    if pointee and (format == "str" or _is_char(pointee.kind)):
        return Reading(value.place.read(8), Shape.C_STRING)
    if value.tag == "DW_TAG_array_type":
        if not (isinstance(value.place, InMemory) and (format or _is_char(type_of(value.kind)))):
            raise DeepprofError("it is an array", "take an item, as with [0]")
        size, reading = size_of(value.kind), Reading(value.place.address, Shape.C_STRING)
        return replace(reading, length=Word(ZERO_SOURCE, (size,))) if size > 1 else reading
    if value.tag in dwarf.AGGREGATES:
        if string := _string(value):
            return string
        names = [member.name for member in dwarf.members_of(value.kind)]
        raise DeepprofError(
            f"it is a whole {name_of(value.kind) or 'struct'}",
            *listing("take one of its fields", names, _MOST_LISTED),
        )
    return _formatted(_number(value).word, format) if format else _number(value)


def _formatted(word: Word, format: str) -> Reading:
    if format == "str":
        return Reading(replace(word, is_signed=False), Shape.C_STRING)
    if format == "hex":
        return Reading(replace(word, is_signed=False), style=Style.HEX)
    return Reading(replace(word, bits=min(word.bits, 32 if format else 64), is_signed=True))


def _untyped(expression: Expression, machine: str) -> Reading:
    if expression.steps:
        raise DeepprofError("fields need a parameter's name, and debug information")
    place: Place = InRegisters((Piece(0, 8, MACHINES[machine].results[0]),))
    convention = Convention(machine)
    for _ in range(0 if expression.at_exit else int(expression.name.removeprefix("arg")) + 1):
        place = convention.word()
    return _formatted(place.read(8), expression.format)


def _compiled(expression: Expression, function: Match) -> Reading:
    name, by_place = expression.name, _BY_PLACE.fullmatch(expression.name)
    signature = None if by_place and not expression.steps else signature_of(function)
    if by_place and not (signature and name in signature.parameters):
        return _untyped(expression, function.module.machine)
    if not signature and name == RETURN:
        return _untyped(expression, function.module.machine)
    if not signature:
        raise DeepprofError(
            f"{function.module.file_name} has no debug information on its parameters",
            "build with -g and without -gsplit-dwarf, or install its debug file;",
            "or go by the argument's place: arg0, arg1:str, arg2:hex, arg3:int",
        )
    variable = signature.result if name == RETURN else signature.parameters.get(name)
    named = [n + " (optimised away)" * (not v.place) for n, v in signature.parameters.items() if n]
    if not variable:
        raise DeepprofError(
            "there is no such parameter",
            *listing("it has", named, _MOST_LISTED) or ["it has none"],
            *[f"for a member, write this->{name}"] * ("this" in signature.parameters),
        )
    if not variable.place and name == RETURN:
        raise DeepprofError("its result cannot be found" if variable.kind else "it returns nothing")
    if not variable.place:
        raise DeepprofError(REMOVED, *listing("it has", named, _MOST_LISTED))
    with reading_dwarf(function):
        value = _Value(variable.kind, variable.place)
        for step in expression.steps:
            value = _field(value, step) if isinstance(step, str) else _item(value, step)
        return _typed(value, expression.format)


def compiled(expression: Expression, function: Match) -> Reading:
    """Raises DeepprofError."""
    try:
        return replace(_compiled(expression, function), at_exit=expression.at_exit)
    except DeepprofError as error:
        name, symbol = function.name.short, symbol_of(function)
        if REWRITTEN.search(symbol):
            name = f"{symbol}, the compiler's copy of {name}"
        raise DeepprofError(f"cannot read '{expression.text}' in {name}: {error}") from None
