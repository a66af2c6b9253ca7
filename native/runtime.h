/* The life of the runtime in a process: its start, forks, and the ends of threads. */
#pragma once

#include <stdbool.h>

/* Whether this process is still being recorded. It first catches up with any fork. */
bool runtime_active(void);

/* Called through the loader's hook. */
void runtime_loader_event(void);
