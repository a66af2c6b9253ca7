"""Answering the runtime when it loads a file: where that file's sleds are, and which are roots."""

import os
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepprof.binary.elf import FileIdentity, Records
from deepprof.binary.module import Module
from deepprof.binary.sites import SiteKind
from deepprof.errors import DeepprofError
from deepprof.record.channel import Channel, futex_wait, futex_wake
from deepprof.record.layout import RUNTIME_PATH, ffi, runtime, struct
from deepprof.record.selection import Selection

_LONGEST_PATH = 8192


def plan_base(module: Module) -> int:
    return int(module.sites["address"][0])


def _tail_callees(sites: Records, chosen: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The chosen sites, and those of every function that their tail calls lead to."""
    while True:
        more = chosen | np.isin(sites["function"], sites["target"][chosen & (sites["target"] != 0)])
        if more.sum() == chosen.sum():
            return chosen
        chosen = more


def make_plan(module: Module, selection: Selection, root_alone: bool) -> bytes:
    sites = module.sites
    if int(sites["address"][-1]) - plan_base(module) >= 2**31:
        raise DeepprofError(f"{module.path} has more than 2 GB of code, which is the limit")
    kinds = np.zeros(max(SiteKind) + 1, np.uint8)
    for kind in SiteKind:
        kinds[kind] = getattr(runtime, f"DP_SLED_{kind.name}")
    in_plt = sites["function"] == 0
    root = np.isin(sites["function"], [match.address for match in selection.roots_in(module)])
    excluded = np.isin(sites["function"], [m.address for m in selection.excluded_in(module)])
    # An invocation timed at the root alone runs with the other sleds off, and must still be seen to
    # end: in a function that it jumps to, or by an exception.
    always = root | (in_plt & root.any() & root_alone)
    if root_alone:
        always |= _tail_callees(sites, root) & (sites["kind"] != SiteKind.ENTRY)

    sleds = np.zeros(len(sites), struct("dp_sled"))
    sleds["offset"] = sites["address"] - plan_base(module)
    sleds["extent"] = sites["extent"]
    sleds["kind"] = kinds[sites["kind"]]
    sleds["role"] = (
        root * runtime.DP_ROLE_ROOT
        | excluded * runtime.DP_ROLE_EXCLUDED
        | always * runtime.DP_ROLE_ALWAYS_ON
    )
    sleds["ordinal"][in_plt] = np.arange(in_plt.sum())
    head = ffi.new("struct dp_plan *", [plan_base(module), len(sleds), bool(root.any())])
    return bytes(ffi.buffer(head)) + sleds.tobytes()


class PlanServer(threading.Thread):
    """The program waits for each answer, so this has a thread of its own."""

    def __init__(
        self, channel: Channel, selection: Selection, root_alone: bool, say: Callable[[str], None]
    ) -> None:
        super().__init__(name="plans", daemon=True)
        self.modules: dict[int, Module] = {}
        """By their index in the shared header."""
        self.problems: list[str] = []
        self.module_at: Callable[[int], Module | None] = lambda _: None
        """Finds the file at an address of a process that was attached to."""
        self.on_doorbell: Callable[[], None] = lambda: None
        self._channel, self._selection, self._root_alone, self._say = (
            channel,
            selection,
            root_alone,
            say,
        )
        self._known = {module.identity: module for module in selection.modules}
        self._answered: set[int] = set()
        self._stopping = False

    def run(self) -> None:
        header = self._channel.header
        while not self._stopping:
            rung = header.doorbell
            self.on_doorbell()
            for index in range(min(header.module_count, runtime.DP_MAX_MODULES)):
                request = header.modules[index]
                if index not in self._answered and request.state == runtime.DP_MODULE_ASKED:
                    self._answered.add(index)
                    self._answer(index, request)
            futex_wait(ffi.addressof(header[0], "doorbell"), rung, 1)

    def stop(self) -> None:
        self._stopping = True
        header = self._channel.header
        header.doorbell = (header.doorbell + 1) % 2**32
        futex_wake(ffi.addressof(header[0], "doorbell"))
        self.join()

    def _answer(self, index: int, request: Any) -> None:
        try:
            module = self._module(request)
            if module:
                self.modules[index] = module
            if module and len(module.sites):
                plan = make_plan(module, self._selection, self._root_alone)
                request.plan_at, request.plan_bytes = self._channel.add(plan), len(plan)
                if not request.plan_at:
                    raise DeepprofError(f"there is no shared memory left for {module.path}")
        except (DeepprofError, OSError, MemoryError) as error:
            self.problems.append(f"calls in a module were not recorded: {error}")
        finally:
            request.state = runtime.DP_MODULE_ANSWERED
            futex_wake(ffi.addressof(request, "state"))

    def _module(self, request: Any) -> Module | None:
        if request.address:
            module = self.module_at(request.address)
            return module and (self._known.get(module.identity) or self._learn(module))
        identity = FileIdentity(request.device, request.inode, request.size, request.modified_ns)
        if identity not in self._known:
            text = self._channel.read(request.path_at, _LONGEST_PATH).partition(b"\0")[0]
            return self._learn(_open(os.fsdecode(text), request.pid, identity))
        return self._known[identity]

    def _learn(self, module: Module) -> Module:
        self._known[module.identity] = module
        if module.path != RUNTIME_PATH:
            for message in self._selection.add([module]):
                self._say(message)
        return module


def _open(path: str, pid: int, identity: FileIdentity) -> Module:
    """The process may see other files than we do, or have deleted this one."""
    process = f"/proc/{pid}"
    for place in (
        path,
        f"{process}/root{path}",
        f"{process}/exe",
        f"{process}/fd/{os.path.basename(path)}",
    ):
        try:
            if FileIdentity.of(os.stat(place)) == identity:
                return Module(place, shown_as=os.path.normpath(path))
        except OSError:
            continue
    raise DeepprofError(f"{path} has been replaced since the program loaded it, or is out of reach")
