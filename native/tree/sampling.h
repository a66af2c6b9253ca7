/* Which invocations are recorded. The others are timed at the root alone. */
#pragma once

#include "tree/budget.h"

/* Whether an invocation that begins now is to be counted at all. */
static inline bool sampling_admits(void) {
  /* Relaxed: these guard no data. */
  return !__atomic_load_n(&channel_header->closing, __ATOMIC_RELAXED) &&
         (!settings.most_invocations ||
          __atomic_fetch_add(&channel_header->admitted, 1, __ATOMIC_RELAXED) <
              settings.most_invocations);
}

static inline bool sampling_chooses(struct recorder *recorder) {
  return (settings.record_below == UINT64_MAX ||
          recorder_random(recorder) <= settings.record_below) &&
         (!settings.budget || budget_allows(recorder));
}
