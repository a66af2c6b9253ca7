/* Points: LOG, SLEEP, PROFILE and RETURN handlers on single functions, for all threads. */
#pragma once

#include "arch.h"
#include "base/format.h"

/* For a sled that has a point or logs an argument: does that, and then what the sled else would. */
void points_fired(const struct registers *registers, uintptr_t in_sled);

/* The same for a function with a probe at `entry`. */
void points_probe_fired(const struct registers *registers, uintptr_t entry, bool at_exit);

/* For the end of a recording, once the monitor has retired. */
bool points_running(void);
void points_forget(void);

void points_after_fork(void);
