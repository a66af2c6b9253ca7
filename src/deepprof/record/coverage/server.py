"""Giving each module that the runtime asks about its probes, and reading their counters."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from deepprof.binary.elf import FileIdentity
from deepprof.binary.module import Module
from deepprof.binary.probes.machines import MACHINES
from deepprof.binary.probes.placement import Placement, Wanted
from deepprof.binary.probes.survey import survey
from deepprof.errors import DeepprofError
from deepprof.model.warnings import warning
from deepprof.record.coverage.assembling import Assembled, assemble
from deepprof.record.coverage.scope import Scope
from deepprof.record.plan.loading import ModuleServer
from deepprof.record.process.pausing import PAUSED, WideProbes, put_in_stopped
from deepprof.record.process.target import Target
from deepprof.record.shared.channel import Channel

_GAP = "some process ran without its module's probes"
_CHANGED = "its code in memory is not as in the file, as under a debugger"


class Reading(NamedTuple):
    """Of one function's probe."""

    number: int
    """Of calls, or 1 for a hit."""
    reason: str
    """Why that may be less than was wanted."""


class Design(NamedTuple):
    placements: list[Placement]
    """One for each of the module's chosen entries."""
    probed: list[Placement]
    assembled: Assembled


class Designs:
    """Each is made once, however many processes load the file."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self._made: dict[tuple[FileIdentity, bool], Design] = {}

    def of(self, module: Module, running: bool) -> Design | None:
        """None if no function of it is wanted."""
        entries, key = self.scope.chosen.get(module), (module.identity, running)
        if entries and key not in self._made and module.machine in MACHINES:
            placements = survey(module, entries, Wanted(self.scope.counts, running))
            probed = [placement for placement in placements if placement.site]
            machine = MACHINES[module.machine]
            self._made[key] = Design(placements, probed, assemble(probed, machine))
        return self._made.get(key)


@dataclass
class Probed:
    """One module, in all the processes that share its counters."""

    module: Module
    design: Design
    shared: Any
    """Its dp_module."""
    counters_at: int
    left_out: dict[int, str] = field(default_factory=dict)
    """The probes that have yet to be put in by stopping the process, and why."""


def _wide_probes(probed: Probed) -> WideProbes:
    numbers = sorted(probed.left_out)
    rows = probed.design.assembled.probes[numbers]
    return WideProbes(
        rows["site"].astype(np.int64) + probed.shared.address - probed.module.first_address,
        rows["stub"].astype(np.int64) + probed.shared.stubs_address,
        rows["original"],
        rows["checked"].astype(np.int64),
        np.array([sum(1 << at for at in probed.design.probed[n].pauses) for n in numbers]),
    )


class ProbeServer(ModuleServer):
    def __init__(self, channel: Channel, designs: Designs) -> None:
        super().__init__(channel, designs.scope.modules)
        self.probed: list[Probed] = []
        self.longest_stop = 0.0
        self._designs = designs

    def learn(self, module: Module, pid: int) -> None:
        self._designs.scope.add([module])

    def plan(self, index: int, module: Module, request: Any) -> bytes:
        running = bool(request.running)
        if not (design := self._designs.of(module, running)):
            return b""
        at = self._channel.reserve(design.assembled.counter_bytes)
        if not at:
            raise DeepprofError(f"there is no shared memory left for {module.path}")
        waiting = [i for i, placement in enumerate(design.probed) if running and placement.pauses]
        left_out = dict.fromkeys(waiting, "the process could not be stopped to put its probe in")
        self.probed.append(Probed(module, design, request, at, left_out))
        return design.assembled.as_plan(at) if design.probed else b""

    def put_in_wide_probes(self, target: Target) -> None:
        waiting = [one for one in self.probed if one.left_out and one.shared.stubs_address]
        wide = [_wide_probes(probed) for probed in waiting]
        try:
            self.longest_stop = put_in_stopped(target, wide) if wide else 0.0
        except OSError as error:
            self.problems.append(warning("not_stopped", pid=target.pid, reason=str(error.strerror)))
        for probed, probes in zip(waiting, wide, strict=True):
            numbers = np.array(sorted(probed.left_out))
            probed.left_out |= dict.fromkeys(numbers[probes.is_paused].tolist(), PAUSED)
            for number in numbers[~probes.is_out].tolist():
                del probed.left_out[number]

    def _readings(self, probed: Probed) -> Iterator[Reading]:
        assembled, shared = probed.design.assembled, probed.shared
        counters = self._channel.read(probed.counters_at, assembled.counter_bytes)
        sums, missed = assembled.counted(counters)
        gap = _GAP * bool(shared.gaps or not shared.stubs_address)
        probes = enumerate(zip(sums.tolist(), missed.tolist(), strict=True))
        for placement in probed.design.placements:
            if placement.site:
                index, (number, changed) = next(probes)
                reason = gap or _CHANGED * changed or probed.left_out.get(index, "")
                yield Reading(number, reason or placement.reason * bool(number))
            else:
                yield Reading(0, placement.reason)

    def readings(self) -> Iterator[tuple[Module, list[Reading]]]:
        """A module may come more than once."""
        for probed in list(self.probed):
            yield probed.module, list(self._readings(probed))
