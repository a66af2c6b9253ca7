/* Events of a signal handler that interrupted a hook.
 *
 * The recorder is half updated then, so the handler's events wait in a queue, and the hook plays
 * them back as it finishes. */
#pragma once

#include "hooks/events.h"

enum hook_fate {
  HOOK_INTERRUPTED, /* a handler is running on top of it */
  HOOK_ABANDONED,   /* a handler has jumped out of it */
  HOOK_SET_ASIDE,   /* a handler has switched to another fiber, and may switch back */
};

/* What became of the hook that has left its stack pointer in the gate. */
enum hook_fate deferred_fate_of_hook(struct recorder *recorder, uintptr_t hook,
                                     struct cursor cursor);

/* Counts a call that cannot be recorded. */
void deferred_drop(const struct event *event);

void deferred_add(struct recorder *recorder, const struct event *event);

/* Empties the queue, but leaves one blank event, so that the hook still turns to it. */
void deferred_discard(struct recorder *recorder);

void deferred_replay_queue(struct recorder *recorder);

/* With the gate closed. */
static inline void deferred_replay(struct recorder *recorder) {
  if (recorder->deferred_count)
    deferred_replay_queue(recorder);
}
