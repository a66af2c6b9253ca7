/* Ticks: the cycle counter where deepprof found it reliable, else CLOCK_MONOTONIC's nanoseconds. */
#pragma once

#include "arch.h"
#include "base/channel.h"

void clock_start(void);
uint64_t clock_monotonic(void);

static inline uint64_t clock_ticks(void) {
  return settings.use_counter ? arch_counter() : clock_monotonic();
}

static inline uint64_t clock_to_ns(uint64_t ticks) {
  return (uint64_t)(((__uint128_t)ticks * settings.ns_per_tick) >> 32);
}
