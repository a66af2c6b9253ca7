/* The hooks of functions that have probes in place of sleds. */
#pragma once

#include "hooks/events.h"

/* `kind` is EVENT_PROBE or one of the two after it. */
void probed_entry(const struct registers *registers, enum event_kind kind, uint64_t function);

/* For a tail call whose target was not known beforehand. */
void probed_tail(const struct event *event);

/* A function has returned to its landing, and its real return address is back in place. */
void probed_return(const struct registers *registers, uintptr_t entry);

/* At the entry of `sled`'s function: has its return seen, if that does no harm. `entry` is as
 * returns_divert takes it. */
void probed_follow(const struct registers *registers, const struct dp_sled *sled, uintptr_t entry);
