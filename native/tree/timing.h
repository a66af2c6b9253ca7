/* Adaptive timing: which calls get the clock. Every call is counted either way. */
#pragma once

#include "tree/recorder.h"

/* A node is reviewed each time this many more of its calls have been timed. hooks.S leaves those
 * calls to the slow path. */
#define TIMING_REVIEW_EVERY 256

void timing_review(struct dp_node *node);

/* At an invocation's end: a call of node number `index` took `ticks` that no callee was seen to. */
void timing_suspect(struct recorder *recorder, uint32_t index, uint64_t ticks);

/* For a call that is being opened. One that was counted before is always timed. */
static inline bool timing_wanted(struct recorder *recorder, struct dp_node *node, uint64_t count) {
  if (!node->timed)
    node->countdown = INT32_MAX;
  if (!node->timed || !count || !settings.tiny_ticks)
    return node->timed;
  if (node->countdown > 0) {
    node->countdown--;
    return false;
  }
  if (node->timed_calls % TIMING_REVIEW_EVERY == TIMING_REVIEW_EVERY - 1)
    timing_review(node);
  node->timed_calls++;
  node->countdown =
      node->sample_mask ? (int32_t)(recorder_random(recorder) & node->sample_mask) : 0;
  return true;
}
