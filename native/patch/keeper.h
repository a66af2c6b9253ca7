/* The thread that ends the recording in a child which a process forked while deepprof was attached
 * to it. Such a child has no control thread. */
#pragma once

#include <stdbool.h>

/* `end` switches everything off and frees it. It gives 0, or is tried again. */
void keeper_end_with(long (*end)(void));

/* In the child, with signals blocked. It needs the thread only if it has anything switched on. */
void keeper_adopt_process(void);

/* With signals blocked: starts the thread again, if it ended as the program dropped privileges. */
void keeper_revive(void);

bool keeper_has_process(void);

/* Returns once the thread has ended. */
void keeper_dismiss(void);
