"""The background work of a long run: freeing ended processes' memory, saving, showing progress."""

import os
import threading
import time
from collections.abc import Callable

from deepprof.record.recording import Recording

_TICK_SECONDS = 0.25
# The rings of context switches and spans are read more often, aiming to find them this full.
_SHORTEST_PAUSE, _LONGEST_PAUSE, _WANTED_FILL = 0.004, 0.02, 0.2
_UNWATCHED_PAUSE = 0.125
_BETWEEN_LOOKS_AT_SLEEPERS = 0.005
SAVE_SECONDS = 3.0
# A large profile is saved less often, so that it takes at most this share of a core.
LARGEST_SHARE = 0.1
# Under a budget, the program comes first when every core is busy. What is then lost from the rings
# is made up from the rest.
_NICENESS = 12


class Autosave(threading.Thread):
    def __init__(
        self,
        recording: Recording,
        say: Callable[[str], None],
        progress: Callable[[float, int], None] | None,
    ) -> None:
        super().__init__(name="autosave", daemon=True)
        self._recording, self._say, self._progress = recording, say, progress
        self._stopping = self._complained = False
        self._pause = _SHORTEST_PAUSE

    def _wait(self, seconds: float) -> bool:
        """False once the run is over."""
        due = time.monotonic() + seconds
        recording = self._recording
        while (left := due - time.monotonic()) > 0:
            looks = recording.has_sleepers and left > _BETWEEN_LOOKS_AT_SLEEPERS
            if recording.awake.wait(_BETWEEN_LOOKS_AT_SLEEPERS if looks else left):
                recording.awake.clear()
                break
            if looks:
                with recording.lock:
                    recording.look_at_sleepers()
        return not self._stopping

    def _await_tick(self) -> bool:
        """False once the run is over."""
        due = time.monotonic() + _TICK_SECONDS
        while (left := due - time.monotonic()) > 0:
            if not self._wait(min(self._pause, left)):
                return False
            with self._recording.lock:
                before = time.thread_time()
                fill = self._recording.read_rings()
                cost = time.thread_time() - before
            wanted = self._pause * _WANTED_FILL / max(fill, _WANTED_FILL / 2)
            # Looking at many threads is slow, and is rationed unless the rings are filling up.
            # The pause grows by steps, or one slow reading would let them overflow.
            rationed = cost if fill > _WANTED_FILL else min(cost / LARGEST_SHARE, 2 * self._pause)
            longest = min(self._recording.seconds_unwatched(), _UNWATCHED_PAUSE) or _LONGEST_PAUSE
            self._pause = max(min(wanted, longest), _SHORTEST_PAUSE, rationed)
        return True

    def run(self) -> None:
        if budget := self._recording.budget:
            os.nice(_NICENESS)  # on Linux, of this thread alone
        share = min(budget.own_share / 2, LARGEST_SHARE) if budget else LARGEST_SHARE
        collector, started = self._recording.collector, time.monotonic()
        due = started + SAVE_SECONDS
        while self._await_tick():
            with self._recording.lock:
                if budget:
                    budget.note_own_work()
                self._recording.catch_up()
                if self._progress:
                    self._progress(time.monotonic() - started, collector.invocations())
                if time.monotonic() >= due:
                    before = time.thread_time()
                    self._save()
                    cost = time.thread_time() - before
                    due = time.monotonic() + max(SAVE_SECONDS, cost / share)

    def _save(self) -> None:
        profile = self._recording.profile()
        worth_saving = len(profile.tables.nodes) or profile.instrumentation.hits
        error = self._recording.output.save_so_far(profile) if worth_saving else None
        if error and not self._complained:
            self._say(f"{error}\n  recording goes on, and saving will be tried again")
            self._complained = True

    def stop(self) -> None:
        self._stopping = True
        self._recording.awake.set()
        self.join()
