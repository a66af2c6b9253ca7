/* Which invocations are recorded. The others are timed at the root alone. */
#pragma once

#include "recorder.h"

bool sampling_within_budget(struct recorder *recorder);

static inline bool sampling_chooses(struct recorder *recorder) {
  return (settings.record_below == UINT64_MAX ||
          recorder_random(recorder) <= settings.record_below) &&
         (!settings.budget || sampling_within_budget(recorder));
}

/* Charges ticks of overhead to the budget. True if that ends the burst. */
bool sampling_charge(uint64_t ticks);

/* Tells the budget what switching the sleds has just cost. */
void sampling_charge_switching(uint64_t ticks);
