#include "hooks/hits.h"

#include <sys/prctl.h>

#include "base/clock.h"
#include "base/system.h"
#include "patch/modules.h"
#include "patch/sleds.h"
#include "tree/tags.h"
#include "tree/values.h"
#include "unwind/unwind.h"

#define MODULE_SHIFT 48
/* The last quarter of the ring is for points that have had few hits, so a flood spares them. */
#define FEW_HITS 32
#define ROOM_FOR_FLOODS (DP_MAX_HITS / 4 * 3)

#define SKIP_COUNTERS 16
#define SKIPPED_SHIFT 40

static THREAD_LOCAL uint16_t skipped[SKIP_COUNTERS];

void hits_skip(uint16_t point) { skipped[point % SKIP_COUNTERS]++; }

static void add_frame(struct dp_hit *hit, uint8_t *count, uintptr_t address) {
  const struct module *module = module_at(address);
  if (sleds_in_hook(address) || (module && module == modules_runtime()))
    return;
  uint64_t index = module ? module->index : DP_MAX_MODULES;
  address -= module ? module->bias : 0;
  hit->frames[(*count)++] = index << MODULE_SHIFT | address % (1UL << MODULE_SHIFT);
}

static void add_stack(struct dp_hit *hit, uintptr_t function, struct cursor cursor) {
  uint8_t count = 0;
  add_frame(hit, &count, function);
  struct walk walk = walk_from(NULL, cursor);
  do
    add_frame(hit, &count, walk.at.pc - !walk.interrupted);
  while (count < DP_HIT_FRAMES && walk_step(&walk) && walk.at.pc);
  hit->frame_count = count;
}

/* All but the load of `read` is relaxed: it claims a place, or counts. */
static bool claim(struct dp_points *area, struct dp_point *point, uint64_t *number) {
  /* Acquire: pairs with deepprof's writing it after it has copied the hits. */
  uint64_t read = __atomic_load_n(&area->read, __ATOMIC_ACQUIRE);
  if (__atomic_exchange_n(&point->recent_read, read, __ATOMIC_RELAXED) != read)
    __atomic_store_n(&point->recent, 0, __ATOMIC_RELAXED);
  bool rare = __atomic_fetch_add(&point->recent, 1, __ATOMIC_RELAXED) < FEW_HITS;
  *number = __atomic_load_n(&area->claimed, __ATOMIC_RELAXED);
  while (*number - read < (rare ? DP_MAX_HITS : ROOM_FOR_FLOODS))
    if (__atomic_compare_exchange_n(&area->claimed, number, *number + 1, true, __ATOMIC_RELAXED,
                                    __ATOMIC_RELAXED))
      return true;
  __atomic_fetch_add(&point->dropped, 1, __ATOMIC_RELAXED);
  __atomic_fetch_add(&area->dropped, 1, __ATOMIC_RELAXED);
  return false;
}

OFF_THE_CLOCK void hits_add(struct dp_points *area, uint16_t point, bool at_exit,
                            uintptr_t function, struct cursor cursor,
                            const struct registers *registers) {
  uint64_t ticks = clock_ticks(), number = 0;
  if (!claim(area, &area->points[point], &number))
    return;
  struct dp_hit *hit = &area->hits[number % DP_MAX_HITS];
  hit->cfa = cursor.cfa;
  hit->missed = __atomic_load_n(&area->points[point].dropped, __ATOMIC_RELAXED) +
                ((uint64_t)skipped[point % SKIP_COUNTERS] << SKIPPED_SHIFT);
  hit->pid = channel_process->pid;
  hit->tid = (uint32_t)SYSTEM(SYS_gettid);
  hit->cpu = arch_cpu();
  hit->point = point;
  hit->at_exit = at_exit;
  SYSTEM(SYS_prctl, PR_GET_NAME, hit->thread_name);
  tags_copy(hit->tag, tags_current());
  add_stack(hit, function, cursor);
  const struct dp_expression *shown = area->rules[area->points[point].rule % DP_MAX_RULES].shown;
  for (int i = 0; i < DP_MAX_SHOWN && shown[i].shape; i++)
    values_read(&shown[i], registers, &area->shown[number % DP_MAX_HITS][i]);
  /* So a call's duration holds none of this work. */
  hit->ticks = at_exit ? ticks : clock_ticks();
  /* Release: pairs with deepprof's reading it before the rest. */
  __atomic_store_n(&hit->serial, number + 1, __ATOMIC_RELEASE);
}
