/* Spans: where a long invocation spent its long stretches.
 *
 * deepprof gets the kernel's context switches, and with these finds the band and the call that each
 * one fell in. Asking the kernel from here would take a descriptor, and a system call that seccomp
 * filters often punish. */
#pragma once

#include "tree/tree.h"

/* Takes the ticks from `recorder->now` on out of every function's time. The kernel's clock does not
 * pause, so deepprof is told of it. */
void spans_pause(struct recorder *recorder, uint64_t ticks);

/* After the root's frame, which was `call`, has been closed and before the tree is settled. */
void spans_add(struct recorder *recorder, const struct dp_node *root, const struct dp_call *call,
               uint32_t band, bool kept);
