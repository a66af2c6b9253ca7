"""Each way of installing gives a deepprof that works outside the checkout."""

import re
import shutil
import site
import subprocess
import sys

import pytest
from case_checks import counts
from harness import TOP, Report


def call(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_install(bench, source):
    project, venv = bench.folder / "project", bench.folder / "with a space"
    unwanted = shutil.ignore_patterns(".*", "build", "dist", "__pycache__")
    shutil.copytree(TOP, project, ignore=unwanted)
    if source == "git":
        call("git", "init", "-q", cwd=project)
        call("git", "add", ".", cwd=project)
        call("git", "-c", "user.name=t", "-c", "user.email=t@t", "commit", "-qm.", cwd=project)
        package = f"git+{project.as_uri()}"
    else:
        call(sys.executable, "-m", "build", cwd=project)  # an sdist, and the wheel from that
        [package] = (project / "dist").glob("*-py3-none-linux*.whl")
        audit = " ".join(call(sys.executable, "-m", "auditwheel", "show", package).split())
        assert int(re.search(r'platform tag: "manylinux_2_(\d+)', audit)[1]) <= 17, audit

    call(sys.executable, "-m", "venv", "--without-pip", venv)
    python = venv / "bin" / "python"
    call(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", package)
    shutil.rmtree(project)
    # The dependencies are borrowed. A folder named like this has its .pth files left unread, and
    # with them the editable deepprof.
    [packages] = venv.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    assert str(venv) in call(python, "-c", "import deepprof; print(deepprof.__file__)", cwd="/")

    assert (packages / "deepprof" / "record" / "libdeepprof.a").exists()
    program = bench.build("cases/01_nesting.cpp")
    call(venv / "bin" / "deepprof", "run", "--root", "root", "--", program, cwd=bench.folder)
    expected = counts((TOP / "tests/cases/01_nesting.cpp").read_text(), "expect")
    assert Report.of(bench.folder / "profile.deepprof").paths == expected
