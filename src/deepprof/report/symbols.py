"""The functions of a binary, and their sleds."""

from collections import defaultdict
from dataclasses import dataclass

from deepprof.binary.diagnosis import no_such_function
from deepprof.binary.matching import Match, every_match
from deepprof.binary.module import Module
from deepprof.binary.patterns import Pattern
from deepprof.binary.program import Program
from deepprof.binary.sleds import SledKind
from deepprof.report.screen import Screen
from deepprof.text import printable


@dataclass(frozen=True, slots=True)
class SymbolRow:
    function_id: int | None
    """XRay's number for it, which depends on the linker."""
    name: str
    signature: str
    symbol: str
    module: str
    address: int
    sleds: list[str]


def _rows_of(module: Module, matches: list[Match] | None) -> list[SymbolRow]:
    ids, kinds = {}, defaultdict[int, set[int]](set)
    for _, function, kind, xray_id, _ in module.sleds.tolist():
        ids[function] = xray_id
        kinds[function].add(kind)
    if matches is None:
        addresses = module.symbols.addresses.tolist()
        nameless = [*ids, *(module.starts.tolist() if module.symbols.stripped and not ids else ())]
        symbols = dict.fromkeys(nameless, -1) | {
            a: i for i, a in reversed(list(enumerate(addresses)))
        }
    else:
        symbols = {m.address: m.symbol for m in reversed(matches) if m.module is module}
    rows, path, labels = [], printable(module.path), [kind.label for kind in SledKind]
    for address, symbol in sorted(symbols.items()):
        name = module.name(symbol) if symbol >= 0 else module.unnamed(address)
        mangled = module.symbols.names[symbol] if symbol >= 0 else ""
        sleds = [labels[kind] for kind in sorted(kinds.get(address, ()))]
        rows.append(
            SymbolRow(ids.get(address), name.short, name.signature, mangled, path, address, sleds)
        )
    return rows


def symbol_rows(program: Program, pattern: Pattern | None) -> list[SymbolRow]:
    """Those of the binary itself, and of the libraries it needs that have sleds."""
    modules = list(dict.fromkeys([program.executable, *program.with_sleds]))
    matches = every_match(pattern, modules) if pattern else None
    if pattern and not matches:
        raise no_such_function(pattern, modules)
    return [row for module in modules for row in _rows_of(module, matches)]


def show_symbols(screen: Screen, rows: list[SymbolRow]) -> None:
    lines = [
        [
            (str(row.function_id or "-"), ""),
            (",".join(row.sleds) or "none", "" if row.sleds else "dim"),
            (row.module.rpartition("/")[2], ""),
            (row.signature, ""),
        ]
        for row in rows
    ]
    screen.table(("id", "sleds", "module", "function"), lines, left=2)
