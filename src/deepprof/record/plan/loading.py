"""Answering the runtime each time that a process loads a file."""

import abc
import os
import threading
from collections.abc import Callable, Iterable
from contextlib import closing
from typing import Any

from deepprof.binary.elf import FileIdentity
from deepprof.binary.module import Module
from deepprof.errors import DeepprofError
from deepprof.model.warnings import warning
from deepprof.record.process.target import Target
from deepprof.record.shared.channel import Channel, futex_wait, futex_wake
from deepprof.record.shared.layout import RUNTIME_PATH, ffi, runtime

_LONGEST_PATH = 8192


class ModuleServer(threading.Thread, abc.ABC):
    """The program waits for each answer, so this has a thread of its own."""

    def __init__(self, channel: Channel, known: Iterable[Module]) -> None:
        super().__init__(name="plans", daemon=True)
        self.modules: dict[int, Module] = {}
        """By their index in the shared header."""
        self.problems: list[str] = []
        self.module_at: Callable[[int], Module | None] = lambda _: None
        """Finds the file at an address of a process that was attached to."""
        self.own_pid = 0
        """Of that process, if children that it forks may ask too."""
        self.on_doorbell: Callable[[], None] = lambda: None
        self._channel = channel
        self._known = {module.identity: module for module in known}
        self._answered: set[int] = set()
        self._stopping = False

    @abc.abstractmethod
    def learn(self, module: Module, pid: int) -> None:
        """Of each file that was not known at the start, before its plan is made."""

    @abc.abstractmethod
    def plan(self, index: int, module: Module, request: Any) -> bytes:
        """Nothing if it has nothing to patch. `request` is its dp_module."""

    @abc.abstractmethod
    def put_in_wide_probes(self, target: Target) -> None:
        """In a process that was running as the plans were made."""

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

    def publish(self, index: int) -> None:
        module, request = self.modules[index], self._channel.header.modules[index]
        if plan := self.plan(index, module, request):
            request.plan_bytes = len(plan)
            request.plan_at = self._channel.add(plan)
            if not request.plan_at:
                raise DeepprofError(f"there is no shared memory left for {module.path}")

    def _answer(self, index: int, request: Any) -> None:
        try:
            if module := self._module(request):
                self.modules[index] = module
                self.publish(index)
        except Exception as error:  # noqa: BLE001 - the program waits for the later answers
            self.problems.append(warning("module_unread", diagnosis=str(error)))
        finally:
            request.state = runtime.DP_MODULE_ANSWERED
            futex_wake(ffi.addressof(request, "state"))

    def _module_at(self, pid: int, address: int) -> Module | None:
        if self.own_pid in (0, pid):
            return self.module_at(address)
        with closing(Target(pid)) as child:
            return child.module_at(address)

    def _module(self, request: Any) -> Module | None:
        if request.address:
            module = self._module_at(request.pid, request.address)
            return module and (self._known.get(module.identity) or self._learn(module, request.pid))
        identity = FileIdentity(request.device, request.inode, request.size, request.modified_ns)
        if identity not in self._known:
            text = self._channel.read(request.path_at, _LONGEST_PATH).partition(b"\0")[0]
            return self._learn(_open(os.fsdecode(text), request.pid, identity), request.pid)
        return self._known[identity]

    def _learn(self, module: Module, pid: int) -> Module:
        self._known[module.identity] = module
        if module.path != RUNTIME_PATH:
            self.learn(module, pid)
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
