"""The compiler flags that give a program sleds."""

COMPILERS = ("clang", "gcc", "rustc")

# By default XRay leaves out functions under 200 instructions, which is most of them.
COMPILE_FLAGS = "-fxray-instrument -fxray-instruction-threshold=1"
# -fprofile is -pg without the start-up code that writes gmon.out. A function in one piece has all
# its exits where they can be found.
GCC_FLAGS = "-fprofile -mfentry -minstrument-return=nop5 -fno-reorder-blocks-and-partition"
RUST_FLAGS = "-Zinstrument-xray=always"

# The driver links XRay's runtime whenever it knows of the sleds, and no one flag tells every clang
# not to. So a command that compiles and links at once asks the compiler proper for them.
_WITHOUT_XRAY_RUNTIME = "-Qunused-arguments -fno-xray-instrument " + " ".join(
    f"-Xclang {flag}" for flag in COMPILE_FLAGS.split()
)
_KEPT = "-Wl,--eh-frame-hdr,-u,deepprof_serve"
_LIBC = "--start-group,-lc,-lgcc,-lgcc_eh,--end-group"


def compile_flags(compiler: str) -> str:
    return {"clang": COMPILE_FLAGS, "gcc": GCC_FLAGS, "rustc": RUST_FLAGS}[compiler]


def link_flags(compiler: str, idle: str, archive: str | None) -> str:
    """Given the paths of deepprof_idle.o and, for a static program, of libdeepprof.a."""
    if compiler == "rustc":
        # These come after rustc's own libraries, so libc has to be searched again.
        static = f"-Ctarget-feature=+crt-static -Clink-arg={_KEPT},-Bstatic,{archive},{_LIBC}"
        return static if archive else ""
    # With LTO, gcc makes the code as it links.
    # As the linker's arguments, they are not taken for source after a -x.
    words = [_WITHOUT_XRAY_RUNTIME if compiler == "clang" else GCC_FLAGS, f"-Wl,{idle}"]
    return " ".join(words + [f"-static -pthread {_KEPT},{archive}"] * bool(archive))
