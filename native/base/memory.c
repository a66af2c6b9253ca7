#include "base/memory.h"

#include "base/channel.h"
#include "base/mappings.h"
#include "base/system.h"

#define BLOCK_BYTES (256 * 1024UL)
#define LARGE (BLOCK_BYTES / 4)

#define WIPED_IN_BLOCK (LARGE / WIPED_BYTES)
#define WIPED_BLOCKS 8192

static uintptr_t next;
static char *wiped_blocks[WIPED_BLOCKS];
static uint32_t wiped_count;

void memory_release_all(bool keep_addresses) {
  mappings_release_all(keep_addresses);
  next = 0;
  wiped_count = keep_addresses ? wiped_count : 0;
}

/* `next` holds the next free address. Blocks are aligned to their size, so that one word tells how
 * much is left, and a compare-and-swap is all the locking needed. */
static void *take(size_t bytes) {
  /* Relaxed: the words hand out fresh zero pages, and publish nothing else. */
  uintptr_t at = __atomic_load_n(&next, __ATOMIC_RELAXED);
  while (round_up(at, BLOCK_BYTES) - at >= bytes)
    if (__atomic_compare_exchange_n(&next, &at, at + bytes, true, __ATOMIC_RELAXED,
                                    __ATOMIC_RELAXED))
      return (void *)at;

  uintptr_t mapped = (uintptr_t)map_private(2 * BLOCK_BYTES);
  if (!mapped)
    return NULL;
  at = round_up(mapped, BLOCK_BYTES);
  SYSTEM(SYS_munmap, mapped, at - mapped);
  SYSTEM(SYS_munmap, at + BLOCK_BYTES, mapped + BLOCK_BYTES - at);
  mappings_note((void *)at, BLOCK_BYTES);
  __atomic_store_n(&next, at + bytes, __ATOMIC_RELAXED);
  return (void *)at;
}

static void *noting_failure(void *memory) {
  if (!memory)
    channel_fault(DP_FAULT_MEMORY, ENOMEM);
  return memory;
}

NOT_INLINED void *memory_take(size_t bytes) {
  bytes = round_up(bytes, CACHE_LINE);
  return noting_failure(bytes > LARGE ? mappings_note(map_private(bytes), bytes) : take(bytes));
}

void memory_give_back(void *memory, size_t bytes) {
  if (bytes > LARGE)
    SYSTEM(SYS_madvise, memory, bytes, MADV_DONTNEED);
}

void *memory_take_wiped(void) {
  /* Relaxed: these hand out zero pages, and publish nothing else. */
  uint32_t number = __atomic_fetch_add(&wiped_count, 1, __ATOMIC_RELAXED);
  if (number / WIPED_IN_BLOCK >= WIPED_BLOCKS)
    return noting_failure(NULL);
  char **place = &wiped_blocks[number / WIPED_IN_BLOCK];
  char *block = __atomic_load_n(place, __ATOMIC_RELAXED),
       *fresh = block ? NULL : map_private(LARGE);
  if (fresh) {
    SYSTEM(SYS_madvise, fresh, LARGE, MADV_WIPEONFORK);
    if (__atomic_compare_exchange_n(place, &block, fresh, false, __ATOMIC_RELAXED,
                                    __ATOMIC_RELAXED))
      block = fresh;
    else
      SYSTEM(SYS_munmap, fresh, LARGE);
  }
  return noting_failure(block ? block + number % WIPED_IN_BLOCK * WIPED_BYTES : NULL);
}
