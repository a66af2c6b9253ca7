#include "patch/patcher.h"

#include <linux/membarrier.h>

#include "base/channel.h"
#include "base/system.h"
#include "patch/probes.h"
#include "patch/sleds.h"
#include "patch/trampolines.h"

#define SMALLEST_ADDRESS 0x10000UL
#define SLEDS_FETCHED_AHEAD 32
#define FEW_NEEDS 64
#define LONGEST_SLED 32
#define STUB_SEARCH_STEP (1024 * 1024UL)

void patcher_start(void) {
  SYSTEM(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_SYNC_CORE);
}

/* Makes every other core drop the instructions it has fetched. On a kernel without this, the
 * interrupts that mprotect sends to flush their TLBs do the same. */
bool patcher_synchronise_cores(void) {
  return SYSTEM(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE) == 0;
}

void patcher_publish(uint8_t *code, size_t bytes) {
  arch_flush_code(code, bytes);
  patcher_synchronise_cores();
}

struct room {
  const struct module *module;
  size_t bytes;
  uintptr_t reach;
};

/* A stub may also need the module's data. */
static bool within_reach(uintptr_t start, struct room room) {
  const struct module *module = room.module;
  uintptr_t low = start < module->start ? start : module->start, high = start + room.bytes;
  return (high > module->code_end ? high : module->code_end) - low < room.reach &&
         (high > module->end ? high : module->end) - low < SLEDS_REACH;
}

