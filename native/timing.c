#include "timing.h"

/* The gap between timed calls is random, so that it cannot fall in step with the program. It is at
 * most this, and half of it on average. */
#define FIRST_MASK 31
#define LAST_MASK 255
#define FEWEST_CALLS 1000

/* Estimates the calls that went untimed since the last review from the ones timed among them, and
 * decides how to go on. A function that stops being tiny gets the clock back. */
void timing_review(struct dp_node *node) {
  uint64_t timed = node->timed_calls - node->reviewed_calls;
  uint64_t mean = (uint64_t)node->typical_ticks * DP_FIXED / (timed ? timed : 1);
  uint64_t untimed = node->calls - 1 - node->timed_calls; /* the call being opened is neither */
  node->estimated_ticks += (untimed - node->estimated_calls) * mean / DP_FIXED;
  node->estimated_calls = untimed;
  node->reviewed_calls = node->timed_calls;
  node->reviewed_mean = mean;
  node->typical_ticks = 0;

  uint64_t limit = (uint64_t)settings.tiny_ticks * DP_FIXED * (node->sample_mask ? 2 : 1);
  if (!node->parent || node->calls < FEWEST_CALLS || mean >= limit)
    node->sample_mask = 0;
  else
    node->sample_mask = (node->sample_mask * 2 | FIRST_MASK) & LAST_MASK;
}
