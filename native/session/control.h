/* The thread through which deepprof starts and stops recording a process that it did not launch. */
#pragma once

/* For a runtime that was preloaded with no deepprof about: the thread waits for one, asleep. */
void control_lie_dormant(void);
