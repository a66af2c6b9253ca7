"""Telling the runtime where a file's sleds are, and which are roots."""

import contextlib
import os
import threading
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from deepprof.binary.elf import FileIdentity, Records
from deepprof.binary.module import Module
from deepprof.errors import DeepprofError
from deepprof.record.plan.loading import ModuleServer
from deepprof.record.plan.module_plan import Choices, as_plan, plan_base, planned_sleds
from deepprof.record.plan.selection import Selection
from deepprof.record.plan.trampolines import pads_of, wide_probes
from deepprof.record.process.pausing import PAUSED, put_in_stopped, take_out_pads
from deepprof.record.process.target import Target
from deepprof.record.shared.channel import Channel
from deepprof.record.shared.layout import ffi, struct
from deepprof.record.shared.options import Options


class PlanServer(ModuleServer):
    def __init__(
        self, channel: Channel, selection: Selection, options: Options, say: Callable[[str], None]
    ) -> None:
        super().__init__(channel, selection.modules)
        self.lock = threading.RLock()
        """Held while a plan is made, so that choices change only between plans."""
        self.choices: Callable[[Module, Choices], Choices] = lambda _, own: own
        """Adds the points to what the selection wants."""
        self.on_module: Callable[[Module], None] = lambda _: None
        """For each that the selection did not start with, before its plan is made."""
        self._planned: dict[int, Records] = {}
        self._selection, self._options, self._say = selection, options, say

    def _sleds(self, module: Module) -> Records:
        roots, excluded = (
            {match.address for match in found(module)}
            for found in (self._selection.roots_in, self._selection.excluded_in)
        )
        choices = self.choices(module, Choices(roots, excluded, {}, (), ()))
        choices = choices._replace(subjects=self._selection.subjects.functions_in(module))
        return planned_sleds(module, choices, self._options.times_roots_alone)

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

    def plan(self, index: int, module: Module, request: Any) -> bytes:
        if tags := module.tag_section:
            request.tag_words_address, request.tag_word_count = tags.address, tags.size // 8
        if not len(module.sites):
            return b""
        with self.lock:
            sleds = self._planned[index] = self._sleds(module)
            self._selection.probing.planned.add(module)
        subjects = self._selection.subjects.packed(module, plan_base(module))
        return as_plan(module, sleds, self._options.patch_all, subjects)

    def learn(self, module: Module, pid: int) -> None:
        """A root in this module may need probes in some that were loaded before it."""
        selection, probing = self._selection, self._selection.probing
        probing.executable, probing.running = None, set()
        with contextlib.suppress(OSError):
            executable = FileIdentity.of(os.stat(f"/proc/{pid}/exe"))
            own = (known for known in (module, *selection.modules) if known.identity == executable)
            probing.executable = next(own, None)
            if len(os.listdir(f"/proc/{pid}/task")) > 1:
                probing.running = set(selection.modules)
        for message in selection.add([module], may_turn_up=True):
            self._say(message)
        self.on_module(module)
        for index, earlier in list(self.modules.items()):
            if index not in self._planned and len(earlier.sites):
                self.publish(index)

    def put_in_wide_probes(self, target: Target) -> None:
        waiting = {
            index: wide_probes(self.modules[index], *addresses)
            for index, addresses in self.placed(target).items()
            if self._channel.header.modules[index].running
            and self.modules[index].design.jumps["pauses"].any()
        }
        reason = PAUSED
        try:
            if waiting:
                put_in_stopped(target, list(waiting.values()))
        except OSError as error:
            reason = f"the process could not be stopped for a moment ({error.strerror})"
        for index, probes in waiting.items():
            module, request = self.modules[index], self._channel.header.modules[index]
            if probes.is_out.any():
                with self.lock:
                    module.leave_out(
                        np.flatnonzero(module.design.jumps["pauses"])[probes.is_out], reason
                    )
                    sleds = self._planned[index] = self._sleds(module)
                at = request.plan_at + ffi.sizeof("struct dp_plan")
                os.pwrite(self._channel.descriptor, sleds.tobytes(), at)

    def take_out_pads(self, target: Target) -> None:
        """After the recording. Without ptrace they stay, in bytes that never run."""
        found = [
            pads_of(self.modules[index], *addresses)
            for index, addresses in self.placed(target).items()
            if len(self.modules[index].design.padding)
        ]
        if found:
            with contextlib.suppress(OSError, DeepprofError):
                take_out_pads(target, *map(np.concatenate, zip(*found, strict=True)))
