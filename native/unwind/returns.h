/* Where a function's exit matters and no probe can see it, its return address is swapped for a
 * landing, which calls a hook and then goes where the function would have.
 *
 * A landing stands for one return address for good, whatever the thread. So nothing has to be
 * undone after a longjmp, a change of stacks or the end of a recording. Each has unwind
 * information. */
#pragma once

#include "arch.h"
#include "arch/log_offsets.h"
#include "base/system.h"

struct diversion {
  uintptr_t returns_to; /* may be another landing */
  uintptr_t entry;      /* of the function, if it has points; else DIVERTED_ROOT */
  uintptr_t caller;     /* the real return address, which unwinders go straight to */
  uintptr_t unused;
};

#define DIVERTED_ROOT 1

extern struct diversion diversions[LANDINGS];
extern const uint8_t landings[LANDINGS][LANDING_BYTES];

/* NULL for an address that is in no landing. */
static inline const struct diversion *returns_diversion(uintptr_t address) {
  uintptr_t number = (address - (uintptr_t)landings) / LANDING_BYTES;
  return UNLIKELY(number < LANDINGS) ? &diversions[number] : NULL;
}

static inline uintptr_t returns_undiverted(uintptr_t address) {
  const struct diversion *diversion = returns_diversion(address);
  return diversion ? diversion->caller : address;
}

/* The call whose sled or probe has fired. */
static inline struct cursor returns_cursor(const struct registers *registers) {
  struct cursor cursor = arch_cursor(registers);
  cursor.pc = returns_undiverted(cursor.pc);
  return cursor;
}

/* At a function's entry. A chain of tail calls gets one landing for each `entry`. */
void returns_divert(const struct registers *registers, uintptr_t entry);
