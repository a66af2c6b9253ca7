"""The families of sleds that compilers leave, and what each allows."""

import enum


class Ability(enum.Flag):
    ENTRY_POINTS = enum.auto()
    EXIT_POINTS = enum.auto()
    TREES = enum.auto()
    ENDS = enum.auto()
    """Its calls are seen to end, as those of a root have to be."""


class Family(enum.IntEnum):
    XRAY = 0
    GCC = enum.auto()
    """`-mfentry` with `-minstrument-return=nop5`."""
    ENTRY_ONLY = enum.auto()
    """`-fpatchable-function-entry`, or `-mfentry` alone."""
    NAMED = enum.auto()
    """`-finstrument-functions`."""
    PROBE = enum.auto()
    """No compiler's: deepprof's own jumps, over the function's instructions."""
    XRAY_ENTRY = enum.auto()
    """XRay's, in a function whose returns have none."""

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
    Family.NAMED: ("-finstrument-functions calls", Ability.TREES | Ability.ENDS),
    Family.PROBE: ("probes", ~Ability(0)),
    Family.XRAY_ENTRY: ("XRay sleds without exits", Ability.ENTRY_POINTS | Ability.TREES),
}
