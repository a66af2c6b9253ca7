/* The life of the runtime in a process: its start, and the ends of threads. */
#pragma once

#include <stdbool.h>

/* Starts a recording, once the channel is open. */
bool runtime_start(void);

/* Whether one has been started since the last was forgotten. */
bool runtime_has_recorded(void);
void runtime_forget(void);
