#include "tree/timing.h"

#include "base/clock.h"
#include "tree/log.h"

/* A timed call costs a little more than its two readings of the clock. */
#define PAIRS_IN_LONG_CALL 64
#define PAIRS_MEASURED 16
#define TRIES 4
#define CALLS_FORGIVEN 8

struct timing timing;

void timing_start(void) {
  uint64_t least = UINT64_MAX;
  for (int try = 0; try < TRIES; try++) {
    uint64_t began = clock_ticks(), ended = began;
    for (int i = 0; i < 2 * PAIRS_MEASURED; i++)
      ended = clock_ticks();
    least = ended - began < least ? ended - began : least;
  }
  uint64_t pair = (least ? least : 1) * DP_FIXED / PAIRS_MEASURED;
  channel_header->clock_pair = pair;
  timing.long_call = PAIRS_IN_LONG_CALL * pair / DP_FIXED;
  timing.per_tick = ((uint64_t)1 << 32) / timing.long_call;
  timing.timed_cost = pair * 3 / 2;
  timing.counted_cost = pair / 3;
  timing.root_cost = 5 * pair;
  timing.only_counted_cost = pair / 2;
}

void timing_forgive(const struct dp_event *first, const struct dp_event *end) {
  for (const struct dp_event *event = first; event < end; event++) {
    uint64_t kind = event->head & DP_EVENT_KIND_MASK;
    uint8_t *allowance = kind == DP_EVENT_ENTRY || kind == DP_EVENT_FAR_ENTRY
                             ? code_map_allowance(log_function(event))
                             : NULL;
    if (allowance && *allowance == ALLOWANCE_UNTIMED)
      *allowance = ALLOWANCE_UNTIMED + CALLS_FORGIVEN;
  }
}
