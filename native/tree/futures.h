/* Joining the polls of an async root into one invocation, whatever threads they run on.
 *
 * A poll is recorded as an invocation is, but its future keeps what it has added to each node. The
 * last poll knows the band, and adds all of that to the band's cells, in any thread's tree. */
#pragma once

#include "tree/frames.h"

enum poll_kind { POLL_UNWANTED, POLL_FIRST, POLL_LATER };

static inline bool futures_is_polled(const struct recorder *recorder) {
  return recorder->subject && recorder->subject->polling;
}

/* At the entry of a root that is polled. `entry` is an address in it. */
enum poll_kind futures_take(struct recorder *recorder, const struct registers *registers,
                            uintptr_t entry);

/* If the first poll is not recorded after all. */
void futures_abandon(struct recorder *recorder);

/* Once the root's frame is pushed. */
void futures_begin_poll(struct recorder *recorder, enum poll_kind kind);

/* After it has been closed. The caller settles the tree, in no band. */
void futures_end_poll(struct recorder *recorder, struct root *root, const struct dp_call *call);
