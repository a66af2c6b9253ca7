#include "unwind/returns.h"

#include "base/channel.h"
#include "patch/memo.h"

#define MOST_TRIES 64

_Static_assert(sizeof(struct diversion) == DIVERSION_BYTES &&
                   offsetof(struct diversion, caller) == DIVERSION_CALLER,
               "the landings count on it");

struct diversion diversions[LANDINGS];

/* A place never changes once it is whole. One that another thread is filling in is passed over: the
 * acquire of `entry` pairs with its release. */
static bool holds(struct diversion *place, struct diversion wanted) {
  uintptr_t seen = __atomic_load_n(&place->returns_to, __ATOMIC_RELAXED);
  if (seen || !__atomic_compare_exchange_n(&place->returns_to, &seen, wanted.returns_to, false,
                                           __ATOMIC_RELAXED, __ATOMIC_RELAXED))
    return seen == wanted.returns_to &&
           __atomic_load_n(&place->entry, __ATOMIC_ACQUIRE) == wanted.entry;
  place->caller = returns_undiverted(wanted.returns_to);
  __atomic_store_n(&place->entry, wanted.entry, __ATOMIC_RELEASE);
  return true;
}

void returns_divert(const struct registers *registers, uintptr_t entry) {
  uintptr_t *slot = arch_return_address(registers);
  for (const struct diversion *earlier = returns_diversion(*slot); earlier;
       earlier = returns_diversion(earlier->returns_to))
    if (earlier->entry == entry || entry == DIVERTED_ROOT)
      return;
  uint64_t first = (*slot ^ entry << 1) * HASH_FACTOR >> 32;
  for (uint64_t i = 0; *slot && i < MOST_TRIES && !arch_checks_returns(); i++) {
    uint64_t number = (first + i) % LANDINGS;
    if (holds(&diversions[number], (struct diversion){.returns_to = *slot, .entry = entry})) {
      *slot = (uintptr_t)&landings[number][LANDING_START];
      return;
    }
  }
  channel_fault(DP_FAULT_RETURN_UNSEEN, 0);
}
