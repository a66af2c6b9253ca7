/* The beginning and the end of an invocation: the monitor set, the histogram and the bands. */
#pragma once

#include "tree.h"

/* Puts the thread in the monitor set, and returns once the sleds that it needs are on. With
 * --depth 0 those are the roots' own, until a root leaves by a tail call and `all` is asked for. */
bool invocation_join(struct recorder *recorder, bool all);

/* Takes the thread out of the set, unless an invocation is open or suspended on it. */
void invocation_leave_if_done(struct recorder *recorder);

/* Before the root's frame is pushed. */
void invocation_begin(struct recorder *recorder);

/* After the root's frame, which was `call`, has been closed. */
void invocation_end(struct recorder *recorder, struct root *root, const struct dp_call *call,
                    bool suspended);

/* Adds a duration to the root's histogram, and gives its band. */
uint32_t invocation_count(struct recorder *recorder, struct root *root, uint64_t ticks);
