#include "patch/probes.h"

#include "base/channel.h"
#include "base/system.h"
#include "patch/jumps.h"
#include "patch/patcher.h"

#ifndef MADV_DONTNEED_LOCKED
#define MADV_DONTNEED_LOCKED 24
#endif

/* Ends a mapping near the module, which begins with a plan's stubs and its probes. */
struct stubs {
  struct stubs *older;
  struct dp_probe_plan plan;
  uint8_t *code;
  struct dp_probe *probes;
  void *counters;
};

/* It reads 0 in a forked child. A vfork child shares it, as it shares the code. */
static uint32_t *lock_word;

static uint64_t lock(void) {
  touch_stack();
  uint64_t mask = signals_block();
  /* Acquire: pairs with unlock. */
  while (__atomic_exchange_n(lock_word, 1, __ATOMIC_ACQUIRE))
    sleep_ns(NS_PER_MS / 100);
  return mask;
}

static void unlock(uint64_t mask) {
  __atomic_store_n(lock_word, 0, __ATOMIC_RELEASE);
  signals_restore(mask);
}

/* Relaxed, here and wherever a counter is written: deepprof wants only its value. */
static void note_gap(const struct module *module) {
  if (module && module->index < DP_MAX_MODULES)
    __atomic_fetch_add(&channel_header->modules[module->index].gaps, 1, __ATOMIC_RELAXED);
}

static size_t mapped_bytes(const struct dp_probe_plan *plan) {
  return plan->code_bytes + plan->probe_count * sizeof(struct dp_probe) + sizeof(struct stubs);
}

static bool holds(const struct dp_probe *probe, const uint8_t *bytes, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (((const volatile uint8_t *)probe->site)[i] != bytes[i])
      return false;
  return true;
}

/* Where code may no longer be made writable, dropping its pages brings back the file's bytes. */
static void drop_patched_pages(const struct module *module) {
  note_gap(module);
  for (uint32_t i = 0; module && i < module->segment_count; i++) {
    const ElfW(Phdr) *segment = &module->segments[i];
    uintptr_t start = (module->bias + segment->p_vaddr) / DP_PAGE * DP_PAGE;
    size_t bytes = module->bias + segment->p_vaddr + segment->p_filesz - start;
    if (segment->p_type == PT_LOAD && (segment->p_flags & (PF_X | PF_W)) == PF_X &&
        SYSTEM(SYS_madvise, start, bytes, MADV_DONTNEED) < 0)
      SYSTEM(SYS_madvise, start, bytes, MADV_DONTNEED_LOCKED);
  }
}

static void take_out(const struct dp_probe *probe) {
  if (holds(probe, probe->original, JUMP_BYTES))
    return;
  uintptr_t end = probe->site + JUMP_BYTES;
  if (patcher_protect(probe->site, end, PROT_READ | PROT_WRITE | PROT_EXEC)) {
    jump_write(probe->site, probe->original, JUMP_BYTES);
    patcher_protect(probe->site, end, PROT_READ | PROT_EXEC);
  } else {
    drop_patched_pages(module_at(probe->site));
  }
}

void probes_first_hit(const struct dp_probe *probe) {
  __atomic_fetch_or((uint64_t *)probe->counter, 1, __ATOMIC_RELAXED);
  uint64_t mask = lock();
  take_out(probe);
  unlock(mask);
}

void probes_abandoned(const struct dp_probe *probe) {
  uint64_t mask = lock();
  if (channel_abandoned()) /* another recording may have begun since the hook looked */
    take_out(probe);
  unlock(mask);
}

void probes_after_fork(void) {
  if (lock_word)
    *lock_word = 0; /* for kernels without MADV_WIPEONFORK */
}

static struct stubs *make_stubs(struct module *module, void *counters) {
  const struct dp_probe_plan *plan = module->probe_plan;
  uint8_t *code = patcher_map_near(module, mapped_bytes(plan), JUMP_REACH);
  if (!code)
    return NULL;
  size_t copied = mapped_bytes(plan) - sizeof(struct stubs);
  for (size_t i = 0; i < copied / sizeof(uint64_t); i++)
    ((volatile uint64_t *)code)[i] = ((const uint64_t *)(plan + 1))[i];
  const uint32_t *fixups = (const uint32_t *)((const uint8_t *)(plan + 1) + copied);
  for (uint32_t i = 0; i < plan->fixup_count; i++)
    jump_move(code + fixups[i], (intptr_t)(module->bias - (uintptr_t)code));
  ((probe_hook **)code)[DP_HOOK_FIRST_HIT] = hook_first_hit;
  ((probe_hook **)code)[DP_HOOK_COUNT] = hook_count;
  if (!patcher_protect((uintptr_t)code, (uintptr_t)code + plan->code_bytes,
                       PROT_READ | PROT_EXEC)) {
    SYSTEM(SYS_munmap, code, mapped_bytes(plan));
    return NULL;
  }

