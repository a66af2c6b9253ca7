/* The budget of --max-overhead is a debt that time pays off. Invocations are recorded until it
 * passes an allowance, and then none are, with the sleds off, until it is paid. */
#include "tree/sampling.h"

#include "patch/modules.h"

/* A burst runs up at least this much overhead, and at least a few times what switching the sleds
 * off and on costs. */
#define SMALLEST_BURST_NS 500000
#define SWITCHINGS_IN_BURST 4

/* Relaxed throughout: a race lets one more invocation be recorded, or one fewer. */
static _Alignas(64) uint64_t paid_at;
static bool resting;
static uint64_t switching_ticks;

static uint64_t time_to_pay(uint64_t ticks) { return ticks * settings.budget / DP_FIXED; }

bool sampling_within_budget(struct recorder *recorder) {
  if (!__atomic_load_n(&resting, __ATOMIC_RELAXED))
    return true;
  if (recorder_now(recorder) < __atomic_load_n(&paid_at, __ATOMIC_RELAXED))
    return false;
  __atomic_store_n(&resting, false, __ATOMIC_RELAXED);
  return true;
}

NOT_INLINED bool sampling_charge(uint64_t ticks) {
  uint64_t switching = modules_take_switching_ticks();
  if (switching)
    __atomic_store_n(&switching_ticks, switching, __ATOMIC_RELAXED);
  ticks += switching;
  uint64_t now = clock_ticks(), before = __atomic_load_n(&paid_at, __ATOMIC_RELAXED), after = 0;
  do
    after = (before > now - ticks ? before : now - ticks) + time_to_pay(ticks);
  while (!__atomic_compare_exchange_n(&paid_at, &before, after, true, __ATOMIC_RELAXED,
                                      __ATOMIC_RELAXED));

  uint64_t burst = ((uint64_t)SMALLEST_BURST_NS << 32) / settings.ns_per_tick;
  uint64_t switchings = SWITCHINGS_IN_BURST * __atomic_load_n(&switching_ticks, __ATOMIC_RELAXED);
  if (after > now + time_to_pay(burst > switchings ? burst : switchings))
    __atomic_store_n(&resting, true, __ATOMIC_RELAXED);
  return __atomic_load_n(&resting, __ATOMIC_RELAXED);
}

void sampling_forget(void) { paid_at = switching_ticks = resting = false; }
