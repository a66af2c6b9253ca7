#include "base/memory.h"

#include "base/channel.h"
#include "base/mappings.h"
#include "base/system.h"

#define BLOCK_BYTES (256 * 1024UL)
#define LARGE (BLOCK_BYTES / 4)

static uintptr_t next_plain, next_wiped;

void memory_release_all(void) {
  mappings_release_all();
  next_plain = next_wiped = 0;
}

/* `next` holds the next free address. Blocks are aligned to their size, so that one word tells how
 * much is left, and a compare-and-swap is all the locking needed. */
static void *take(uintptr_t *next, size_t bytes, bool wiped) {
  /* Relaxed: the words hand out fresh zero pages, and publish nothing else. */
  uintptr_t at = __atomic_load_n(next, __ATOMIC_RELAXED);
  while (round_up(at, BLOCK_BYTES) - at >= bytes)
    if (__atomic_compare_exchange_n(next, &at, at + bytes, true, __ATOMIC_RELAXED,
                                    __ATOMIC_RELAXED))
      return (void *)at;

  uintptr_t mapped = (uintptr_t)map_private(2 * BLOCK_BYTES);
  if (!mapped)
    return NULL;
  at = round_up(mapped, BLOCK_BYTES);
  SYSTEM(SYS_munmap, mapped, at - mapped);
  SYSTEM(SYS_munmap, at + BLOCK_BYTES, mapped + BLOCK_BYTES - at);
  mappings_note((void *)at, BLOCK_BYTES);
  if (wiped)
    SYSTEM(SYS_madvise, at, BLOCK_BYTES, MADV_WIPEONFORK);
  __atomic_store_n(next, at + bytes, __ATOMIC_RELAXED);
  return (void *)at;
}

static void *noting_failure(void *memory) {
  if (!memory)
    channel_fault(DP_FAULT_MEMORY, ENOMEM);
  return memory;
}

void *memory_take(size_t bytes) {
  bytes = round_up(bytes, CACHE_LINE);
  return noting_failure(bytes > LARGE ? mappings_note(map_private(bytes), bytes)
                                      : take(&next_plain, bytes, false));
}

/* The addresses stay mapped: a hook that a signal handler jumped away from may yet be resumed. */
void memory_give_back(void *memory, size_t bytes) {
  if (bytes > LARGE)
    SYSTEM(SYS_madvise, memory, bytes, MADV_DONTNEED);
}

uintptr_t *memory_take_wiped_word(void) {
  return noting_failure(take(&next_wiped, CACHE_LINE, true));
}
