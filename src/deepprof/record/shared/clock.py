"""The clock that the runtime reads, and what its ticks are worth."""

import os
import platform
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepprof.record.shared.layout import runtime

CLOCK_VARIABLE = "DEEPPROF_CLOCK"
# A reading is good to some 100 ns, so this gives the rate to one part in 100,000.
_CALIBRATION_SECONDS = 0.02
_LONGEST_NS = 2.0**52


def _clock_source(name: str) -> list[str]:
    try:
        return Path("/sys/devices/system/clocksource/clocksource0", name).read_text().split()
    except OSError:
        return []


def counter_is_reliable() -> bool:
    """Whether the cycle counter ticks evenly, and the kernel has found the cores' in step."""
    if os.environ.get(CLOCK_VARIABLE, "").lower() == "monotonic":
        return False
    if platform.machine() == "aarch64":
        return _clock_source("current_clocksource") == ["arch_sys_counter"]
    try:
        with open("/proc/cpuinfo", encoding="ascii", errors="replace") as lines:
            flags = next((line for line in lines if line.startswith("flags")), "").split()
    except OSError:
        return False
    steady = {"constant_tsc", "nonstop_tsc", "tsc"} <= {*flags}
    return steady and "tsc" in _clock_source("available_clocksource")


def _reading(tries: int = 50) -> tuple[int, int]:
    """The counter and CLOCK_MONOTONIC at one moment: the try that was disturbed least."""
    counter, now = runtime.deepprof_counter, time.monotonic_ns
    readings = [(now(), counter(), now()) for _ in range(tries)]
    before, ticks, after = min(readings, key=lambda three: three[2] - three[0])
    return ticks, (before + after) // 2


class Clock:
    def __init__(self) -> None:
        self.use_counter = counter_is_reliable()
        self.ns_per_tick = 1.0
        if self.use_counter:
            first_ticks, first_ns = _reading()
            time.sleep(_CALIBRATION_SECONDS)
            ticks, ns = _reading()
            self.ns_per_tick = (ns - first_ns) / (ticks - first_ticks)
        self.start_run()

    def start_run(self) -> None:
        """Timelines count from here."""
        self.origin, self.started = self.ticks(), datetime.now(UTC)

    @property
    def name(self) -> str:
        return "cycle counter" if self.use_counter else "clock_gettime"

    def ticks(self) -> int:
        return int(runtime.deepprof_counter()) if self.use_counter else time.monotonic_ns()

    def reading(self) -> tuple[int, int]:
        """Ticks and CLOCK_MONOTONIC at one moment."""
        return _reading(tries=5) if self.use_counter else (now := time.monotonic_ns(), now)

    def ns(self, ticks: Any) -> NDArray[np.int64]:
        """Rounded down, so that children still fit in their parent."""
        exact = np.asarray(ticks, np.float64) * self.ns_per_tick
        return np.asarray(np.clip(exact, 0, _LONGEST_NS), np.int64)
