/* Getting a module's plan from deepprof: where its sleds are, and which belong to roots. */
#pragma once

#include <stdbool.h>

#include "format.h"

/* `name` is the loader's. NULL if the file has no sleds or deepprof did not answer; `index` is
 * DP_MAX_MODULES if it was never asked. The caller holds the loader's lock. */
const struct dp_plan *plan_for(const char *name, uintptr_t address, bool executable,
                               uint32_t *index);

/* At the end of a recording. */
void plans_forget(void);
