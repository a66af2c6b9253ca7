/* Noticing that the process is a forked child, and giving it a record of its own. */
#pragma once

#include <stdbool.h>

bool forks_start(void);

/* Whether this process is still being recorded. It first catches up with any fork. */
bool process_is_recorded(void);
