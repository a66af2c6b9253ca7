#include "patch/link_map.h"

#include "base/channel.h"
#include "base/glibc.h"
#include "base/system.h"
#include "base/threads.h"
#include "patch/patcher.h"
#include "patch/plans.h"
#include "patch/probes.h"
#include "patch/switching.h"
#include "patch/trampolines.h"

static bool started, hooked;
static bool starting; /* a recording has yet to look at what was loaded before it */
/* The loader calls its hook under its own lock, but the control thread cannot take that. */
static uint32_t loader_lock;
static void (*on_change)(void);
/* The executable may hold a stale copy of _r_debug; DT_DEBUG points to the loader's own. */
static const volatile struct r_debug *loader = &_r_debug;

static const struct module *module_starting_at(uintptr_t start) {
  const struct module *module = module_at(start);
  return module && module->start == start ? module : NULL;
}

static bool add_module(enum sleds wanted, void *argument) {
  struct module loaded = *(struct module *)argument;
  struct module *slot = (void *)module_starting_at(loaded.start);
  if (slot) { /* from an earlier recording, whose stubs its sleds can still be on their way to */
    slot->index = loaded.index;
    slot->base = loaded.base;
    slot->map = loaded.map;
    slot->reach.wants_all = loaded.reach.wants_all;
    slot->asked = true;
    slot->probe_plan = loaded.probe_plan;
    slot->tag_words = loaded.tag_words;
    slot->tag_word_count = loaded.tag_word_count;
    /* Release: pairs with the address dependency in its readers. */
    __atomic_store_n(&slot->plan, loaded.plan, __ATOMIC_RELEASE);
    modules_publish(slot);
    on_change();
    return modules_switch(wanted);
  }
  slot = modules_add(loaded);
  if (!slot) {
    channel_fault(DP_FAULT_MODULE_LIMIT, 0);
    return true;
  }
  modules_publish(slot);
  on_change(); /* before its root can be entered */
  return modules_switch(wanted);
}

static struct module measure(const struct dl_phdr_info *info) {
  struct module module = {
      .start = UINTPTR_MAX,
      .bias = info->dlpi_addr,
      .segments = info->dlpi_phdr,
      .segment_count = info->dlpi_phnum,
      .usable = SLEDS_ALL,
      .permanent = !started && !channel_attached,
      .asked = true,
      .seen = true,
  };
  for (const ElfW(Phdr) *segment = module.segments;
       segment < module.segments + module.segment_count; segment++) {
    uintptr_t start = module.bias + segment->p_vaddr;
    if (segment->p_type == PT_GNU_EH_FRAME)
      module.unwind_table = (const uint8_t *)start;
    if (segment->p_type == PT_LOAD && start < module.start)
      module.start = start;
    if (segment->p_type == PT_LOAD && start + segment->p_memsz > module.end)
      module.end = start + segment->p_memsz;
    if (segment->p_type == PT_LOAD && (segment->p_flags & PF_X))
      module.code_end = module.end;
  }
  return module;
}

static int mark_if_known(struct dl_phdr_info *info, size_t size, void *unused) {
  (void)size, (void)unused;
  for (struct module *module = modules_first(); module < modules_end(); module++)
    if (module->end && module->segments == info->dlpi_phdr && module->bias == info->dlpi_addr) {
      module->seen = true;
      return 0;
    }
  return 0;
}

/* Copies out the first module that is not in the table. Asking for its plan can take a while, and
 * inside dl_iterate_phdr that would hold up every thread that throws an exception. */
struct newcomer {
  struct module module;
  const char *name;
  uint32_t skip;
};

static int find_newcomer(struct dl_phdr_info *info, size_t size, void *argument) {
  (void)size;
  struct newcomer *newcomer = argument;
  if (newcomer->skip) {
    newcomer->skip--;
    return 0;
  }
  newcomer->module = measure(info);
  newcomer->name = info->dlpi_name;
  return 1;
}

