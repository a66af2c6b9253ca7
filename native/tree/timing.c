#include "tree/timing.h"

/* The gap between timed calls is random, so that it cannot fall in step with the program. It is at
 * most this, and half of it on average. */
#define FIRST_MASK 31
#define LAST_MASK 255
#define FEWEST_CALLS 1000

/* Time that is unaccounted for pays for the clock at this rate, if it is this many times
 * `long_ticks`. Credit is capped, so that one long stall does not pay for hours. */
#define TICKS_FOR_CREDIT 8
#define SHORTEST_SUSPECT 4
#define MOST_REVIEWS_PAID 4096
#define DEEPEST_SUSPECT 16

static uint64_t review_cost(void) {
  return (uint64_t)TIMING_REVIEW_EVERY * settings.timed_cost / DP_FIXED + 1;
}

static bool is_tiny(const struct dp_node *node) {
  return node->parent && node->reviewed_calls &&
         node->reviewed_mean < 2 * (uint64_t)settings.tiny_ticks * DP_FIXED;
}

/* Whether the time of one of its calls would show in `seen`, had that call not been timed. */
static bool hides_in(const struct dp_node *node, const struct dp_node *seen) {
  for (int depth = 0; depth < DEEPEST_SUSPECT && is_tiny(node); depth++, node = node->caller)
    if (node == seen || node->caller == seen)
      return true;
  return false;
}

/* A tiny function may be slow now and then, as when it waits for a lock, and a sample of its calls
 * would leave that to its caller. So such time buys the clock back for the functions that may have
 * spent it, and for as long as it recurs. */
void timing_suspect(struct recorder *recorder, uint32_t index, uint64_t ticks) {
  struct dp_node *end = recorder->frames[0].node, *seen = recorder->touched;
  if (!settings.tiny_ticks || ticks < (uint64_t)SHORTEST_SUSPECT * settings.long_ticks)
    return;
  while (seen != end && seen->index != index)
    seen = seen->next_touched;
  uint64_t usual = seen->ticks / (seen->timed_calls ? seen->timed_calls : 1), suspects = 0;
  if (seen == end || ticks <= 2 * usual)
    return;
  for (const struct dp_node *node = recorder->touched; node != end; node = node->next_touched)
    suspects += hides_in(node, seen);
  uint64_t each = suspects ? (ticks - 2 * usual) / TICKS_FOR_CREDIT / suspects : 0;
  /* One that has been caught at it gets all of that time. */
  if (is_tiny(seen))
    seen->credit += ticks;
  uint64_t most = MOST_REVIEWS_PAID * review_cost();
  for (struct dp_node *node = recorder->touched; each && node != end; node = node->next_touched)
    if (hides_in(node, seen)) {
      node->credit = node->credit + each < most ? node->credit + each : most;
      if (node->credit >= review_cost())
        node->countdown = (int32_t)(node->sample_mask = 0);
    }
}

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
  if (!node->sample_mask && node->credit >= review_cost())
    node->credit -= review_cost();
  if (!node->parent || node->calls < FEWEST_CALLS || mean >= limit || node->credit >= review_cost())
    node->sample_mask = 0;
  else
    node->sample_mask = (node->sample_mask * 2 | FIRST_MASK) & LAST_MASK;
}
