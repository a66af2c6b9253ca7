/* Getting a module's plan from deepprof: where its sleds are, and which belong to roots. */
#pragma once

#include <stdbool.h>

#include "base/format.h"

/* `name` is the loader's; `earlier` means loaded before the recording began. NULL if the file has
 * nothing to patch or deepprof did not answer; `index` is DP_MAX_MODULES if it was never asked. The
 * caller holds the loader's lock. */
const void *plan_for(const char *name, uintptr_t address, bool executable, bool earlier,
                     uint32_t *index);

/* The last sled at or before the offset, if there is one. */
const struct dp_sled *plan_sled_before(const struct dp_plan *plan, uint64_t offset);

/* A function's entry sled, also after its module has been unloaded. */
const struct dp_sled *plans_entry(uint32_t index, uint32_t offset);

/* At the end of a recording. */
void plans_forget(void);

/* For a module that had none: deepprof gives it one if a root in a later module needs probes. */
const struct dp_plan *plan_come_late(uint32_t index);
