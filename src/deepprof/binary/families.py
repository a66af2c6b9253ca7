"""The families of sleds that compilers leave, and what each allows."""

import enum


class Ability(enum.Flag):
    ENTRY_POINTS = enum.auto()
    EXIT_POINTS = enum.auto()
    TREES = enum.auto()


class Family(enum.IntEnum):
    XRAY = 0
    GCC = enum.auto()
    """`-mfentry` with `-minstrument-return=nop5`."""
    ENTRY_ONLY = enum.auto()
    """`-fpatchable-function-entry`, `-mfentry` alone, or XRay without its exit sleds."""
    NAMED = enum.auto()
    """`-finstrument-functions`."""
    PROBE = enum.auto()
    """No compiler's: deepprof's own jumps, over the function's instructions."""

    @property
    def label(self) -> str:
        return _TRAITS[self][0]

    @property
    def abilities(self) -> Ability:
        return _TRAITS[self][1]

    @property
    def allows(self) -> str:
        points = "points" if Ability.EXIT_POINTS in self.abilities else "ENTRY points"
        words = ["trees"] * (Ability.TREES in self.abilities)
        words += [points] * (Ability.ENTRY_POINTS in self.abilities)
        return f"{', '.join(words)}, coverage and counts"


_TRAITS = {
    Family.XRAY: ("XRay sleds", ~Ability(0)),
    Family.GCC: ("gcc's entry and exit sleds", ~Ability(0)),
    Family.ENTRY_ONLY: ("entry sleds alone", Ability.ENTRY_POINTS),
    Family.NAMED: ("-finstrument-functions calls", Ability.TREES),
    Family.PROBE: ("probes", ~Ability(0)),
}
