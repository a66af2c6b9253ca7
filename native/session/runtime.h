/* The life of the runtime in a process: its start, forks, and the ends of threads. */
#pragma once

#include <stdbool.h>

/* Whether deepprof attached to the process, rather than launch it. */
extern bool runtime_attached;

/* Starts a recording, once the channel is open. */
bool runtime_start(void);

/* Whether one has been started since the last was forgotten. */
bool runtime_has_recorded(void);
void runtime_forget(void);

/* Whether this process is still being recorded. It first catches up with any fork. */
bool runtime_active(void);

/* Called through the loader's hook. */
void runtime_loader_event(void);