static uint8_t *map_downward(struct room room, uintptr_t from, uintptr_t lowest) {
  uintptr_t hint = from / DP_PAGE * DP_PAGE - room.bytes;
  for (; hint >= lowest && hint < from && within_reach(hint, room); hint -= STUB_SEARCH_STEP) {
    long at =
        SYSTEM(SYS_mmap, hint, room.bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    if (at < 0)
      break;
    if (within_reach((uintptr_t)at, room))
      return (uint8_t *)at;
    SYSTEM(SYS_munmap, at, room.bytes);
  }
  return NULL;
}

/* Above an executable lies the room that its heap grows into, so that comes last, and from its far
 * end. */
static uint8_t *map_within(struct room room) {
  const struct module *module = room.module;
  uint8_t *memory = map_downward(room, module->start, SMALLEST_ADDRESS);
  return memory ? memory : map_downward(room, module->start + room.reach - DP_PAGE, module->end);
}

uint8_t *patcher_map_near(const struct module *module, size_t bytes, uintptr_t reach) {
  bytes = round_up(bytes, DP_PAGE);
  uint8_t *memory = map_within((struct room){module, bytes, JUMP_REACH});
  if (!memory && reach > JUMP_REACH)
    memory = map_within((struct room){module, bytes, reach});
  if (!memory)
    channel_fault(DP_FAULT_NO_STUBS, 0);
  return memory;
}

bool patcher_protect(uintptr_t start, uintptr_t end, int protection) {
  start = start / DP_PAGE * DP_PAGE;
  long result = SYSTEM(SYS_mprotect, start, round_up(end - start, DP_PAGE), protection);
  if (result < 0)
    channel_fault(DP_FAULT_PATCH_DENIED, -result);
  return result == 0;
}

/* Other threads keep running in the code, so it stays executable while it is writable. */
bool patcher_protect_code(const struct module *module, bool writable) {
  bool done = true;
  for (const ElfW(Phdr) *segment = module->segments;
       segment < module->segments + module->segment_count; segment++) {
    uintptr_t start = module->bias + segment->p_vaddr;
    if (segment->p_type == PT_LOAD && (segment->p_flags & (PF_X | PF_W)) == PF_X)
      done &= patcher_protect(start, start + segment->p_memsz,
                              PROT_READ | PROT_EXEC | (writable ? PROT_WRITE : 0));
  }
  return done;
}

#define NEVER (SLEDS_ALL + 1)

static unsigned level(const struct dp_sled *sled) {
  if (sled->role & DP_ROLE_ALWAYS_ON)
    return SLEDS_ROOTS;
  return sled->role & DP_ROLE_POINT_ONLY ? NEVER : SLEDS_ALL;
}

static const struct sled_form *form(const struct dp_sled *sled) { return sled_forms[sled->form]; }

/* NULL for a need that is no sled. */
static const struct dp_sled *listed(const struct module *module, uint32_t place) {
  uint32_t need = module->reach.needs[place];
  return need < module->plan->sled_count ? module_sleds(module) + need : NULL;
}

static bool new_ones_are_as_planned(const struct module *module) {
  for (uint32_t i = module->reach.prepared; i < module->reach.count; i++) {
    const struct dp_sled *sled = listed(module, i);
    if (sled && (sled->kind >= DP_SLED_KINDS || sled->form >= DP_FORMS || !form(sled) ||
                 !form(sled)->is_off(module, sled))) {
      channel_fault(DP_FAULT_SLEDS_DIFFER, 0);
      return false;
    }
  }
  return true;
}

static bool adapt(const struct module *module, const struct dp_sled *sled) {
  return form(sled)->adapt && form(sled)->adapt(module, sled);
}

/* After a step for many sleds. False once there is no more to do. */
static bool settle(bool step) {
  if (step)
    patcher_synchronise_cores();
  return step;
}

/* Bodies are written on first use, so only the pages that the roots can reach are copied. */
static void prepare(struct module *module) {
  uint32_t first = module->reach.prepared, end = module->reach.count;
  bool step = false;
  do {
    step = false;
    for (uint32_t i = first; i < end; i++)
      step |= listed(module, i) && adapt(module, listed(module, i));
  } while (settle(step));
  for (uint32_t i = first; i < end; i++)
    if (listed(module, i) && form(listed(module, i))->write_body)
      form(listed(module, i))->write_body(module, listed(module, i));
  module->reach.prepared = end;
  patcher_synchronise_cores();
}

static void turn_sleds(struct module *module, uint32_t first, enum sleds wanted) {
  for (uint32_t i = first, end = module->reach.prepared; i < end; i++) {
    const struct dp_sled *sled = listed(module, i),
                         *ahead = end - i > SLEDS_FETCHED_AHEAD
                                      ? listed(module, i + SLEDS_FETCHED_AHEAD)
                                      : NULL;
    if (ahead)
      __builtin_prefetch(sled_address(module, ahead), 1);
    if (sled)
      form(sled)->turn(module, sled, level(sled) <= wanted);
  }
}

/* A bystander may be paused in the stubs of an earlier recording. Only their constants change. */
static bool write_stubs(struct module *module) {
  uintptr_t page = (uintptr_t)module->stubs;
  if (!patcher_protect(page, page + STUBS_BYTES, PROT_READ | PROT_WRITE | PROT_EXEC))
    return false;
  sleds_write_stubs(module, module->stubs);
  modules_publish(module);
  patcher_publish(module->stubs, STUBS_BYTES);
  module->stubs_written = patcher_protect(page, page + STUBS_BYTES, PROT_READ | PROT_EXEC);
  return module->stubs_written;
}

static bool has_stubs(struct module *module) {
  return module->stubs || (module->stubs = patcher_map_near(module, STUBS_BYTES, SLEDS_REACH));
}

/* The kernel takes its time over each page of a range, so a few sleds get only their own pages. The
 * mapping is in one piece again afterwards. */
static bool protect_listed(const struct module *module, uint32_t first, bool writable) {
  const struct reach *reach = &module->reach;
  if (!first || reach->count - first > FEW_NEEDS)
    return patcher_protect_code(module, writable);
  uintptr_t last_start = 0, last_end = 0;
  for (uint32_t i = first; i < reach->count; i++) {
    if (!listed(module, i))
      continue;
    uintptr_t start = (uintptr_t)sled_address(module, listed(module, i));
    uintptr_t end = start + LONGEST_SLED + listed(module, i)->length;
    if (!module_has_code(module, start, 1))
      continue; /* it stands for an import */
    while (!module_has_code(module, start, end - start) && end > start)
      end--;
    start = (start - listed(module, i)->lead) / DP_PAGE * DP_PAGE;
    if (module_is_writable(module, end - 1) || (start >= last_start && end <= last_end))
      continue;
    if (!patcher_protect(start, end, PROT_READ | PROT_EXEC | (writable ? PROT_WRITE : 0)))
      return false;
    last_start = start;
    last_end = round_up(end, DP_PAGE);
  }
  return true;
}

static bool write_sleds(struct module *module, uint32_t first, enum sleds wanted) {
  if (!module->stubs_written && !write_stubs(module))
    return false;
  bool writable = protect_listed(module, first, true);
  if (writable) {
    if (wanted != SLEDS_NONE && module->reach.prepared < module->reach.count)
      prepare(module);
    turn_sleds(module, first, wanted);
    module->on = wanted;
  }
  if (!writable || !protect_listed(module, first, false))
    patcher_protect_code(module, false);
  if (writable && wanted == SLEDS_ALL) {
    patcher_synchronise_cores();
    reach_publish(module, first);
  }
  return writable;
}

/* The wide ones stay in from the module's arrival to the recording's end. */
static void keep_probes(struct module *module) {
  bool over = monitor_retired() || module->usable == SLEDS_NONE;
  if (over && module->has_wide_probes)
    trampolines_withdraw(module);
  else if (!over && !module->trampolines &&
           !(has_stubs(module) && write_stubs(module) && trampolines_install(module)))
    module->usable = SLEDS_NONE;
}

OFF_THE_CLOCK bool patcher_switch(struct module *module, enum sleds wanted) {
  if (module->probe_plan)
    return probes_switch(module, wanted != SLEDS_NONE);
  if (!module->plan)
    return true;
  bool torn = module->torn, written = true;
  module->torn = true;
  SIGNAL_FENCE();
  if (module->plan->trampolines_at)
    keep_probes(module);
  if (wanted > module->usable || (wanted == SLEDS_ROOTS && !module->plan->has_roots))
    wanted = SLEDS_NONE;
  if (wanted != SLEDS_NONE &&
      !(reach_update(module, wanted, torn) && new_ones_are_as_planned(module) && has_stubs(module)))
    module->usable = wanted = SLEDS_NONE;
  const struct reach *reach = &module->reach;
  bool changes = wanted != module->on || torn;
  if (module->stubs && (changes || (wanted != SLEDS_NONE && reach->prepared < reach->count)))
    written = write_sleds(module, changes ? 0 : reach->prepared, wanted);
  SIGNAL_FENCE();
  module->torn = torn && wanted == SLEDS_NONE && module->usable != SLEDS_NONE;
  return written;
}

OFF_THE_CLOCK bool patcher_change(struct module *module, enum sleds wanted,
                                  const struct dp_change *first, const struct dp_change *end) {
  struct dp_plan *plan = (struct dp_plan *)module->plan;
  struct dp_sled *sleds = (struct dp_sled *)module_sleds(module);
  plan->has_roots = 1;
  bool switched = patcher_switch(module, wanted);
  for (const struct dp_change *change = first; module->on != SLEDS_NONE && change < end; change++)
    reach_add_sled(module, change->sled % plan->sled_count);
  if (!switched || !patcher_switch(module, wanted) || module->on == SLEDS_NONE)
    return module->usable == SLEDS_NONE || wanted == SLEDS_NONE;
  module->torn = true;
  bool writable = patcher_protect_code(module, true);
  for (int pass = 0; writable && pass < 2; pass++) {
    for (const struct dp_change *change = first; change < end; change++) {
      struct dp_sled *sled = &sleds[change->sled % plan->sled_count];
      if (!module_has_code(module, module->base + sled->offset, 1))
        continue;
      sled->ordinal = change->ordinal;
      sled->role = change->role;
      if (pass) {
        form(sled)->turn(module, sled, level(sled) <= module->on);
      } else if (form(sled)->retarget && !form(sled)->retarget(module, sled)) {
        form(sled)->turn(module, sled, false);
        patcher_synchronise_cores();
        form(sled)->retarget(module, sled);
      }
    }
    patcher_synchronise_cores();
  }
  patcher_protect_code(module, false);
  module->torn = false;
  return writable;
}

void patcher_forget(struct module *module) {
  probes_forget(module);
  trampolines_forget(module);
  reach_forget(&module->reach);
  if (module->stubs)
    SYSTEM(SYS_munmap, module->stubs, STUBS_BYTES);
  if (module->shadow)
    SYSTEM(SYS_munmap, module->shadow, module->shadow_bytes);
}

bool patcher_hook_loader(const struct module *loader, uintptr_t function) {
  uint8_t *stub = sleds_can_divert(function) ? patcher_map_near(loader, DP_PAGE, JUMP_REACH) : NULL;
  if (!stub)
    return false;
  sleds_write_loader_stub(stub);
  patcher_publish(stub, DP_PAGE);
  if (!patcher_protect((uintptr_t)stub, (uintptr_t)stub + DP_PAGE, PROT_READ | PROT_EXEC) ||
      !patcher_protect_code(loader, true))
    return false;
  sleds_aim(function, stub);
  patcher_synchronise_cores();
  sleds_divert(function, stub);
  patcher_synchronise_cores();
  patcher_protect_code(loader, false);
  return true;
}
