/* Events of a signal handler that interrupted a hook.
 *
 * The recorder is half updated then, so the handler's events wait in a queue, and the hook plays
 * them back as it finishes. */
#pragma once

#include "events.h"

/* The gate is closed: is its hook still on the stack, or did a handler jump out of it? */
bool deferred_interrupts_hook(struct recorder *recorder, struct cursor cursor);

void deferred_add(struct recorder *recorder, const struct event *event);

void deferred_replay_queue(struct recorder *recorder);

/* With the gate closed. */
static inline void deferred_replay(struct recorder *recorder) {
  if (recorder->deferred_count)
    deferred_replay_queue(recorder);
}
