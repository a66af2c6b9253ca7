/* Noticing that the process is a forked child, and giving it a record of its own. */
#pragma once

#include <stdbool.h>

struct recorder;

bool forks_start(void);

/* Opens the frames inherited over a fork again, in the child's own tree. False if the child is not
 * recorded. */
bool forks_continue_in_child(struct recorder *recorder);

/* Whether this process is still being recorded. It first catches up with any fork. */
bool process_is_recorded(void);

/* Under a budget, not every child of a server that forks many gets a record of its own. */
bool process_may_only_count(void);
