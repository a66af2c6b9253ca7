"""Telling the runtime where a file's sleds are, and which are roots."""

import threading
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from deepprof.binary.elf import Records
from deepprof.binary.module import Module
from deepprof.record.plan.loading import ModuleServer
from deepprof.record.plan.module_plan import Choices, as_plan, planned_sleds
from deepprof.record.plan.selection import Selection
from deepprof.record.shared.channel import Channel
from deepprof.record.shared.layout import struct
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
        return as_plan(module, sleds, self._options.patch_all)

    def learn(self, module: Module) -> None:
        for message in self._selection.add([module]):
            self._say(message)
        self.on_module(module)
