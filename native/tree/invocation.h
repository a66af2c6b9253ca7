/* The beginning and the end of an invocation: the monitor set, the histogram and the bands. */
#pragma once

#include "tree/tree.h"

/* Lets the sleds that fire at this stack pointer or above reach the recorder. */
static inline void invocation_watch(struct recorder *recorder, uintptr_t lowest) {
  recording = recorder;
  __atomic_signal_fence(__ATOMIC_SEQ_CST);
  lowest_watched = lowest;
}

/* Puts the thread in the monitor set and watches everything, once all the sleds are on. */
bool invocation_join(struct recorder *recorder);

/* Takes the thread out of the set, unless an invocation is open or suspended on it. */
void invocation_leave_if_done(struct recorder *recorder);

/* Before the root's frame is pushed. */
void invocation_begin(struct recorder *recorder, bool recorded);

/* After the root's frame, which was `call`, has been closed. */
void invocation_end(struct recorder *recorder, struct root *root, const struct dp_call *call,
                    bool suspended);

/* Adds a duration to the root's histogram, and gives its band. */
uint32_t invocation_count(struct recorder *recorder, struct root *root, uint64_t ticks);
