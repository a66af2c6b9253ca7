"""The ways of building other than clang with XRay, each with the flags that deepprof prints."""

import functools
import platform
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest
from harness import DEEPPROF, SLEDS, TOP, Workbench, clang, installed

FOREIGN = "aarch64" if platform.machine() == "x86_64" else "x86_64"
FOREIGN_BUILD = TOP / "build" / FOREIGN
on_x86 = pytest.mark.skipif(FOREIGN == "x86_64", reason="only x86-64 has this")


class Toolchain(NamedTuple):
    compiler: str
    sleds: list[str]
    link: list[str] = ()


@functools.cache
def flags(*words):
    return subprocess.check_output([DEEPPROF, "flags", *words], text=True).split()


def gcc(*link_words):
    link = flags("--compiler", "gcc", *link_words) if link_words else []
    return Toolchain("g++", flags("--compiler", "gcc"), link)


def stock(compiler=None):
    return Toolchain(compiler or clang(), [])


def xray(*link_words, version=None):
    return Toolchain(clang(version), flags(), flags(*link_words) if link_words else [])


class Emulated(Workbench):
    """It builds for the other architecture. A program is a script that runs it under qemu."""

    sleds = SLEDS

    def build(self, source, *options, name="program", version=19, sleds=None):
        sleds = self.sleds if sleds is None else sleds
        runtime = FOREIGN_BUILD / "libdeepprof.so"
        assert runtime.exists(), "run make foreign"
        # This machine's clang has no XRay runtime for it, and none is needed.
        link = flags("--link")[:-1] if sleds else []
        libraries = Path(f"/usr/{FOREIGN}-linux-gnu/lib")
        loader = f"-Wl,--dynamic-linker={next(libraries.glob('ld-linux*'))}"
        target = [f"--target={FOREIGN}-linux-gnu", loader, *link, *options]
        is_program = "-shared" not in options
        file = f"{name}.elf" if is_program else name
        super().build(source, *target, name=file, version=version or 19, sleds=sleds)
        if is_program:
            (self.folder / name).write_text(
                f"#!/bin/sh\nunset LD_PRELOAD\nexec {installed(f'qemu-{FOREIGN}')} "
                f"-E LD_LIBRARY_PATH={libraries} ${{DEEPPROF_CHANNEL:+-E LD_PRELOAD={runtime}}} "
                f'./{file} "$@"\n'
            )
            (self.folder / name).chmod(0o755)
        return f"./{name}"

    def run(self, *command, env=None, **options):
        """The emulated counter is not this machine's."""
        return super().run(*command, env={"DEEPPROF_CLOCK": "monotonic"} | (env or {}), **options)
