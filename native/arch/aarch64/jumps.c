/* Off: an entry sled's `b .+32`   On: `b stub`. One branch may replace another at any time. */
#include "patch/jumps.h"

#include "base/channel.h"
#include "code.h"
#include "patch/memo.h"
#include "patch/probes.h"

#define STACK_SPACING 0x10000

typedef uint32_t loose_u32 __attribute__((aligned(1), may_alias));

void jumps_start(void) {}

void jump_encode(uint8_t *bytes, uintptr_t site, uintptr_t target) {
  *(loose_u32 *)bytes = branch_to(site, target);
}

void jumps_after_fork(void) {}

void jump_write(uintptr_t site, const uint8_t *bytes, size_t count) {
  *(volatile uint32_t *)site = *(const loose_u32 *)bytes;
  arch_flush_code((const void *)site, count);
}

/* Of a `b`, or of an `adrp`. */
void jump_move(uint8_t *field, intptr_t distance) {
  uint32_t word = *(loose_u32 *)field;
  uint32_t pages = (word >> 3 & ~3U) + (word >> 29 & 3) + (uint32_t)(distance / DP_PAGE);
  *(loose_u32 *)field = is_branch(word)
                            ? branch_to(0, branch_goes_to((uintptr_t)distance, word))
                            : (word & 0x9f00001f) | (pages & 3) << 29 | (pages >> 2 & 0x7ffff) << 5;
}

void count_call(const struct dp_probe *probe);

/* Called by hooks.S. Threads have different stacks, and so mostly different shards. */
void count_call(const struct dp_probe *probe) {
  uint64_t shard = (uintptr_t)&probe / STACK_SPACING * HASH_FACTOR >> (64 - DP_SHARD_BITS);
  if (channel_abandoned())
    probes_abandoned(probe);
  else /* Relaxed: deepprof wants only its value. */
    __atomic_fetch_add((uint64_t *)(probe->counter + shard * DP_PAGE), 1, __ATOMIC_RELAXED);
}
