/* Which functions get the clock. Every call is counted either way.
 *
 * Each timed call takes one from its function's allowance, and earns one for each `long_call` that
 * it lasts. At ALLOWANCE_UNTIMED the entry hook stops reading the clock. So a function's first
 * calls are timed, and the later ones for as long as the clock costs under about 2% of them. */
#pragma once

#include "base/channel.h"
#include "patch/code_map.h"

/* In ticks. The costs are times DP_FIXED, and only the budget goes by them. */
extern struct timing {
  uint64_t long_call;
  uint64_t per_tick;                     /* 2^32 / long_call */
  uint64_t timed_cost, counted_cost;     /* of a call */
  uint64_t root_cost, only_counted_cost; /* of an invocation that is not traced */
} timing;

/* Measures the clock. */
void timing_start(void);

static inline void timing_charge(uint64_t function, uint64_t ticks) {
  uint8_t *allowance = settings.time_all ? NULL : code_map_allowance(function);
  if (!allowance || *allowance == ALLOWANCE_UNREACHED)
    return;
  uint64_t earned = (uint64_t)((__uint128_t)ticks * timing.per_tick >> 32);
  uint64_t left = *allowance + earned - 1;
  left = left > ALLOWANCE_FULL ? ALLOWANCE_FULL : left;
  if (left != *allowance && left >= ALLOWANCE_UNTIMED)
    *allowance = (uint8_t)left;
}

/* For events that have taken so long that timing them all would have been cheap: their functions
 * get another try. */
void timing_forgive(const struct dp_event *first, const struct dp_event *end);
