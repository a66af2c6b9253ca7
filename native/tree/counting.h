/* Invocations that are only counted, because timing each would not fit --max-overhead.
 *
 * Their ends are not seen. So a root's entry from another depth than the last has to be told from
 * a call inside that one. */
#pragma once

#include "tree/tree.h"

/* After an invocation that was timed at the root alone: draws how many of the next are not. */
void counting_plan(struct recorder *recorder, struct root *root, uint64_t began);

/* For a root's entry with no invocation open. True if there is no more to do for it. */
bool counting_takes(struct recorder *recorder, struct cursor entry, uint64_t function);

/* The same in a forked child that has no record of its own, and whose turn for one has not come. */
bool counting_takes_in_child(struct cursor entry, uint64_t function);
