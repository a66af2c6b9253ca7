/* The rest of the watcher's interface is in monitor.h, which starts it. */
#pragma once

#include <stdbool.h>

bool watcher_is_running(void);
void watcher_after_fork(void);
