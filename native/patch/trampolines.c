#include "patch/trampolines.h"

#include "base/channel.h"
#include "base/threads.h"
#include "patch/jumps.h"
#include "patch/patcher.h"
#include "patch/sleds.h"

static const struct dp_origin *origins_of(const struct module *module) {
  return (const void *)trampolines_jump(module, module_sleds(module) + module->plan->sled_count);
}

static uint64_t mapped_bytes(uint64_t code_bytes) {
  return code_bytes + sizeof(struct trampolines);
}

static struct trampolines *copy(struct module *module) {
  const struct dp_trampolines *planned = trampolines_planned(module->plan);
  const uint64_t *words = (const void *)(origins_of(module) + planned->code_bytes / DP_CELL_BYTES);
  const uint32_t *fixups = (const void *)(words + planned->code_bytes / sizeof *words);
  uint8_t *code = patcher_map_near(module, mapped_bytes(planned->code_bytes), JUMP_REACH);
  if (!code)
    return NULL;
  for (size_t i = 0; i < planned->code_bytes / sizeof *words; i++)
    ((volatile uint64_t *)code)[i] = words[i];
  for (uint32_t i = 0; i < planned->fixup_count; i++)
    jump_move(code + fixups[i], (intptr_t)(module->bias - (uintptr_t)code));
  struct trampolines *made = (struct trampolines *)(code + planned->code_bytes);
  *made = (struct trampolines){module->all_trampolines, code, planned->code_bytes, planned->digest};
  return module->all_trampolines = made;
}

static bool protect(const struct trampolines *trampolines, int protection) {
  uintptr_t start = (uintptr_t)trampolines->code;
  return patcher_protect(start, start + mapped_bytes(trampolines->code_bytes), protection);
}

static void turn_wide(struct module *module, enum wide turn) {
  const struct dp_sled *sled = module_sleds(module), *end = sled + module->plan->sled_count;
  for (; sled < end; sled++)
    if (sled->form == DP_FORM_PROBE && trampolines_jump(module, sled)->pauses)
      probe_turn_wide(module, sled, turn);
}

bool trampolines_install(struct module *module) {
  const struct dp_module *shared = &channel_header->modules[module->index];
  struct trampolines *found = module->all_trampolines;
  while (found && found->digest != trampolines_planned(module->plan)->digest)
    found = found->older;
  found = found ? found : copy(module);
  if (!found || !protect(found, PROT_READ | PROT_WRITE | PROT_EXEC))
    return false;
  module->trampolines = found->code;
  const struct dp_sled *sled = module_sleds(module), *end = sled + module->plan->sled_count;
  for (; sled < end; sled++)
    if (sled->form == DP_FORM_PROBE)
      probe_aim(module, sled);
  patcher_publish(found->code, found->code_bytes);
  bool writable = protect(found, PROT_READ | PROT_EXEC) && patcher_protect_code(module, true);
  module->has_wide_probes = writable;
  if (writable) {
    modules_publish(module); /* which tells deepprof that it may put the wide ones in */
    turn_wide(module, shared->running && !thread_is_alone() ? WIDE_READY : WIDE_IN);
  }
  patcher_protect_code(module, false);
  return writable;
}

void trampolines_withdraw(struct module *module) {
  if (patcher_protect_code(module, true))
    turn_wide(module, WIDE_OUT);
  patcher_protect_code(module, false);
  module->has_wide_probes = false;
}

void trampolines_forget(struct module *module) {
  for (struct trampolines *one = module->all_trampolines; one; one = module->all_trampolines) {
    module->all_trampolines = one->older;
    SYSTEM(SYS_munmap, one->code, mapped_bytes(one->code_bytes));
  }
  module->trampolines = NULL;
}

uintptr_t trampolines_origin(uintptr_t pc) {
  const struct module *own = module_at(pc);
  if (own)
    pc = own->trampolines ? probe_pad_leads_to(own, pc) : 0;
  for (const struct module *module = modules_first(); pc && module < modules_end(); module++) {
    uintptr_t offset = pc - (uintptr_t)module->trampolines;
    if (!module->end || !module->trampolines || !module->plan ||
        offset >= trampolines_planned(module->plan)->code_bytes)
      continue;
    const struct dp_origin *origin = origins_of(module) + offset / DP_CELL_BYTES;
    intptr_t into = (intptr_t)(offset % DP_CELL_BYTES) - origin->moved;
    if (offset % DP_CELL_BYTES == 0 && origin->arrival)
      return module->bias + origin->arrival;
    return module->bias + origin->first +
           (into < 0              ? 0
            : into < origin->last ? (size_t)into
                                  : origin->last);
  }
  return 0;
}