  struct stubs *stubs = (struct stubs *)(code + copied);
  *stubs = (struct stubs){module->probe_stubs, *plan, code,
                          (struct dp_probe *)(code + plan->code_bytes), counters};
  for (struct dp_probe *probe = stubs->probes; probe < stubs->probes + plan->probe_count; probe++) {
    probe->site += module->bias;
    probe->stub += (uintptr_t)code;
    probe->counter += (uintptr_t)counters;
  }
  return module->probe_stubs = stubs;
}

/* Those of an earlier recording serve again if they are the same. */
static struct stubs *find_stubs(struct module *module) {
  const struct dp_probe_plan *plan = module->probe_plan;
  void *counters = channel_map_for_good(plan->counters_at, plan->counter_bytes);
  if (!counters)
    return NULL;
  struct stubs *stubs = module->probe_stubs;
  while (stubs && stubs->plan.digest != plan->digest)
    stubs = stubs->older;
  if (!stubs)
    stubs = make_stubs(module, counters);
  else if (SYSTEM(SYS_mremap, counters, plan->counter_bytes, plan->counter_bytes,
                  MREMAP_MAYMOVE | MREMAP_FIXED, stubs->counters) < 0)
    stubs = NULL;
  if (!stubs)
    SYSTEM(SYS_munmap, counters, plan->counter_bytes);
  return stubs;
}

static void put_in(const struct module *module, struct dp_probe *probe, bool running) {
  if (!module_has_code(module, probe->site, JUMP_BYTES) ||
      !holds(probe, probe->original, probe->checked)) {
    __atomic_fetch_or((uint64_t *)probe->counter, 1ULL << DP_MISSED_BIT, __ATOMIC_RELAXED);
    return;
  }
  for (size_t i = probe->checked; i < JUMP_BYTES; i++)
    probe->original[i] = ((const uint8_t *)probe->site)[i];
  uint8_t jump[JUMP_BYTES];
  jump_encode(jump, probe->site, probe->stub);
  if (!(running && probe->needs_stop))
    jump_write(probe->site, jump, JUMP_BYTES);
}

static bool switch_on(struct module *module) {
  struct stubs *stubs = find_stubs(module);
  struct dp_module *shared = &channel_header->modules[module->index];
  bool writable = stubs && patcher_protect_code(module, true);
  if (writable) {
    patcher_publish(stubs->code, stubs->plan.code_bytes);
    for (uint32_t i = 0; i < stubs->plan.probe_count; i++)
      put_in(module, &stubs->probes[i], shared->running);
    patcher_synchronise_cores();
    shared->stubs_address = (uintptr_t)stubs->code;
    module->on = SLEDS_ALL;
  }
  if (stubs)
    patcher_protect_code(module, false);
  return writable;
}

static void switch_off(struct module *module) {
  const struct stubs *stubs = module->probe_stubs;
  while (stubs->plan.digest != module->probe_plan->digest && stubs->older)
    stubs = stubs->older;
  if (patcher_protect_code(module, true)) {
    for (const struct dp_probe *probe = stubs->probes;
         probe < stubs->probes + stubs->plan.probe_count; probe++) {
      uint8_t jump[JUMP_BYTES];
      jump_encode(jump, probe->site, probe->stub);
      if (module_has_code(module, probe->site, JUMP_BYTES) && holds(probe, jump, JUMP_BYTES))
        jump_write(probe->site, probe->original, JUMP_BYTES);
    }
    patcher_protect_code(module, false);
  } else {
    drop_patched_pages(module);
  }
  module->on = SLEDS_NONE;
}

bool probes_switch(struct module *module, bool on) {
  if (module->usable == SLEDS_NONE || on == (module->on == SLEDS_ALL))
    return true;
  if (!lock_word && (lock_word = map_private(DP_PAGE)))
    SYSTEM(SYS_madvise, lock_word, DP_PAGE, MADV_WIPEONFORK);
  if (lock_word) {
    uint64_t mask = lock();
    if (!on)
      switch_off(module);
    else if (!switch_on(module))
      note_gap(module);
    unlock(mask);
  } else {
    note_gap(module);
  }
  if (module->on == SLEDS_NONE)
    module->usable = SLEDS_NONE;
  return true;
}

void probes_disown(struct module *module) {
  module->probe_plan = NULL;
  for (const struct stubs *stubs = module->probe_stubs; stubs; stubs = stubs->older)
    SYSTEM(SYS_mmap, stubs->counters, stubs->plan.counter_bytes, PROT_READ | PROT_WRITE,
           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1);
}

void probes_forget(struct module *module) {
  for (struct stubs *stubs = module->probe_stubs; stubs; stubs = module->probe_stubs) {
    module->probe_stubs = stubs->older;
    SYSTEM(SYS_munmap, stubs->counters, stubs->plan.counter_bytes);
    SYSTEM(SYS_munmap, stubs->code, mapped_bytes(&stubs->plan));
  }
}
