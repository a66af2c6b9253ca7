"""Why a program or a root cannot be profiled, and what to do about it."""

import contextlib
import platform
import re
import shlex
from collections.abc import Sequence

from deepprof.binary.debug_files import DEBUG_FOLDERS_VARIABLE
from deepprof.binary.families import Family
from deepprof.binary.flags import COMPILE_FLAGS, GCC_FLAGS, RUST_FLAGS
from deepprof.binary.inlining import inlined_into
from deepprof.binary.matching import Match, every_match, find, other_forms, suggest
from deepprof.binary.module import Module
from deepprof.binary.names import demangle
from deepprof.binary.patterns import Fit, Pattern
from deepprof.binary.program import Program
from deepprof.binary.symbols import read_indirect
from deepprof.errors import DeepprofError, LaunchError
from deepprof.text import listing

_RECIPES = [
    f"clang {COMPILE_FLAGS}",
    *[f"gcc {GCC_FLAGS}"] * (platform.machine() == "x86_64"),
    f"RUSTC_BOOTSTRAP=1 rustc {RUST_FLAGS}",
]
REBUILD = "\n    ".join(["build it with one of", *_RECIPES])
LINK_STATICALLY = "link it with $(deepprof flags --link --static), and --compiler if not clang"
KEEP_OUT_OF_LINE = (
    "mark it __attribute__((noinline)) or #[inline(never)], or take a caller as the root"
)


def wrong_file(program: Program) -> DeepprofError | None:
    """For a file that only goes with a program."""
    path = program.executable.path
    if program.is_debug_file:
        return DeepprofError(
            f"{path} is a debug file, and has no code", "give the program that it was split from"
        )
    if program.is_loader:
        return DeepprofError(
            f"{path} is the dynamic loader, and a program that is started by it cannot be recorded",
            "give the program itself, with LD_LIBRARY_PATH in place of --library-path;",
            "patchelf --set-interpreter gives it another loader",
        )
    return None


def obstacle(program: Program) -> DeepprofError | None:
    """What keeps the runtime out of this program, whatever the root."""
    executable = program.executable
    if error := wrong_file(program):
        return error
    if executable.machine != platform.machine():
        return DeepprofError(
            f"{executable.path} is built for {executable.machine}, and this machine is "
            f"{platform.machine()}",
            "build it for this machine",
        )
    if program.uses_musl:
        return DeepprofError(
            f"{executable.path} uses musl, and the runtime needs glibc", "build it against glibc"
        )
    if program.unloadable:
        return LaunchError(
            127,
            f"{executable.path} cannot be loaded: {program.unloadable}",
            "install that, or set LD_LIBRARY_PATH",
        )
    if program.is_static and not executable.holds_runtime:
        return DeepprofError(
            f"{executable.path} is statically linked, so the runtime cannot be preloaded into it",
            f"{LINK_STATICALLY},",
            "or without -static (-static-libstdc++ and -static-libgcc are fine)",
        )
    if program.changes_user:
        return DeepprofError(
            f"{executable.path} is set-user-ID or set-group-ID, so the loader ignores LD_PRELOAD",
            "run a copy without those bits, or run deepprof as its owner",
        )
    if program.gains_capabilities:
        return DeepprofError(
            f"{executable.path} has file capabilities, so the loader ignores LD_PRELOAD",
            "run a copy, which has none, or run deepprof as root",
        )
    return None


def inlined_hosts(pattern: Pattern, modules: Sequence[Module]) -> list[str]:
    return [host for module in modules for host in inlined_into(pattern, module)]


def inlined_too(pattern: Pattern, modules: Sequence[Module]) -> str | None:
    """For a root that also exists by itself."""
    hosts = inlined_hosts(pattern, [m for m in modules if m.families != [Family.NAMED]])
    lines = [
        f"'{pattern.text}' is also inlined, and calls of those copies are not counted",
        *listing("inlined into", hosts, 5),
        KEEP_OUT_OF_LINE,
    ]
    return "\n  ".join(lines) if hosts else None


def no_sleds(module: Module) -> DeepprofError:
    return DeepprofError(f"{module.path} has no sleds", REBUILD)


def flags_like(module: Module) -> str:
    """For more of the sleds that it has."""
    if Family.XRAY not in module.families:
        return "-finstrument-functions" if Family.NAMED in module.families else GCC_FLAGS
    return RUST_FLAGS if module.is_rust else COMPILE_FLAGS


def not_allowed(match: Match) -> DeepprofError:
    """For a function whose sleds cannot do what is asked of them."""
    family = match.family or Family.XRAY
    return DeepprofError(
        f"{match.name.short} in {match.module.path} has {family.label}",
        f"those allow only {family.allows}; for more,",
        REBUILD,
    )


