/* A number for an invocation that has parts on other threads, and whether the timelines of those
 * are still wanted. They are while the invocation is open, and while a timeline of its own is kept.
 *
 * A place in the header holds the number, and below it a count of those reasons. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* It is wanted until requests_release. 0 if there is no room. */
uint32_t requests_make(void);

/* These do nothing for 0. */
void requests_hold(uint64_t request);
void requests_release(uint64_t request);

bool requests_is_wanted(uint64_t request);