static void take_plan(struct module *module, const struct dp_plan *plan) {
  module->base = module->bias + plan->base;
  /* A file that is loaded again has the map of before, by which its functions are reached. */
  module->reach.wants_all = code_maps[module->index].callers;
  if (code_map_take(&module->map, module->index, module->base, module->code_end))
    module->plan = plan;
}

/* Another thread could be among the instructions that a wide probe replaces. */
static void add_late_plans(void) {
  for (struct module *module = modules_first(); module < modules_end(); module++) {
    const struct dp_plan *plan =
        module->end && !module->plan ? plan_come_late(module->index) : NULL;
    if (!plan || !plan->trampolines_at ||
        (trampolines_planned(plan)->wide_count && !thread_is_alone()))
      continue;
    struct module planned = *module;
    take_plan(&planned, plan);
    monitor_exclusively(add_module, &planned);
    /* Release: pairs with the caches' checks. They know which code has sleds. */
    __atomic_fetch_add(&modules_generation, 1, __ATOMIC_RELEASE);
  }
}

static int count_until_loader(struct dl_phdr_info *info, size_t size, void *count) {
  (void)size;
  struct module module = measure(info);
  ++*(uint32_t *)count;
  return module_has_code(&module, loader->r_brk, 1);
}

/* How many at the head of the list are sure to stay: what dlopen loads comes after the loader. */
static uint32_t count_permanent(void) {
  uint32_t count = 0;
  return !LINKED_STATICALLY && glibc_each_module(count_until_loader, &count) ? count : 1;
}

static void add_newcomers(void) {
  uint32_t permanent = count_permanent();
  for (uint32_t position = 0;; position++) {
    struct newcomer newcomer = {.skip = position};
    if (!glibc_each_module(find_newcomer, &newcomer))
      return;
    struct module *module = &newcomer.module;
    const struct module *known = module_starting_at(module->start);
    if (!module->end || (known && known->asked))
      continue;
    module->permanent |= position < permanent || module_has_code(module, (uintptr_t)measure, 1);
    /* It could be unloaded unseen, and its addresses be used for anything. */
    if (!hooked && !LINKED_STATICALLY && !module->permanent)
      continue;
    const void *plan =
        plan_for(newcomer.name, module->start, position == 0, starting, &module->index);
    module->probe_plan = settings.coverage ? plan : NULL;
    module->map = known ? known->map : module->map;
    if (plan && !settings.coverage)
      take_plan(module, plan);
    if (module->index < DP_MAX_MODULES) {
      const struct dp_module *answer = &channel_header->modules[module->index];
      uintptr_t words = module->bias + answer->tag_words_address;
      module->tag_words = (const volatile intptr_t *)words;
      module->tag_word_count = answer->tag_word_count;
      if (!module_is_readable(module, words, module->tag_word_count * sizeof(intptr_t)))
        module->tag_word_count = 0;
    }
    channel_map_points();
    monitor_exclusively(add_module, module);
  }
}

/* The loader does not say which module is going, and we cannot hold the lock until it has gone: it
 * frees memory meanwhile, and the program's allocator may be locked by a thread that waits for us.
 * So every module that might go is switched on, which is right whatever happens, and left alone. */
static bool before_unmapping(enum sleds wanted, void *unused) {
  (void)unused;
  bool switched = true;
  for (struct module *module = modules_first(); module < modules_end(); module++)
    if (module->end && !module->permanent && !module->may_vanish) {
      module->reach.wants_all = true;
      switched &= patcher_switch(module, wanted == SLEDS_NONE ? SLEDS_NONE : SLEDS_ALL);
      module->may_vanish = true;
    }
  return switched;
}

static bool after_unmapping(enum sleds wanted, void *unused) {
  (void)unused;
  bool switched = true;
  for (struct module *module = modules_first(); module < modules_end(); module++) {
    if (module->end && !module->seen) {
      modules_remove(module);
      patcher_forget(module);
    } else if (module->end && module->may_vanish) {
      module->may_vanish = false;
      switched &= patcher_switch(module, wanted);
    }
  }
  return switched;
}

