/* Timelines. Every invocation writes one, since it is not known to be slow until it ends; a few
 * are then copied to shared memory. */
#pragma once

#include "tree/tree.h"

bool timeline_start(struct recorder *recorder);
void timeline_clear(struct recorder *recorder, bool wanted);
void timeline_make_room(struct recorder *recorder);

static inline void timeline_add(struct recorder *recorder, const struct dp_call *call) {
  if (UNLIKELY(recorder->next_call >= recorder->calls_end))
    timeline_make_room(recorder);
  if (call->ticks >= recorder->shortest)
    *recorder->next_call++ = *call;
}

/* Keeps the timeline of the invocation that has just ended, for each policy that wants it. Gives
 * whether any does. */
bool timeline_offer(struct recorder *recorder, struct root *root, const struct dp_call *call);

/* The same for a part of an invocation: work that it has handed over, or one of its polls. */
bool timeline_keep_part(struct recorder *recorder, const struct dp_call *call);
