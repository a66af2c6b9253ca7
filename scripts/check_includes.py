"""Checks that each folder of the runtime includes only itself and the folders below it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = ["arch", "base", "patch", "unwind", "tree", "hooks", "session"]
"""Lowest first. Only arch.h counts as `arch`: its neighbours implement the layers' interfaces."""
OUTSIDE = {"include", "linking"}


def faults(native: Path) -> Iterator[str]:
    for path in sorted(native.rglob("*.[chS]")):
        layer = path.relative_to(native).parts[0]
        if layer in OUTSIDE or (layer == "arch" and path.name != "arch.h"):
            continue
        if layer not in LAYERS:
            yield f"{path} is in none of the layers"
            continue
        for name in re.findall(r'#include "(.*)"', path.read_text()):
            included = "arch" if name == "arch.h" else name.partition("/")[0]
            if included not in LAYERS[: LAYERS.index(layer) + 1]:
                yield f"{path} includes {name}, which is not in {layer}/ or below it"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1]))) or None)
