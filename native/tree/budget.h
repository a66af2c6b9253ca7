/* --max-overhead, for all threads and processes together.
 *
 * What recording costs is a debt that time pays off. Invocations are recorded until it passes a
 * limit, and then none are, with the sleds off, until it is paid. */
#pragma once

#include "tree/recorder.h"

/* Whether an invocation that begins now may be recorded. */
bool budget_allows(struct recorder *recorder);

/* Adds ticks to the debt. True if that ends the burst, or it had ended. */
bool budget_charge(uint64_t ticks);

/* The same, for switching the sleds off. A burst is worth many times that, since switching them
 * on costs as much, and its first invocations find the caches cold. */
void budget_charge_switching(uint64_t ticks);

/* For timing and counting at the root, which each thread keeps within a share of its own time. */
static inline void budget_note(struct recorder *recorder, uint64_t fixed_ticks) {
  recorder->unreported += fixed_ticks;
  if (LIKELY(recorder->unreported < (uint64_t)DP_FIXED << 16))
    return;
  /* Relaxed: a statistic. */
  __atomic_fetch_add(&channel_header->budget.spent, recorder->unreported / DP_FIXED,
                     __ATOMIC_RELAXED);
  recorder->unreported = 0;
}

/* Around a chore of the runtime's that no invocation's pause covers. */
static inline uint64_t budget_begin_chore(void) { return settings.budget ? clock_ticks() : 0; }

static inline uint64_t budget_chore_ticks(uint64_t began) {
  return began ? clock_ticks() - began : 0;
}

/* Whether it is time for another of many forked children to get a record of its own. */
bool budget_admits_child(void);

/* For what the kernel does on deepprof's behalf as a child starts and ends. */
void budget_note_fork(void);

/* In a child that begins without a record. deepprof has to wait for it, if it is a daemon. */
void budget_note_plain_child(void);