def without_sled(match: Match) -> DeepprofError:
    module, name = match.module, match.name.short
    if reason := module.design.refusals.get(match.address):
        return DeepprofError(
            f"{name} in {module.path} has no sled, and cannot be probed: {reason}",
            f"take one of its callers as the root, or {REBUILD}",
        )
    if match.has_sled:
        return not_allowed(match)
    if Family.PROBE in module.families:
        return DeepprofError(
            f"{name} in {module.path} is a part of another function, or the compiler's own",
            "take the function that leads to it",
        )
    if module.is_loader_or_runtime:
        return DeepprofError(
            f"{name} is in {module.path}, which never gets probes", "take a caller as the root"
        )
    return DeepprofError(
        f"{name} is in {module.path}, which has no sled for it and was given no probes",
        f"add --module {shlex.quote(module.file_name)}",
    )


def _listing_command(pattern: Pattern, module: Module) -> str:
    scope, _, last = pattern.text.partition("(")[0].rpartition("::")
    glob = f"{scope}::*" if scope else f"*{last[:4]}*"
    narrowing = (
        f" {shlex.quote(glob)}"
        if re.fullmatch(r"\*?[\w:]+\*", glob) and every_match(Pattern(glob), [module])
        else ""
    )
    return f"list them with: deepprof symbols {shlex.quote(module.path)}{narrowing}"


def defined_without_sled(pattern: Pattern, modules: Sequence[Module]) -> DeepprofError | None:
    _, matches = find(pattern, modules)
    return without_sled(matches[0]) if matches else None


def _indirect(pattern: Pattern, modules: Sequence[Module]) -> DeepprofError | None:
    for module in modules:
        with contextlib.suppress(DeepprofError), module.open() as elf:
            names = {name for name in read_indirect(elf) if pattern.identifier in name}
            # target_clones makes one too, and then its name stands for all the clones.
            if any(pattern.fit(name, demangle(name)) > Fit.WILDCARD for name in names) and not any(
                match.has_sled for match in find(pattern, [module])[1]
            ):
                return DeepprofError(
                    f"'{pattern.text}' in {module.file_name} is an IFUNC: it stands for one of "
                    "several functions, chosen for the processor",
                    "to count its calls, take a caller as the root and add --library-calls"
                    if ".so" in module.file_name
                    else "take the functions that its resolver chooses from, or a caller",
                )
    return None


def not_found(pattern: Pattern, modules: Sequence[Module]) -> DeepprofError:
    """For a pattern that names no function with a sled. The program's executable comes first."""
    if error := _indirect(pattern, modules):
        return error
    with_sleds = [module for module in modules if len(module.sleds)]
    if error := defined_without_sled(pattern, with_sleds) or defined_without_sled(pattern, modules):
        return error
    if pattern.place and pattern.place[0] not in ("", *(module.file_name for module in modules)):
        return DeepprofError(
            f"the program has no module called {pattern.place[0]}",
            *listing("it has", [module.file_name for module in modules], 8),
        )
    if pattern.place:
        return DeepprofError(
            f"no function begins at {pattern.text}",
            "give an address as the file has it, such as libfoo.so+0x1a2b",
        )
    if not modules:
        return DeepprofError(f"no function matches '{pattern.text}': no program was seen to run")
    return no_such_function(
        pattern, with_sleds or [m for m in modules if not m.is_language_runtime] or modules
    )


def no_such_function(pattern: Pattern, modules: Sequence[Module]) -> DeepprofError:
    if hosts := inlined_hosts(pattern, modules):
        return DeepprofError(
            f"'{pattern.text}' was inlined everywhere, so it has no sled",
            *listing("inlined into", hosts, 5),
            KEEP_OUT_OF_LINE,
        )
    near = listing("did you mean", suggest(pattern, modules))
    if others := other_forms(pattern, modules):
        return DeepprofError(
            f"no overload or instance matches '{pattern.text}'", *listing("there is", others)
        )
    stripped = [module for module in modules if module.symbols.stripped]
    if stripped and (not near or stripped[0] is modules[0]):
        return DeepprofError(
            f"{stripped[0].path} is stripped, and '{pattern.text}' is not among its exports",
            *near,
            "use a build that is not stripped, or put its debug file beside it (.gnu_debuglink),",
            f"under /usr/lib/debug, or in a folder named by {DEBUG_FOLDERS_VARIABLE};",
            "or set DEBUGINFOD_URLS, and install debuginfod-find; or give its address, as 0x1a2b",
        )
    unsure = not near and not modules[0].symbols.debug_path
    return DeepprofError(
        f"no function matches '{pattern.text}' in {modules[0].path}",
        *near,
        *(
            ["if it is in the source, it was probably inlined: a plain -g build would tell"]
            * unsure
        ),
        _listing_command(pattern, modules[0]),
    )


def never_called(pattern: Pattern, modules: Sequence[Module]) -> DeepprofError:
    if error := _indirect(pattern, modules):
        return error
    if hosts := inlined_hosts(pattern, modules):
        return DeepprofError(
            f"'{pattern.text}' was never called: its callers have inlined it",
            *listing("inlined into", hosts, 5),
            KEEP_OUT_OF_LINE,
        )
    unsure = not any(module.symbols.debug_path for module in modules)
    return DeepprofError(
        f"'{pattern.text}' was never called",
        "give the program input that reaches it, or take another root",
        *([f"if it did run, its callers have inlined it: {KEEP_OUT_OF_LINE}"] * unsure),
    )
