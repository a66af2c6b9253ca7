/* Off: the function's first instructions   On: e9 <rel32>
 *
 * Inside one cache line that is one store. Across two, the site first becomes `eb fe`, a jump to
 * itself, which holds other threads while the rest is written. deepprof never picks a site whose
 * first two bytes lie in different lines. */
#include "patch/jumps.h"

#include <dlfcn.h>
#include <gnu/libc-version.h>

#include "base/memory.h"
#include "code.h"
#include "patch/patcher.h"

#define FIRST_GLIBC_WITH_RSEQ 35

ptrdiff_t jumps_rseq_offset; /* from the thread pointer, or 0 */

/* A lookup that failed would call the program's allocator. */
void jumps_start(void) {
#if LINKED_STATICALLY
  extern const ptrdiff_t __rseq_offset __attribute__((weak));
  const ptrdiff_t *offset = &__rseq_offset;
#else
  int minor = 0;
  for (const char *digit = gnu_get_libc_version() + 2; *digit >= '0' && *digit <= '9'; digit++)
    minor = 10 * minor + *digit - '0';
  const ptrdiff_t *offset =
      minor >= FIRST_GLIBC_WITH_RSEQ ? dlsym(RTLD_DEFAULT, "__rseq_offset") : NULL;
#endif
  jumps_rseq_offset = offset ? *offset : 0;
}

void jump_encode(uint8_t *bytes, uintptr_t site, uintptr_t target) {
  bytes[0] = 0xe9;
  *(loose_u32 *)(bytes + 1) = (uint32_t)(target - site - JUMP_BYTES);
}

static void store_in_line(uintptr_t at, const uint8_t *bytes, size_t count) {
  uintptr_t last = (at | (CACHE_LINE - 1)) + 1 - sizeof(uint64_t), window = at < last ? at : last;
  uint64_t seen = *(const loose_pointer *)window, wanted = 0;
  bool stored = false;
  /* It pairs with nothing, but deepprof may write the bytes around these while we are stopped. */
  while (!stored) { /* NOLINT(bugprone-infinite-loop): the assembly sets it */
    wanted = seen;
    for (size_t i = 0; i < count; i++)
      ((uint8_t *)&wanted)[at - window + i] = bytes[i];
    __asm__ volatile("lock cmpxchg %3, (%2)"
                     : "+a"(seen), "=@ccz"(stored)
                     : "r"(window), "r"(wanted)
                     : "memory");
  }
}

void jump_write(uintptr_t site, const uint8_t *bytes) {
  static const uint8_t hold[] = {0xeb, 0xfe};
  if (site % CACHE_LINE + JUMP_BYTES <= CACHE_LINE) {
    store_in_line(site, bytes, JUMP_BYTES);
    return;
  }
  store_in_line(site, hold, sizeof hold);
  patcher_synchronise_cores();
  for (size_t i = sizeof hold; i < JUMP_BYTES; i++)
    ((volatile uint8_t *)site)[i] = bytes[i];
  patcher_synchronise_cores();
  store_in_line(site, bytes, sizeof hold);
}

void jump_move(uint8_t *field, intptr_t distance) { *(loose_u32 *)field += (uint32_t)distance; }
