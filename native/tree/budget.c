/* Relaxed throughout: a race lets one more invocation be recorded, or one fewer. */
#include "tree/budget.h"

#define SMALLEST_BURST_NS 500000
#define SWITCHINGS_IN_BURST 10
/* As measured on PostgreSQL. The program cannot time either. */
#define FORK_NS 100000
#define CHILD_RECORD_NS 500000

static uint64_t ticks_of(const struct dp_header *header, uint64_t ns) {
  return (ns << 32) / (header->settings.ns_per_tick | 1);
}

bool budget_allows(struct recorder *recorder) {
  struct dp_budget *budget = &channel_header->budget;
  if (!__atomic_load_n(&budget->resting, __ATOMIC_RELAXED))
    return true;
  if (recorder_now(recorder) < __atomic_load_n(&budget->paid_at, __ATOMIC_RELAXED))
    return false;
  __atomic_store_n(&budget->resting, false, __ATOMIC_RELAXED);
  return true;
}

static uint64_t time_to_pay(const struct dp_header *header, uint64_t ticks) {
  return (uint64_t)((__uint128_t)ticks * header->settings.budget / DP_FIXED);
}

__attribute__((visibility("default"))) void deepprof_charge(struct dp_header *header,
                                                            uint64_t ticks, uint64_t now) {
  struct dp_budget *budget = &header->budget;
  __atomic_fetch_add(&budget->spent, ticks, __ATOMIC_RELAXED);
  uint64_t before = __atomic_load_n(&budget->paid_at, __ATOMIC_RELAXED), after = 0;
  do
    after = (before + ticks > now ? before : now - ticks) + time_to_pay(header, ticks);
  while (!__atomic_compare_exchange_n(&budget->paid_at, &before, after, true, __ATOMIC_RELAXED,
                                      __ATOMIC_RELAXED));

  uint64_t burst = ticks_of(header, SMALLEST_BURST_NS);
  uint64_t switchings = SWITCHINGS_IN_BURST * __atomic_load_n(&budget->switching, __ATOMIC_RELAXED);
  if (after > now + time_to_pay(header, burst > switchings ? burst : switchings))
    __atomic_store_n(&budget->resting, true, __ATOMIC_RELAXED);
}

NOT_INLINED bool budget_charge(uint64_t ticks) {
  if (ticks)
    deepprof_charge(channel_header, ticks, clock_ticks());
  return __atomic_load_n(&channel_header->budget.resting, __ATOMIC_RELAXED);
}

NOT_INLINED void budget_charge_switching(uint64_t ticks) {
  __atomic_store_n(&channel_header->budget.switching, ticks, __ATOMIC_RELAXED);
  budget_charge(ticks);
}

bool budget_admits_child(void) {
  uint64_t *next_at = &channel_header->budget.next_child_at;
  uint64_t due = __atomic_load_n(next_at, __ATOMIC_RELAXED), now = clock_ticks();
  uint64_t gap = ticks_of(channel_header, CHILD_RECORD_NS) * settings.timing_budget / DP_FIXED;
  return now >= due && __atomic_compare_exchange_n(next_at, &due, now + gap, false,
                                                   __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}

void budget_note_fork(void) {
  __atomic_fetch_add(&channel_header->budget.spent, ticks_of(channel_header, FORK_NS),
                     __ATOMIC_RELAXED);
}

void budget_note_plain_child(void) {
  uint64_t number = __atomic_fetch_add(&channel_header->budget.plain_children, 1, __ATOMIC_RELAXED);
  channel_header->plain_child_pids[number % DP_PLAIN_CHILDREN] = (uint32_t)SYSTEM(SYS_getpid);
}
