"""Programs that run on glibc 2.17, as CentOS 7 has it. conda-forge's copy is fetched once."""

import fcntl
import subprocess

from harness import TOP, clang, installed
from toolchains import Toolchain, flags

_HOME = TOP / ".cache" / "glibc-2.17"


def _fetch():
    _HOME.parent.mkdir(exist_ok=True)
    with _HOME.with_name("glibc.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (_HOME / "fetched").exists():
            create = [installed("micromamba"), "create", "-q", "-y", "-p", _HOME]
            packages = ["sysroot_linux-64=2.17", "libgcc"]
            subprocess.run([*create, "-c", "conda-forge", *packages], check=True)
            (_HOME / "fetched").touch()


def old_glibc():
    _fetch()
    root = _HOME / "x86_64-conda-linux-gnu" / "sysroot"
    compiling = [f"--sysroot={root}", "--gcc-toolchain=/usr", "-fno-exceptions", *flags()]
    linking = [
        *("-nostdlib++", "-static-libgcc", "-ldl", *flags("--link")),
        f"-Wl,--disable-new-dtags,-rpath,$ORIGIN:{root}/lib64:{_HOME}/lib",
        f"-Wl,--dynamic-linker={root}/lib64/ld-2.17.so",
    ]
    return Toolchain(clang(), compiling, linking)
