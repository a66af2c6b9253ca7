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
from deepprof.record.shared.arena import Arena, CorruptError
from deepprof.record.shared.channel import Channel, futex_wait, futex_wake
from deepprof.record.shared.layout import RUNTIME_PATH, ffi, runtime

_LONGEST_PATH = 8192
_MOST_LOAD_BYTES = 64 << 20


class ModuleServer(threading.Thread, abc.ABC):
    """The program waits for each answer, so this has a thread of its own."""

    def __init__(self, channel: Channel, known: Iterable[Module]) -> None:
        super().__init__(name="plans", daemon=True)
        self.modules: dict[int, Module] = {}
        """By their index in the shared header."""
        self.problems: list[str] = []
        self.outer_pid: Callable[[int], int] = lambda pid: pid
        """For processes in another pid namespace, which has numbers of its own."""
        self.records: dict[int, int] = {}
        """By pid, where the dp_process of each that was attached to is."""
        self.on_doorbell: Callable[[], None] = lambda: None
        self._channel = channel
        self._known = {module.identity: module for module in known}
        self.opened = dict(self._known)
        """The files that have been read, which each Target adds to."""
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

    def placed(self, target: Target) -> dict[int, tuple[int, int]]:
        """By module with probes: its address in that process, and that of its trampolines."""
        arena = Arena(self._channel.read, _MOST_LOAD_BYTES)
        try:
            record = arena.record("dp_process", self.records.get(target.pid, 0))
            loads = arena.items("dp_load", record["newest_loads"])
        except CorruptError:
            return {}
        return {
            index: (start, trampolines)
            for index, start, trampolines in loads[["module", "start", "trampolines"]].tolist()
            if trampolines and index in self.modules
        }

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

    def _module(self, request: Any) -> Module | None:
        if request.address:
            with closing(Target(self.outer_pid(request.pid), self.opened)) as target:
                module = target.module_at(request.address)
            return module and (self._known.get(module.identity) or self._learn(module, target.pid))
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
                return Module(place, os.path.normpath(path), f"{process}/root")
        except OSError:
            continue
    raise DeepprofError(f"{path} has been replaced since the program loaded it, or is out of reach")
