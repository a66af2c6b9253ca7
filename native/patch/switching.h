/* Switching the sleds of all modules. */
#pragma once

#include "patch/modules.h"

/* For a member of the monitor set, with signals blocked: switches on what the function at this
 * address needs, or with 0 every sled. */
void modules_reach(uintptr_t address);

/* These two need the monitor's lock. `argument` is the dp_points that lists the changes. */
bool modules_switch(enum sleds wanted);
bool modules_change_roles(enum sleds wanted, void *argument);

/* In a forked child: code that another thread was patching becomes read-only again. */
void modules_after_fork(void);
