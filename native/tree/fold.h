/* Turning the log into the tree. */
#pragma once

#include "tree/recorder.h"

/* Empties the log, and brings the shadow stack up to date. `band` is the invocation's if it is
 * known and common, else DP_BANDS. If the last event is the root's exit, `to_root` says so. */
void fold(struct recorder *recorder, uint32_t band, bool to_root);

/* Tells deepprof where the empty log begins, so that it can fold the log after a SIGKILL. */
static inline void fold_publish(const struct recorder *recorder) {
  SIGNAL_FENCE();
  recorder->shared->top = recorder->top->node->index;
  recorder->shared->top_tail = recorder->top->tail;
  recorder->shared->counted = recorder->counted;
}
