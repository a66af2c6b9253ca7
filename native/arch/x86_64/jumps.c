/* Off: the function's first instructions   On: e9 <rel32>
 *
 * Inside one cache line that is one store. Across two, the site first becomes `eb fe`, a jump to
 * itself, which holds other threads while the rest is written. Where even its first two bytes lie
 * in different lines, deepprof picks only a site whose first byte stays as it is. */
#include "patch/jumps.h"

#include <dlfcn.h>
#include <gnu/libc-version.h>

#include "base/memory.h"
#include "code.h"
#include "patch/patcher.h"

#define HOLD_BYTES 2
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

static struct {
  uintptr_t site;
  size_t count;
  uint8_t bytes[sizeof(uint64_t)];
} held; /* under the patcher's lock */

static void finish_held(void) {
  for (size_t i = HOLD_BYTES; i < held.count; i++)
    ((volatile uint8_t *)held.site)[i] = held.bytes[i];
  patcher_synchronise_cores();
  store_in_line(held.site, held.bytes, HOLD_BYTES);
  SIGNAL_FENCE();
  held.site = 0;
}

void jump_write(uintptr_t site, const uint8_t *bytes, size_t count) {
  if (site % CACHE_LINE == CACHE_LINE - 1) /* a jump that only gets another target */
    site++, bytes++, count--;
  if (site % CACHE_LINE + count <= CACHE_LINE) {
    store_in_line(site, bytes, count);
    return;
  }
  for (held.count = 0; held.count < count; held.count++)
    held.bytes[held.count] = bytes[held.count];
  SIGNAL_FENCE();
  held.site = site;
  store_in_line(site, (const uint8_t[HOLD_BYTES]){0xeb, 0xfe}, HOLD_BYTES);
  patcher_synchronise_cores();
  finish_held();
}

void jumps_after_fork(void) {
  uintptr_t site = held.site, end = site + held.count;
  if (!site || !patcher_protect(site, end, PROT_READ | PROT_WRITE | PROT_EXEC))
    return;
  finish_held();
  patcher_protect(site, end, PROT_READ | PROT_EXEC);
}

void jump_move(uint8_t *field, intptr_t distance) { *(loose_u32 *)field += (uint32_t)distance; }
