/* The rest of the watcher's interface is in monitor.h, which starts it. */
#pragma once

void watcher_after_fork(void);
