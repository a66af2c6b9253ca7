"""The tutorial's commands are run as they stand, and have to show what it says."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from harness import TOP, installed

from deepprof.record.process.denials import YAMA

RELEASE = "setCommand;setGenericCommand;setKey;dbOverwrite;dictObjectDestructor;decrRefCount"
BLOCKS = re.findall(r"```sh\n(.*?)```", (TOP / "docs/tutorial.md").read_text(), re.DOTALL)


def test_the_wait_ends_if_the_server_fails(bench):
    failing = "".join(f"redis-{tool}() {{ false; }}\n" for tool in ("server", "cli", "benchmark"))
    assert bench.start("bash", "-c", failing + BLOCKS[0]).wait(60) == 0


def test_the_tutorial(bench):
    if os.geteuid() and YAMA.exists() and int(YAMA.read_text()):
        pytest.skip("Yama forbids attaching to a stock server")
    # Debian's redis-server package is this link, and a service that a test should not start.
    (bench.folder / "redis-server").symlink_to(shutil.which(installed("redis-check-rdb")))
    if " v=7.0." not in bench.run("./redis-server", "--version").stdout:
        pytest.skip("other versions of Redis have other functions")
    path = f"{bench.folder}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    no_browser = dict.fromkeys(("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"), "")
    script = "echo ====\n".join(BLOCKS) + "wait $server; wait"
    # Not a pipe, which the server would keep open if a command failed.
    with (log := bench.folder / "output").open("w") as output:
        env = os.environ | no_browser | {"PATH": path}
        shell = bench.start("bash", "-ec", script, env=env, stdout=output, stderr=output)
    assert shell.wait(120) == 0, log.read_text()

    _, recorded, explained, viewed, compared = log.read_text().split("====\n")
    assert "setCommand: 100,000 invocations" in recorded
    before, after = (bench.report(f"{name}.deepprof") for name in ("before", "after"))
    assert before.paths[f"{RELEASE};dictRelease"] > 0
    assert "dictRelease" not in after.calls
    if not before.warns("no samples could be taken"):
        assert re.search(r"> dictRelease\b.*\n +runs only in slow calls", explained)
    assert (bench.folder / viewed.splitlines()[0]).read_text().startswith("<!")
    assert re.search(r"> dbOverwrite > freeObjAsync\n +new: 100,000 calls", compared)
