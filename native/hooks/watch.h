/* Telling the hooks, from the shadow stack, which events they may log and which they can skip. */
#pragma once

#include "tree/recorder.h"

/* Sets the bounds of the empty log, and gives what watch_start wants. `doubt` is the log's as it
 * was. */
uintptr_t watch_aim(struct recorder *recorder, uintptr_t doubt);

/* The same, for a root that has just been entered. */
uintptr_t watch_aim_at_root(struct recorder *recorder);

static inline void watch_start(struct recorder *recorder, uintptr_t lowest) {
  own_recorder = recorder;
  own_log = recorder->log;
  SIGNAL_FENCE();
  recording = recorder;
  SIGNAL_FENCE();
  lowest_watched = WATCH_FROM(lowest);
}
