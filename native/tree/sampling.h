/* Which invocations are recorded. The others are timed at the root alone. */
#pragma once

#include "tree/recorder.h"

bool sampling_within_budget(struct recorder *recorder);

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
         (!settings.budget || sampling_within_budget(recorder));
}

/* Charges ticks of overhead, and any switching of the sleds, to the budget. True if that ends the
 * burst. */
bool sampling_charge(uint64_t ticks);

/* At the end of a recording. */
void sampling_forget(void);
