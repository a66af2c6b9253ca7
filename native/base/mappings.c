#include "base/mappings.h"

#include "base/system.h"

#define MOST_MAPPINGS 65536

static struct mapping {
  void *start;
  size_t bytes;
} mappings[MOST_MAPPINGS];
static uint32_t mapping_count;

void *mappings_note(void *start, size_t bytes) {
  /* Relaxed: it claims a slot, and the list is read only once all who write it have gone. */
  uint32_t slot = start ? __atomic_fetch_add(&mapping_count, 1, __ATOMIC_RELAXED) : MOST_MAPPINGS;
  if (slot < MOST_MAPPINGS)
    mappings[slot] = (struct mapping){start, bytes};
  return start;
}

void mappings_release_all(bool keep_addresses) {
  for (uint32_t i = 0; i < mapping_count && i < MOST_MAPPINGS; i++) {
    if (keep_addresses)
      SYSTEM(SYS_mmap, mappings[i].start, mappings[i].bytes, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1);
    else
      SYSTEM(SYS_munmap, mappings[i].start, mappings[i].bytes);
    mappings[i] = (struct mapping){0};
  }
  mapping_count = 0;
}