static void synchronise(void) {
  for (struct module *module = modules_first(); module < modules_end(); module++)
    module->seen = false;
  glibc_each_module(mark_if_known, NULL);
  monitor_exclusively(after_unmapping, NULL);
  if (monitor_retired())
    return;
  add_newcomers();
  if (!settings.coverage)
    add_late_plans();
  starting = false;
  on_change();
  modules_describe_process();
}

static int find_loader(struct dl_phdr_info *executable, size_t size, void *found) {
  (void)size;
  for (uint32_t i = 0; i < executable->dlpi_phnum; i++)
    if (executable->dlpi_phdr[i].p_type == PT_DYNAMIC)
      for (const ElfW(Dyn) *tag =
               (void *)(executable->dlpi_addr + executable->dlpi_phdr[i].p_vaddr);
           tag->d_tag != DT_NULL; tag++)
        if (tag->d_tag == DT_DEBUG && tag->d_un.d_ptr)
          *(uintptr_t *)found = tag->d_un.d_ptr;
  return 1;
}

OFF_THE_CLOCK void modules_changed(void) {
  slow_lock(&loader_lock);
  if (loader->r_state == RT_DELETE)
    monitor_exclusively(before_unmapping, NULL);
  else if (loader->r_state == RT_CONSISTENT)
    synchronise();
  slow_unlock(&loader_lock);
}

static int hook_if_loader(struct dl_phdr_info *info, size_t size, void *unused) {
  (void)size, (void)unused;
  struct module module = measure(info);
  if (!module_has_code(&module, loader->r_brk, 1))
    return 0;
  hooked = patcher_hook_loader(&module, loader->r_brk);
  return 1;
}

/* In a running process, a change that is under way now calls the hook as it ends. */
void modules_start(void (*changed)(void)) {
  on_change = changed;
  starting = true;
  glibc_each_module(find_loader, (void *)&loader);
  if (!hooked && !LINKED_STATICALLY)
    glibc_each_module(hook_if_loader, NULL);
  if (!hooked && !LINKED_STATICALLY)
    channel_fault(DP_FAULT_NO_LOADER_HOOK, 0);
  modules_changed();
  started = true;
}

long modules_repatch(void) {
  slow_lock(&loader_lock);
  struct dp_points *area = channel_map_points();
  long result = area ? 0 : -ENOMEM;
  for (const struct module *module = modules_first(); module < modules_end(); module++)
    result = module->end && module->may_vanish ? -EAGAIN : result;
  if (!result)
    monitor_exclusively(modules_change_roles, area);
  /* Release: pairs with the caches' checks. They know which functions are roots. */
  __atomic_fetch_add(&modules_generation, 1, __ATOMIC_RELEASE);
  slow_unlock(&loader_lock);
  return result ? result : monitor_retired() ? -EACCES : 0;
}

bool modules_all_off(void) {
  slow_lock(&loader_lock);
  bool off = true;
  for (const struct module *module = modules_first(); module < modules_end(); module++)
    off &= !module->end || (module->on == SLEDS_NONE && !module->has_wide_probes);
  slow_unlock(&loader_lock);
  return off;
}

void modules_forget_plans(void) {
  slow_lock(&loader_lock);
  for (struct module *module = modules_first(); module < modules_end(); module++) {
    module->trampolines = NULL;
    module->plan = NULL;
    if (module->end)
      code_map_keep(&module->map, module->index);
    probes_disown(module);
    module->asked = module->stubs_written = false;
    module->usable = SLEDS_ALL;
    reach_forget(&module->reach);
  }
  reach_is_everything = false;
  code_maps_forget();
  modules_forget_published();
  /* Release: pairs with the caches' checks. They hold facts from the plans. */
  __atomic_fetch_add(&modules_generation, 1, __ATOMIC_RELEASE);
  slow_unlock(&loader_lock);
}
