"""The placements of one module's probes."""

from collections.abc import Sequence

from deepprof.binary.image import Image
from deepprof.binary.module import Module
from deepprof.binary.probes.entries import Entry
from deepprof.binary.probes.machines import MACHINES
from deepprof.binary.probes.placement import LOOPS, Placement, Wanted
from deepprof.binary.reach import reach
from deepprof.binary.sites import Form, SiteKind
from deepprof.errors import DeepprofError

_V8_BUILTIN = "Builtins_"


def _exception(module: Module, entry: Entry, resolvers: set[int]) -> str:
    if entry.address in resolvers:
        return "the loader calls it before any probe is in"
    if entry.symbol >= 0 and module.symbols.names[entry.symbol].startswith(_V8_BUILTIN):
        return "V8 runs a copy of it"
    if module.holds_runtime and not (entry.symbol < 0 or module.has_sled[entry.symbol]):
        return "it has no sled, and in a static program may run before any probe is in"
    return ""


def survey(module: Module, entries: Sequence[Entry], wanted: Wanted) -> list[Placement]:
    with module.open() as elf:
        if elf.identity != module.identity:
            raise DeepprofError(f"{module.path} has been replaced since the program loaded it")
        image = Image(elf, module.symbols)
        if obstacle := image.obstacle():
            return [Placement(reason=obstacle)] * len(entries)
        if module.file_name.startswith("ld-"):
            return [Placement(reason="it is the loader's, which the runtime needs")] * len(entries)
        sleds = module.sites[module.sites["kind"] == SiteKind.ENTRY]
        placements = MACHINES[module.machine].place(image, entries, sleds, wanted)
        resolvers = image.resolvers()
        if resolvers and module.machine == "x86_64":
            resolvers |= {span.start for span in reach(module.symbols, resolvers, image.code_at)}
    if wanted.counts:
        looping = set(module.sites["function"][module.sites["form"] == Form.LOOP].tolist())
        placements = [
            one._replace(reason=LOOPS, moved=None) if entry.address in looping else one
            for entry, one in zip(entries, placements, strict=True)
        ]
    exceptions = (_exception(module, entry, resolvers) for entry in entries)
    return [
        Placement(reason=reason) if reason else placement
        for reason, placement in zip(exceptions, placements, strict=True)
    ]
