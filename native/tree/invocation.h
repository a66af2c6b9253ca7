/* The beginning and the end of an invocation: the monitor set, the histogram and the bands. */
#pragma once

#include "tree/frames.h"

/* Takes the thread out of the set, unless an invocation is open or suspended on it. */
void invocation_leave_if_done(struct recorder *recorder);

/* Before the root's frame is pushed. */
void invocation_begin(struct recorder *recorder, bool recorded);

/* After the root's frame, which was `call`, has been closed. */
void invocation_end(struct recorder *recorder, struct root *root, const struct dp_call *call,
                    enum ending ending);

/* The band that the invocation will join if it ends after these ticks, as `fold` wants it. */
uint32_t invocation_band(const struct recorder *recorder, const struct root *root, uint64_t ticks);

/* Adds a duration to the root's histogram, and gives its band. */
uint32_t invocation_count(struct recorder *recorder, struct root *root, uint64_t ticks);
