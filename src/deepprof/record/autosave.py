"""The background work of a long run: freeing ended processes' memory, saving, showing progress."""

import threading
import time
from collections.abc import Callable

from deepprof.record.recording import Recording

_TICK_SECONDS = 0.25
SAVE_SECONDS = 3.0
# A large profile is saved less often, so that saving takes at most this share of a core.
_LARGEST_SHARE = 0.1


class Autosave(threading.Thread):
    def __init__(
        self,
        recording: Recording,
        say: Callable[[str], None],
        progress: Callable[[float, int], None] | None,
    ) -> None:
        super().__init__(name="autosave", daemon=True)
        self._recording, self._say, self._progress = recording, say, progress
        self._stopping = threading.Event()
        self._complained = False

    def run(self) -> None:
        collector, started = self._recording.collector, time.monotonic()
        due = started + SAVE_SECONDS
        while not self._stopping.wait(_TICK_SECONDS):
            with self._recording.lock:
                self._recording.catch_up()
                if self._progress:
                    self._progress(time.monotonic() - started, collector.invocations())
                if time.monotonic() >= due:
                    before = time.thread_time()
                    self._save()
                    cost = time.thread_time() - before
                    due = time.monotonic() + max(SAVE_SECONDS, cost / _LARGEST_SHARE)

    def _save(self) -> None:
        profile = self._recording.profile()
        error = self._recording.save(profile) if len(profile.tables.nodes) else None
        if error and not self._complained:
            self._say(f"{error}\n  recording goes on, and saving will be tried again")
            self._complained = True

    def stop(self) -> None:
        self._stopping.set()
        self.join()
