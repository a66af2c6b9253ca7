"""Which compilers made a file. Packagers strip `.comment`, and then only the code can tell."""

import re

from deepprof.binary.elf import ElfFile
from deepprof.binary.finding import x86_plt
from deepprof.binary.finding.subject import Subject
from deepprof.binary.finding.x86_named import EXIT
from deepprof.binary.symbols import Symbols

_RUST_SYMBOL = re.compile(r"_R[NIC]\w{12}|_ZN.*17h[0-9a-f]{16}E$")
_TWO_CALLS = re.compile(rb"(?=\xe8(....)(?:[\x48\x4c][\x89\x8b].{1,6}?)?\xe8(....))", re.DOTALL)


def comment(elf: ElfFile) -> bytes:
    return elf.contents(elf.section(".comment"))


def has_rust(symbols: Symbols) -> bool:
    return any(map(_RUST_SYMBOL.match, symbols.names))


def exceptions_skip_exit_hook(subject: Subject) -> bool:
    """Of -finstrument-functions. gcc calls it in a cleanup, just before `_Unwind_Resume`."""
    if said := comment(subject.elf):
        return b"clang version" in said
    plt = {entry.name: entry.address for entry in x86_plt.entries(subject)}
    wanted = [plt.get(EXIT), plt.get("_Unwind_Resume")]
    return not any(
        wanted
        == [at + calls.end(n) + int.from_bytes(calls[n], "little", signed=True) for n in (1, 2)]
        for at, code, _ in subject.image.code
        for calls in _TWO_CALLS.finditer(code)
    )
