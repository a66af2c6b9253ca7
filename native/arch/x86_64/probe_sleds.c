/* Probes on x86-64. binary/stock/x86/windows.py chooses their forms.
 *
 *   Off: an instruction   On: e9 <rel32>, or e8 in place of a call
 *   Off: an instruction   On: eb <rel8>, which leads to a pad: e9 <rel32>, in padding
 *
 * No thread can be inside one instruction, so these go in and out while others run. A pad is
 * written while nothing leads to it, and stays: a thread may be paused on it. */
#include "patch/jumps.h"
#include "patch/patcher.h"
#include "patch/trampolines.h"
#include "stubs.h"

#define LONGEST_JUMP 6
#define BY_SLOT 0xff

static uint8_t *site_of(const struct module *module, const struct dp_jump *jump) {
  return (uint8_t *)module->bias + jump->site;
}

/* Gives the length of what the site holds while it is on. */
static size_t encode(const struct module *module, const struct dp_jump *jump, uint8_t *bytes) {
  if (jump->pad) {
    bytes[0] = SKIP;
    bytes[1] = (uint8_t)(jump->pad - 2);
    return 2;
  }
  put(put_code(bytes, (const char *)jump->head, jump->head_bytes),
      displacement(site_of(module, jump) + jump->head_bytes,
                   module->trampolines + jump->trampoline),
      4);
  return jump->head_bytes + 4U;
}

static bool holds(const uint8_t *at, const uint8_t *bytes, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (((const volatile uint8_t *)at)[i] != bytes[i])
      return false;
  return true;
}

static bool is_off(const struct module *module, const struct dp_sled *sled) {
  const struct dp_jump *jump = trampolines_jump(module, sled);
  const uint8_t *site = site_of(module, jump);
  return !jump->head_bytes ||
         (module_has_code(module, (uintptr_t)site, jump->pad ? 2 : jump->head_bytes + 4U) &&
          (!jump->pad || module_has_code(module, (uintptr_t)(site + jump->pad), JUMP_BYTES)) &&
          (jump->pauses || holds(site, jump->original, jump->checked)));
}

static void write_pad(const struct module *module, const struct dp_sled *sled) {
  const struct dp_jump *jump = trampolines_jump(module, sled);
  uint8_t *pad = site_of(module, jump) + jump->pad, bytes[JUMP_BYTES];
  if (!jump->pad)
    return;
  jump_encode(bytes, (uintptr_t)pad, (uintptr_t)module->trampolines + jump->trampoline);
  if (!holds(pad, bytes, JUMP_BYTES))
    put_code(pad, (const char *)bytes, JUMP_BYTES);
}

/* Bytes that are neither on nor off are someone else's, such as a debugger's breakpoint. */
static void set(const struct module *module, const struct dp_jump *jump, bool on) {
  uint8_t *site = site_of(module, jump), bytes[LONGEST_JUMP];
  size_t count = encode(module, jump, bytes);
  if (on ? holds(site, jump->original, jump->checked) : holds(site, bytes, count))
    jump_write((uintptr_t)site, on ? bytes : jump->original, count);
}

static void turn(const struct module *module, const struct dp_sled *sled, bool on) {
  const struct dp_jump *jump = trampolines_jump(module, sled);
  if (!jump->head_bytes || jump->pauses)
    return;
  if (on)
    write_pad(module, sled); /* a program that drops its code's pages loses it */
  set(module, jump, on);
}

void probe_turn_wide(const struct module *module, const struct dp_sled *sled, enum wide turn) {
  const struct dp_jump *jump = trampolines_jump(module, sled);
  volatile uint8_t *site = site_of(module, jump);
  if (!is_off(module, sled))
    return;
  if (turn == WIDE_READY)
    *site = *site;
  else
    set(module, jump, turn == WIDE_IN);
}

/* At an entry, the call comes right after the function's offset. It lies in one cache line. */
void probe_aim(const struct module *module, const struct dp_sled *sled) {
  const struct dp_jump *jump = trampolines_jump(module, sled);
  uint8_t *call = module->trampolines + jump->trampoline + jump->call;
  if (jump->head[0] == BY_SLOT) /* it holds the address after it */
    *(volatile uintptr_t *)call = (uintptr_t)call + sizeof(uintptr_t);
  if (sled->kind == DP_SLED_ENTRY)
    *(volatile loose_u32 *)(call - 4) = sled->offset;
  if (sled->kind != DP_SLED_DETOUR)
    *(volatile loose_u32 *)(call + 1) = displacement(call + 1, stubs_for(module, sled));
}

static bool retarget(const struct module *module, const struct dp_sled *sled) {
  uintptr_t start = (uintptr_t)module->trampolines + trampolines_jump(module, sled)->trampoline;
  if (sled->kind == DP_SLED_ENTRY &&
      patcher_protect(start, start + DP_CELL_BYTES, PROT_READ | PROT_WRITE | PROT_EXEC)) {
    probe_aim(module, sled);
    patcher_protect(start, start + DP_CELL_BYTES, PROT_READ | PROT_EXEC);
  }
  return true;
}

uintptr_t probe_pad_leads_to(const struct module *module, uintptr_t pc) {
  bool is_jump = module_has_code(module, pc, JUMP_BYTES) && *(const uint8_t *)pc == JUMP;
  return is_jump ? pc + JUMP_BYTES + (uintptr_t)(intptr_t)*(const loose_i32 *)(pc + 1) : 0;
}

const struct sled_form probe_form = {
    .is_off = is_off,
    .write_body = write_pad,
    .retarget = retarget,
    .turn = turn,
};
