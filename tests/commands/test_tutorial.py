"""The tutorial's commands are run as they stand, and have to show what it says."""

import re
import sys
from pathlib import Path

from harness import TOP


def test_the_tutorial(bench):
    for name, place in (("scripts", TOP / "scripts"), ("examples", TOP / "examples")):
        (bench.folder / name).symlink_to(place)
    (bench.folder / ".venv/bin").mkdir(parents=True)
    (bench.folder / ".venv/bin/activate").write_text(f'PATH="{Path(sys.executable).parent}:$PATH"')
    blocks = re.findall(r"```sh\n(.*?)```", (TOP / "docs/tutorial.md").read_text(), re.DOTALL)
    no_browser = dict.fromkeys(("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"), "")
    done = bench.run("bash", "-ec", "echo ====\n".join(blocks), env=no_browser)
    assert done.returncode == 0, done.stderr

    _, _, explained, viewed, queried, compared = done.stdout.split("====\n")
    assert re.search(r"> Table::compact \(server.cpp:46\)\n +runs only in slow calls", explained)
    assert (bench.folder / "build/tutorial" / viewed.strip()).read_text().startswith("<!")
    assert re.search(r"^checksum +100 ", queried, re.MULTILINE)
    assert re.search(r"Table::compact > checksum .*\n +faster per call", compared)
