#include "patch/modules.h"

#include "base/channel.h"
#include "base/clock.h"
#include "base/glibc.h"
#include "base/system.h"
#include "base/threads.h"
#include "patch/memo.h"
#include "patch/patcher.h"
#include "patch/plans.h"
#include "patch/probes.h"
#include "patch/trampolines.h"

uint32_t modules_generation;

/* Changed only under both `loader_lock` and the monitor's. */
static struct module modules[DP_MAX_MODULES];
static uint32_t slots_used;
static bool started, hooked;
static bool starting; /* a recording has yet to look at what was loaded before it */
/* The loader calls its hook under its own lock, but the control thread cannot take that. */
static uint32_t loader_lock;
static void (*on_change)(void);
/* The executable may hold a stale copy of _r_debug; DT_DEBUG points to the loader's own. */
static const volatile struct r_debug *loader = &_r_debug;
static uint64_t published[DP_MAX_MODULES + 1][2]; /* without stubs, and with them */

/* One may lie in a hole between another's segments, as of glibc 2.17's loader. The inner wins. */
const struct module *module_at(uintptr_t address) {
  /* Acquire: these pair with the stores in add_module. `end` is read again in case the slot was
   * freed and filled in between. */
  uint32_t count = __atomic_load_n(&slots_used, __ATOMIC_ACQUIRE);
  const struct module *found = NULL;
  uintptr_t found_end = UINTPTR_MAX;
  for (const struct module *module = modules; module < modules + count; module++) {
    uintptr_t end = __atomic_load_n(&module->end, __ATOMIC_ACQUIRE);
    if (address < end && end < found_end &&
        address >= __atomic_load_n(&module->start, __ATOMIC_ACQUIRE) &&
        end == __atomic_load_n(&module->end, __ATOMIC_ACQUIRE)) {
      found = module;
      found_end = end;
    }
  }
  return found;
}

static const struct module *module_starting_at(uintptr_t start) {
  const struct module *module = module_at(start);
  return module && module->start == start ? module : NULL;
}

static bool in_segment(const struct module *module, uint32_t type, uint32_t flags, uintptr_t start,
                       size_t bytes) {
  for (uint32_t i = 0; module && i < module->segment_count; i++) {
    const ElfW(Phdr) *segment = &module->segments[i];
    uintptr_t offset = start - module->bias - segment->p_vaddr;
    if (segment->p_type == type && (segment->p_flags & flags) == flags &&
        offset < segment->p_memsz && bytes <= segment->p_memsz - offset)
      return true;
  }
  return false;
}

bool module_has_code(const struct module *module, uintptr_t start, size_t bytes) {
  return in_segment(module, PT_LOAD, PF_X, start, bytes);
}

bool module_is_writable(const struct module *module, uintptr_t address) {
  return in_segment(module, PT_LOAD, PF_W, address, 1);
}

bool module_is_constant(const struct module *module, uintptr_t address) {
  return in_segment(module, PT_GNU_RELRO, 0, address, sizeof address);
}

const struct module *modules_first(void) { return modules; }

/* Acquire: pairs with the store in add_module. */
const struct module *modules_end(void) {
  return modules + __atomic_load_n(&slots_used, __ATOMIC_ACQUIRE);
}

const struct dp_sled *module_sled_before(const struct module *module, uintptr_t address) {
  return module && address >= module->base ? plan_sled_before(module->plan, address - module->base)
                                           : NULL;
}

const struct dp_sled *module_entry_before(const struct module *module, uintptr_t address) {
  const struct dp_sled *sled = module_sled_before(module, address);
  while (sled && sled->kind != DP_SLED_ENTRY)
    sled = sled > module_sleds(module) ? sled - 1 : NULL;
  return sled;
}

bool module_has_entry_sled(uintptr_t function) {
  const struct module *module = module_at(function);
  const struct dp_sled *entry = module_entry_before(module, function);
  return entry && module->base + entry->offset == function && !(entry->role & DP_ROLE_POINT_ONLY);
}

/* Any module may turn out to need every sled of the others. */
static bool switch_all(enum sleds wanted) {
  bool switched = true, everything = reach_is_everything;
  for (struct module *module = modules; module < modules + slots_used; module++)
    if (module->end && !module->may_vanish)
      switched &= patcher_switch(module, wanted);
  return everything == reach_is_everything ? switched : switch_all(wanted);
}

static bool reach_further(enum sleds wanted, void *argument) {
  struct module *module = (struct module *)module_at((uintptr_t)argument);
  const struct dp_sled *entry = module_entry_before(module, (uintptr_t)argument);
  if (wanted != SLEDS_ALL)
    return true;
  reach_is_everything |= !argument;
  if (entry && module->reach.begun)
    reach_add_function(module, (uint32_t)(entry - module_sleds(module)));
  bool switched = switch_all(wanted);
  if (entry)
    code_map_note_reached(module_function(module, module->base + entry->offset));
  return switched;
}

OFF_THE_CLOCK void modules_reach(uintptr_t address) {
  monitor_exclusively(reach_further, (void *)address);
}

