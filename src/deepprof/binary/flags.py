"""The compiler flags that give a program sleds."""

from deepprof.errors import DeepprofError

COMPILERS = ("clang", "gcc", "rustc")

# By default XRay leaves out functions under 200 instructions, which is most of them.
COMPILE_FLAGS = "-fxray-instrument -fxray-instruction-threshold=1"


def flags_for(compiler: str, link: bool) -> str:
    if compiler != "clang":
        raise DeepprofError(
            f"programs built with {compiler} cannot be profiled",
            f"build with clang and {COMPILE_FLAGS}",
        )
    # deepprof needs nothing linked in. This brings XRay's own runtime, which custom events need.
    return "-fxray-instrument" if link else COMPILE_FLAGS
