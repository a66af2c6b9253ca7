/* Frames of fibers that the thread has switched away from, kept until it comes back to them. */
#pragma once

#include "tree/recorder.h"

/* Closes the top run and remembers it. If it holds the root, the invocation is suspended. */
void fibers_park_top(struct recorder *recorder, uint64_t when);

/* Whether an invocation was suspended on this stack. */
bool fibers_suspended_on(const struct recorder *recorder, uintptr_t stack);

/* Reopens the frames parked for this stack under the top frame; false if there are none. With no
 * invocation open, only a suspended one is brought back. */
bool fibers_revive(struct recorder *recorder, uintptr_t stack);

void fibers_forget(struct recorder *recorder);
