"""Answering the runtime when it loads a file: where that file's sleds are, and which are roots."""

import os
import threading
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from deepprof.binary.elf import FileIdentity, Records
from deepprof.binary.module import Module
from deepprof.errors import DeepprofError
from deepprof.record.channel import Channel, futex_wait, futex_wake
from deepprof.record.layout import RUNTIME_PATH, ffi, runtime, struct
from deepprof.record.planning import Wishes, as_plan, planned_sleds
from deepprof.record.selection import Selection

_LONGEST_PATH = 8192


class PlanServer(threading.Thread):
    """The program waits for each answer, so this has a thread of its own."""

    def __init__(
        self, channel: Channel, selection: Selection, root_alone: bool, say: Callable[[str], None]
    ) -> None:
        super().__init__(name="plans", daemon=True)
        self.modules: dict[int, Module] = {}
        """By their index in the shared header."""
        self.problems: list[str] = []
        self.lock = threading.RLock()
        """Held while a plan is made, so that wishes change only between plans."""
        self.wishes: Callable[[Module, Wishes], Wishes] = lambda _, own: own
        """Adds the points to what the selection wants."""
        self.on_module: Callable[[Module], None] = lambda _: None
        """For each that the selection did not start with, before its plan is made."""
        self._planned: dict[int, Records] = {}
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

    def _sleds(self, module: Module) -> Records:
        roots, excluded = (
            {match.address for match in found(module)}
            for found in (self._selection.roots_in, self._selection.excluded_in)
        )
        wishes = self.wishes(module, Wishes(roots, excluded, {}, (), ()))
        return planned_sleds(module, wishes, self._root_alone)

    def changes(self, modules: Collection[Module]) -> Records:
        """What these modules' plans need, to be as they would be made now."""
        found = [np.zeros(0, struct("dp_change"))]
        with self.lock:
            for index, old in self._planned.items():
                if self.modules[index] in modules:
                    new = self._planned[index] = self._sleds(self.modules[index])
                    places = np.flatnonzero(new != old)
                    rows = np.zeros(len(places), struct("dp_change"))
                    rows["module"], rows["sled"] = index, places
                    rows["role"], rows["ordinal"] = new["role"][places], new["ordinal"][places]
                    found.append(rows)
        return np.concatenate(found)

    def _answer(self, index: int, request: Any) -> None:
        try:
            module = self._module(request)
            if module:
                self.modules[index] = module
            if module and (tags := module.tag_section):
                request.tag_words_address, request.tag_word_count = tags.address, tags.size // 8
            if module and len(module.sites):
                with self.lock:
                    sleds = self._planned[index] = self._sleds(module)
                plan = as_plan(module, sleds)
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
            self.on_module(module)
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
