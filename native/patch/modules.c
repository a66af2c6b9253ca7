#include "patch/modules.h"

#include "base/channel.h"
#include "patch/memo.h"
#include "patch/plans.h"

uint32_t modules_generation;

/* Changed only under both the link map's lock and the monitor's. */
static struct module modules[DP_MAX_MODULES];
static uint32_t slots_used;
static uint64_t published[DP_MAX_MODULES + 1][2]; /* without stubs, and with them */

const struct module *module_at(uintptr_t address) {
  /* Acquire: these pair with the stores in modules_add. `end` is read again in case the slot was
   * freed and filled in between. */
  uint32_t count = __atomic_load_n(&slots_used, __ATOMIC_ACQUIRE);
  const struct module *outer = NULL;
  for (const struct module *module = modules; module < modules + count; module++) {
    uintptr_t end = __atomic_load_n(&module->end, __ATOMIC_ACQUIRE);
    if (address < end && address >= __atomic_load_n(&module->start, __ATOMIC_ACQUIRE) &&
        end == __atomic_load_n(&module->end, __ATOMIC_ACQUIRE)) {
      if (!__atomic_load_n(&module->surrounds, __ATOMIC_RELAXED))
        return module;
      outer = outer && outer->start > module->start ? outer : module;
    }
  }
  return outer;
}

struct module *modules_add(struct module loaded) {
  struct module *slot = modules;
  while (slot < modules + slots_used && slot->end)
    slot++;
  if (slot == modules + DP_MAX_MODULES)
    return NULL;
  for (struct module *other = modules; other < modules + slots_used; other++)
    if (loaded.start < other->end && other->start < loaded.end) /* Relaxed: `end` comes after. */
      __atomic_store_n(&(other->start < loaded.start ? other : &loaded)->surrounds, true,
                       __ATOMIC_RELAXED);
  uintptr_t end = loaded.end;
  loaded.end = 0;
  *slot = loaded;
  __atomic_store_n(&slot->end, end, __ATOMIC_RELEASE);
  if (slot == modules + slots_used)
    __atomic_store_n(&slots_used, slots_used + 1, __ATOMIC_RELEASE);
  return slot;
}

void modules_remove(struct module *module) {
  /* Release: pairs with module_at, and with the unwinder's check of its cache. */
  __atomic_store_n(&module->end, 0, __ATOMIC_RELEASE);
  __atomic_fetch_add(&modules_generation, 1, __ATOMIC_RELEASE);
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

bool module_is_readable(const struct module *module, uintptr_t start, size_t bytes) {
  return in_segment(module, PT_LOAD, PF_R, start, bytes);
}

bool module_is_writable(const struct module *module, uintptr_t address) {
  return in_segment(module, PT_LOAD, PF_W, address, 1);
}

bool module_is_constant(const struct module *module, uintptr_t address) {
  return in_segment(module, PT_GNU_RELRO, 0, address, sizeof address);
}

struct module *modules_first(void) { return modules; }

/* Acquire: pairs with the store in modules_add. */
struct module *modules_end(void) {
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
    channel_add_load((struct dp_load){module->start, module->code_end, module->bias,
                                      (uintptr_t)module->stubs, (uintptr_t)module->trampolines,
                                      module->index});
  *last = digest;
}

void modules_forget_published(void) {
  for (uint32_t i = 0; i <= DP_MAX_MODULES; i++)
    if (published[i][0] | published[i][1])
      published[i][0] = published[i][1] = 0;
}
