/* Which functions get the clock. Every call is counted either way.
 *
 * Each timed call adds one to its function's debt, and pays one off for each `long_call` that it
 * lasts. At DEBT_UNTIMED the entry hook stops reading the clock. So a function's first calls are
 * timed, and the later ones for as long as the clock costs under about 2% of them. */
#pragma once

#include "base/channel.h"
#include "patch/code_map.h"

/* In ticks. The costs are times DP_FIXED, and only the budget goes by them. */
extern struct timing {
  uint64_t long_call;
  uint64_t per_tick; /* 2^32 / long_call */
  uint64_t timed_cost, counted_cost;
} timing;

/* Measures the clock. */
void timing_start(void);

static inline void timing_charge(uint64_t function, uint64_t ticks) {
  uint8_t *debt = settings.time_all ? NULL : code_map_debt(function);
  if (!debt)
    return;
  uint64_t paid = (uint64_t)((__uint128_t)ticks * timing.per_tick >> 32), owed = *debt + 1U;
  owed = owed < paid ? 0 : owed - paid;
  if (owed != *debt && owed <= DEBT_UNTIMED)
    *debt = (uint8_t)owed;
}

/* For events that have taken so long that timing them all would have been cheap: their functions
 * get another try. */
void timing_forgive(const struct dp_event *first, const struct dp_event *end);
