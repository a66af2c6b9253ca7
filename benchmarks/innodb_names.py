"""A debug file that names `ha_innobase::write_row` in Debian's mariadbd, which does not export it.

It stands in for the package mariadb-server-core-dbgsym. The function is in the slot of its class's
virtual table where ha_maria, which is exported, has its own.
"""

from pathlib import Path

from benchmarks.workshop import run
from deepprof.binary.elf import SHT_DYNSYM, string_at
from deepprof.binary.image import Image
from deepprof.binary.module import Module

_WORD = 8
_SYMBOL = "_ZN11ha_innobase9write_rowEPKh"


def _write_row(module: Module) -> int:
    with module.open() as elf:
        image, (table, strings) = Image(elf, module.symbols), elf.symbols(SHT_DYNSYM)
        rows, exported = image.relocations, table["address"].astype(int)
    values = rows["addend"] + exported[rows["symbol"]]
    words = dict(zip(rows["address"].tolist(), values.tolist(), strict=True))
    named = {string_at(strings, at): address for at, address in table[["name", "address"]].tolist()}

    def pointer_to(address: int, after: int = 0) -> int:
        return min(at for at, value in words.items() if value == address and at > after)

    maria = named["_ZTV8ha_maria"] + _WORD
    slot = pointer_to(named["_ZN8ha_maria9write_rowEPKh"], maria) - maria
    name = b"11ha_innobase\0"
    [text] = [
        piece.address + piece.data.index(name) for piece in image.pieces if name in piece.data
    ]
    type_info = pointer_to(text) - _WORD
    [found] = [
        words[at + slot]
        for at, value in words.items()
        if value == type_info and at - _WORD not in words and at + slot in words
    ]
    return found


def write_debug_file(server: str, folder: Path) -> None:
    module = Module(server)
    symbols = dict(zip(module.symbols.names, module.symbols.addresses.tolist(), strict=True))
    symbols[_SYMBOL] = _write_row(module)
    file = folder / ".build-id" / module.build_id[:2] / f"{module.build_id[2:]}.debug"
    file.parent.mkdir(parents=True)
    options = (f"--add-symbol={name}={at},function\n" for name, at in symbols.items())
    (folder / "options").write_text("".join(options))
    run("objcopy", f"@{folder}/options", server, file)
