/* Giving up, in the control thread, what the program has given up.
 *
 * Users, groups and capabilities belong to each thread. glibc has all its threads repeat a setuid,
 * but no other change, and aborts the program if their results differ. So the control thread stays
 * out of that, and copies what it sees in /proc. */
#pragma once

#include <stdbool.h>

/* In a thread with descriptors of its own. */
void privileges_start(void);

/* Whether it has any to give up. */
bool privileges_held(void);

/* False if the thread has to end, since it has more than the program and cannot shed it. */
bool privileges_follow(void);
