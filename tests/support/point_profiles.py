"""A profile that holds points and hits, and no calls."""

from dataclasses import replace

from fleet_profiles import flat

from deepprof.model.instrumentation import Hit, Instrumentation, Point, Stack, Symbol
from deepprof.model.profile import Tables

HELD = Instrumentation(
    [Symbol(1, "_Z1fi", "f(int)", "/bin/p"), Symbol(2, "g", "g", "/bin/p")],
    [
        Point(0, 1, "f", "profile", "EntryAndExit", "f(int)", []),
        Point(1, 2, "g", "log", "Entry", "g", ["system.symbols"], removed=True),
        Point(2, 2, "g", "sleep", "Exit", "g", ["0.1", "0.2"], under="f", query_id="q1"),
    ],
    [Stack(["f(int)", "main"], ["p.c:3", ""]), Stack(["g", "f(int)"], ["p.c:1", "p.c:4"])],
    [
        Hit(0, False, 1000, -1, 7, 8, "worker", 1, "q1", 0),
        Hit(1, False, 2000, -1, 7, 8, "worker", 1, "q1", 1),
        Hit(2, True, 3000, -1, 7, 8, "worker", 0, "q1", 1),
        Hit(0, True, 5500, 4500, 7, 8, "worker", 0, "q1", 0),
        Hit(0, True, 6000, -1, 7, 9, "other", -1, "", 0),
    ],
)


def with_points(held=HELD, **run):
    return replace(flat("root()", **run), roots=[], tables=Tables(), instrumentation=held)
