/* The rest of the watcher's interface is in monitor.h, which starts it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

bool watcher_is_running(void);
void watcher_after_fork(void);

/* Those that a thread is permitted; 0 is the caller. */
uint32_t watcher_capabilities(long thread);
