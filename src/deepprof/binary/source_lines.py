"""Where functions are defined. pyelftools takes forty times as long over DWARF as these tools."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence

from deepprof.text import printable

_PATIENCE_SECONDS = 10
_LLVM_VERSIONS = range(30, 10, -1)
UNKNOWN_LINE = ("", 0)


def _command(path: str) -> list[str] | None:
    """Both then print each address, and its places from the innermost inlined function outward."""
    for name in ("llvm-symbolizer", *(f"llvm-symbolizer-{version}" for version in _LLVM_VERSIONS)):
        if shutil.which(name):
            return [name, "--output-style=GNU", "--functions=none", "-a", "-i", f"--obj={path}"]
    return ["addr2line", "-a", "-i", "-e", path] if shutil.which("addr2line") else None


def source_lines(path: str, addresses: Sequence[int]) -> list[tuple[str, int]]:
    """A file and a line for each address; empty and 0 where they are not known."""
    places = dict.fromkeys(addresses, UNKNOWN_LINE)
    if command := _command(path):
        try:
            said = subprocess.run(
                command,
                input="".join(f"{address:#x}\n" for address in places).encode(),
                capture_output=True,
                # They would otherwise ask a debuginfod server.
                env={"PATH": os.environ.get("PATH", os.defpath)},
                timeout=_PATIENCE_SECONDS,
                check=False,
            ).stdout
        except (OSError, subprocess.TimeoutExpired):
            said = b""
        address = -1
        for text in said.decode(errors="backslashreplace").splitlines():
            if re.fullmatch(r"0x[0-9a-f]+", text):
                address = int(text, 16)
            elif place := re.fullmatch(r"(.+):([1-9]\d{0,8})( \(discriminator \d+\))?", text):
                places[address] = (printable(os.path.normpath(place[1])), int(place[2]))
    return [places[address] for address in addresses]
