/* The beginning and the end of an invocation. The usual ones block no signal. */
#pragma once

#include "hooks/events.h"

/* The thread's recorder, which it gets if it has none. NULL if the process is not being recorded.
 */
struct recorder *roots_recorder(void);

/* For a root's entry on a thread that is not watched, or whose recorder's gate is closed. */
void roots_enter(const struct event *event);

/* With the gate closed and no frame open: begins an invocation, if this one is wanted; for an
 * EVENT_WORK, a piece of work. Its clock is started by roots_start_clock, when all else is done. */
bool roots_begin(struct recorder *recorder, const struct event *event);
void roots_start_clock(struct recorder *recorder);

/* False unless the exit is the root's, and ends the invocation in the usual way. */
bool roots_leave(struct recorder *recorder, const struct registers *registers);

/* Stops the recording, after memory has run out. */
void roots_give_up(void);
