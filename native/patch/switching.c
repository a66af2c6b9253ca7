#include "patch/switching.h"

#include "base/channel.h"
#include "base/clock.h"
#include "patch/patcher.h"

/* Any module may turn out to need every sled of the others. */
bool modules_switch(enum sleds wanted) {
  bool switched = true, everything = reach_is_everything;
  for (struct module *module = modules_first(); module < modules_end(); module++)
    if (module->end && !module->may_vanish)
      switched &= patcher_switch(module, wanted);
  return everything == reach_is_everything ? switched : modules_switch(wanted);
}

static bool reach_further(enum sleds wanted, void *argument) {
  struct module *module = (struct module *)module_at((uintptr_t)argument);
  const struct dp_sled *entry = module_entry_before(module, (uintptr_t)argument);
  if (wanted != SLEDS_ALL)
    return true;
  reach_is_everything |= !argument;
  if (entry && module->reach.begun)
    reach_add_function(module, (uint32_t)(entry - module_sleds(module)));
  bool switched = modules_switch(wanted);
  if (entry)
    code_map_note_reached(module_function(module, module->base + entry->offset));
  return switched;
}

OFF_THE_CLOCK void modules_reach(uintptr_t address) {
  monitor_exclusively(reach_further, (void *)address);
}

NOT_INLINED bool sleds_switch(enum sleds wanted) {
  bool switched = modules_switch(wanted);
  if (wanted == SLEDS_ALL && channel_process && !channel_process->switchings++ &&
      channel_process->forked_from) /* Relaxed: it only has to be seen to change. */
    __atomic_fetch_add(&channel_header->children_traced, 1, __ATOMIC_RELAXED);
  return switched;
}

void sleds_retired(void) {
  if (channel_process)
    channel_process->stopped = clock_ticks();
}

bool modules_change_roles(enum sleds wanted, void *argument) {
  const struct dp_points *area = argument;
  const struct dp_change *first = area->changes, *next = first,
                         *end = first + area->change_count % (DP_MAX_CHANGES + 1);
  bool patched = true;
  for (; first < end; first = next) {
    while (next < end && next->module == first->module)
      next++;
    for (struct module *module = modules_first(); module < modules_end(); module++)
      if (module->end && module->plan && module->index == first->module)
        patched &= patcher_change(module, wanted, first, next);
  }
  return patched;
}

void modules_after_fork(void) {
  for (const struct module *module = modules_first(); module < modules_end(); module++)
    if (module->end && module->torn && !module->may_vanish)
      patcher_protect_code(module, false);
}
