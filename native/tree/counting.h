/* Invocations that are only counted, because timing each would not fit --max-overhead.
 *
 * Their ends are not seen. So a root's entry from another depth than the last has to be told from
 * a call inside that one. */
#pragma once

#include "tree/tree.h"

/* After an invocation that was timed at the root alone: draws how many of the next are not. Gives
 * the number of those before it that it stands for in the percentiles. */
uint64_t counting_plan(struct recorder *recorder, struct root *root, uint64_t began);

/* After any invocation. With fibers, several could be open on one thread. */
static inline void counting_note_fibers(const struct recorder *recorder) {
  if (UNLIKELY(recorder->parked ||
               (recorder->root_stack && recorder->root_stack->stack.kind == STACK_FOREIGN)))
    channel_header->budget.times_all = true;
}

/* For a root's entry with no invocation open. True if there is no more to do for it. */
bool counting_takes(struct recorder *recorder, struct cursor entry, uint64_t function);

/* The same in a forked child that has no record of its own, and whose turn for one has not come. */
bool counting_takes_in_child(struct cursor entry, uint64_t function);