NOT_INLINED bool sleds_switch(enum sleds wanted) {
  bool switched = switch_all(wanted);
  if (wanted == SLEDS_ALL && channel_process && !channel_process->switchings++ &&
      channel_process->forked_from) /* Relaxed: it only has to be seen to change. */
    __atomic_fetch_add(&channel_header->children_traced, 1, __ATOMIC_RELAXED);
  return switched;
}

void sleds_retired(void) {
  if (channel_process)
    channel_process->stopped = clock_ticks();
}

void modules_describe_process(void) {
  const struct module *runtime = modules_runtime();
  channel_process->runtime_base = runtime ? runtime->bias : 0;
  channel_process->executable = modules[0].index;
  for (const struct module *module = modules; module < modules + slots_used; module++)
    if (module->end && (module->probe_plan || (module->plan && module->plan->has_roots)))
      channel_process->has_roots = 1;
}

/* A plugin that comes and goes at one address is told of once. */
void modules_publish(const struct module *module) {
  uint64_t digest =
      module->start * HASH_FACTOR + (uintptr_t)module->stubs + (uintptr_t)module->trampolines;
  uint64_t *last = &published[module->index][module->stubs != NULL];
  if (*last != digest || module->index == DP_MAX_MODULES)
    channel_add_load((struct dp_load){module->start, module->end, module->bias,
                                      (uintptr_t)module->stubs, (uintptr_t)module->trampolines,
                                      module->index});
  *last = digest;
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
    return switch_all(wanted);
  }
  slot = modules;
  while (slot < modules + slots_used && slot->end)
    slot++;
  if (slot == modules + DP_MAX_MODULES) {
    channel_fault(DP_FAULT_MODULE_LIMIT, 0);
    return true;
  }
  uintptr_t end = loaded.end;
  loaded.end = 0;
  *slot = loaded;
  __atomic_store_n(&slot->end, end, __ATOMIC_RELEASE);
  if (slot == modules + slots_used)
    __atomic_store_n(&slots_used, slots_used + 1, __ATOMIC_RELEASE);
  modules_publish(slot);
  on_change(); /* before its root can be entered */
  return switch_all(wanted);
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
  for (struct module *module = modules; module < modules + slots_used; module++)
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
  for (struct module *module = modules; module < modules + slots_used; module++) {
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
      if (!in_segment(module, PT_LOAD, PF_R, words, module->tag_word_count * sizeof(intptr_t)))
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
  for (struct module *module = modules; module < modules + slots_used; module++)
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
  for (struct module *module = modules; module < modules + slots_used; module++) {
    if (module->end && !module->seen) {
      /* Release: pairs with module_at, and with the unwinder's check of its cache. */
      __atomic_store_n(&module->end, 0, __ATOMIC_RELEASE);
      __atomic_fetch_add(&modules_generation, 1, __ATOMIC_RELEASE);
      patcher_forget(module);
    } else if (module->end && module->may_vanish) {
      module->may_vanish = false;
      switched &= patcher_switch(module, wanted);
    }
  }
  return switched;
}

static void synchronise(void) {
  for (struct module *module = modules; module < modules + slots_used; module++)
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

static bool change_all(enum sleds wanted, void *argument) {
  const struct dp_points *area = argument;
  const struct dp_change *first = area->changes, *next = first,
                         *end = first + area->change_count % (DP_MAX_CHANGES + 1);
  bool patched = true;
  for (; first < end; first = next) {
    while (next < end && next->module == first->module)
      next++;
    for (struct module *module = modules; module < modules + slots_used; module++)
      if (module->end && module->plan && module->index == first->module)
        patched &= patcher_change(module, wanted, first, next);
  }
  return patched;
}

long modules_repatch(void) {
  slow_lock(&loader_lock);
  struct dp_points *area = channel_map_points();
  long result = area ? 0 : -ENOMEM;
  for (const struct module *module = modules; module < modules + slots_used; module++)
    result = module->end && module->may_vanish ? -EAGAIN : result;
  if (!result)
    monitor_exclusively(change_all, area);
  /* Release: pairs with the caches' checks. They know which functions are roots. */
  __atomic_fetch_add(&modules_generation, 1, __ATOMIC_RELEASE);
  slow_unlock(&loader_lock);
  return result ? result : monitor_retired() ? -EACCES : 0;
}

void modules_after_fork(void) {
  for (const struct module *module = modules; module < modules + slots_used; module++)
    if (module->end && module->torn && !module->may_vanish)
      patcher_protect_code(module, false);
}

bool modules_all_off(void) {
  slow_lock(&loader_lock);
  bool off = true;
  for (const struct module *module = modules; module < modules + slots_used; module++)
    off &= !module->end || (module->on == SLEDS_NONE && !module->has_wide_probes);
  slow_unlock(&loader_lock);
  return off;
}

void modules_forget_plans(void) {
  slow_lock(&loader_lock);
  for (struct module *module = modules; module < modules + slots_used; module++) {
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
  for (uint32_t i = 0; i <= DP_MAX_MODULES; i++)
    if (published[i][0] | published[i][1])
      published[i][0] = published[i][1] = 0;
  /* Release: pairs with the caches' checks. They hold facts from the plans. */
  __atomic_fetch_add(&modules_generation, 1, __ATOMIC_RELEASE);
  slow_unlock(&loader_lock);
}
