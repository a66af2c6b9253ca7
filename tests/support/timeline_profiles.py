"""Made-up timelines, for the tests of the chrome export."""

from dataclasses import replace

import numpy as np

from deepprof.model.profile import CALL, SWITCH, TIMELINE, table

# root calls a and b, and a calls c.
NAMES, PARENTS = ["root", "a", "b", "c"], [-1, 0, 0, 1]


def with_timelines(profile, calls=(), switches=(), **columns):
    """Every timeline has the same calls and switches."""
    timelines = table(TIMELINE, **columns)
    timelines["call_count"], timelines["switch_count"] = len(calls), len(switches)
    tables = replace(
        profile.tables,
        timelines=timelines,
        calls=np.array(list(calls) * len(timelines), CALL),
        switches=np.array(list(switches) * len(timelines), SWITCH),
    )
    return replace(profile, tables=tables)
