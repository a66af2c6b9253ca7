/* Which request an invocation is: its key, and the values that its timeline keeps. */
#pragma once

#include "tree/tree.h"

/* NULL for most roots. `entry` is an address in the function. */
const struct dp_subject *subjects_find(struct recorder *recorder, uint64_t function,
                                       uintptr_t entry);

/* At the entry of the root `function`, whose subject the recorder has. Gives its variant. */
uint64_t subjects_enter(struct recorder *recorder, uint64_t function,
                        const struct registers *registers, bool traced);

/* At the end of the invocation, which took these ticks. */
void subjects_leave(struct recorder *recorder, const struct root *root, uint64_t ticks);
