#include "patch/reach.h"

#include "base/channel.h"
#include "patch/modules.h"

bool reach_is_everything;

static uint32_t need_count(const struct dp_plan *plan) {
  return plan->sled_count + plan->part_count;
}

static uint32_t *first_needs(const struct module *module) {
  return (uint32_t *)(module_sleds(module) + module->plan->sled_count);
}

static uint32_t *all_needs(const struct module *module) {
  return first_needs(module) + module->plan->part_count + 1;
}

static uint32_t *learnt(const struct module *module) {
  return all_needs(module) + module->plan->need_count;
}

static bool is_listed(const struct reach *reach, uint32_t need) {
  return reach->is_listed[need / 8] >> need % 8 & 1;
}

static void mark(struct reach *reach, uint32_t need) {
  reach->is_listed[need / 8] |= (uint8_t)(1 << need % 8);
}

static void add(struct module *module, uint32_t need) {
  struct reach *reach = &module->reach;
  reach_is_everything |= need == DP_EVERY_SLED;
  if (need >= need_count(module->plan) || is_listed(reach, need))
    return;
  mark(reach, need);
  reach->needs[reach->count] = need;
  SIGNAL_FENCE(); /* another thread may fork at any point */
  reach->count++;
}

static void add_with_role(struct module *module, unsigned mask, unsigned role) {
  for (uint32_t i = 0; i < module->plan->sled_count; i++)
    if ((module_sleds(module)[i].role & mask) == role)
      add(module, i);
}

static bool begin(struct module *module) {
  struct reach *reach = &module->reach;
  uint64_t count = need_count(module->plan);
  if (!reach->needs) {
    reach->bytes = count * sizeof *reach->needs + count / 8 + 1;
    reach->needs = map_private(reach->bytes);
  }
  if (!reach->needs) {
    channel_fault(DP_FAULT_MEMORY, ENOMEM);
    return false;
  }
  reach->is_listed = (uint8_t *)(reach->needs + count);
  if (module->plan->has_roots)
    add_with_role(module, DP_ROLE_ALWAYS_ON, DP_ROLE_ALWAYS_ON);
  return reach->begun = true;
}

/* In a child that was forked while the list was growing. */
static void mend(struct module *module) {
  struct reach *reach = &module->reach;
  for (uint32_t i = 0; i <= need_count(module->plan) / 8; i++)
    reach->is_listed[i] = 0;
  for (uint32_t i = 0; i < reach->count; i++)
    mark(reach, reach->needs[i]);
}

static void add_learnt(struct module *module) {
  const struct dp_plan *plan = module->plan;
  struct reach *reach = &module->reach;
  /* Relaxed: a place is 0 until it is written, and one that is passed over costs only time. */
  uint32_t end = __atomic_load_n(&plan->learnt_count, __ATOMIC_RELAXED);
  for (; reach->learnt < end && reach->learnt < plan->sled_count; reach->learnt++)
    if (learnt(module)[reach->learnt] >= plan->sled_count)
      add(module, learnt(module)[reach->learnt]);
}

static void follow_parts(struct module *module) {
  const struct dp_plan *plan = module->plan;
  for (struct reach *reach = &module->reach; reach->followed < reach->count; reach->followed++) {
    uint32_t part = reach->needs[reach->followed] - plan->sled_count;
    if (part >= plan->part_count)
      continue;
    const uint32_t *first = first_needs(module) + part;
    for (uint32_t i = first[0]; i < first[1] && i < plan->need_count; i++)
      add(module, all_needs(module)[i]);
  }
}

bool reach_update(struct module *module, enum sleds wanted, bool torn) {
  struct reach *reach = &module->reach;
  if (!reach->begun && !begin(module))
    return false;
  if (torn)
    mend(module);
  if (wanted != SLEDS_ALL || reach->has_all)
    return true;
  if (module->plan->part_count && !reach->wants_all) {
    add(module, need_count(module->plan) - 1);
    add_learnt(module);
    follow_parts(module);
  }
  if (!module->plan->part_count || reach->wants_all || reach_is_everything) {
    add_with_role(module, DP_ROLE_POINT_ONLY, 0);
    reach->has_all = true;
  }
  return true;
}

void reach_add_sled(struct module *module, uint32_t sled) { add(module, sled); }

void reach_add_function(struct module *module, uint32_t entry_sled) {
  struct dp_plan *plan = (struct dp_plan *)module->plan;
  uint32_t need = plan->sled_count + entry_sled;
  if (module->reach.has_all || need >= need_count(plan) || is_listed(&module->reach, need))
    return;
  add(module, need);
  /* Relaxed: it only claims the place. */
  uint32_t place = __atomic_fetch_add(&plan->learnt_count, 1, __ATOMIC_RELAXED);
  if (place < plan->sled_count)
    learnt(module)[place] = need;
}

void reach_publish(const struct module *module, uint32_t first) {
  const struct reach *reach = &module->reach;
  for (uint32_t i = first; i < reach->followed; i++) {
    uint32_t sled = reach->needs[i] - module->plan->sled_count;
    if (sled < module->plan->sled_count)
      code_map_note_reached(
          module_function(module, module->base + module_sleds(module)[sled].offset));
  }
}

void reach_forget(struct reach *reach) {
  if (reach->needs)
    SYSTEM(SYS_munmap, reach->needs, reach->bytes);
  *reach = (struct reach){0};
}
