/* The ring in which points tell deepprof that they have fired. Any thread of any process writes. */
#pragma once

#include "arch.h"
#include "base/format.h"

/* The thread has passed a PROFILE point that did not apply, so its next hit may be another call's.
 */
void hits_skip(uint16_t point);

/* `function` is where the function whose sled has fired begins. A full ring only counts the hit. */
void hits_add(struct dp_points *area, uint16_t point, bool at_exit, uintptr_t function,
              struct cursor cursor, const struct registers *registers);
