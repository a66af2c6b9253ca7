"""Whether a function can return. Compilers find that out too, and then leave no code after its
calls."""

import capstone

from deepprof.binary.finding.subject import Subject
from deepprof.binary.matching import Match

_MODES = {
    "x86_64": (capstone.CS_ARCH_X86, capstone.CS_MODE_64),
    "aarch64": (capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM),
}
_RETURNS, _JUMPS = ("ret", "repz ret", "bnd ret"), ("j", "bnd j", "notrack j", "b.", "br ", "b ")


def may_return(function: Match) -> bool:
    """False if all of its code is known, and has neither a return nor a jump to other code."""
    module, start = function.module, function.address
    size = int(module.symbols.sizes[function.symbol]) if function.symbol >= 0 else 0
    with module.open() as elf:
        subject = Subject(elf)
        subject.symbols = module.symbols
        code, read = bytes(subject.image.code_at(start, size)), 0
    for _, length, name, operands in capstone.Cs(*_MODES[module.machine]).disasm_lite(code, start):
        read, target = read + length, operands.removeprefix("#")
        stays = target.startswith("0x") and start <= int(target, 16) < start + size
        if name.startswith(_RETURNS) or (f"{name} ".startswith(_JUMPS) and not stays):
            return True
    return not size or read < size
