/* Five one-byte nops, as gcc leaves for -fpatchable-function-entry. They take only ENTRY points.
 *
 *   Off: 90 90 90 90 xx      On: e8 90 90 90 xx
 *
 * A thread can be paused among them for any time, as under a signal handler. So the call's
 * displacement is itself harmless code: xx is a nop, an instruction on the dead flags, or an
 * ignored prefix. That fixes the distance, and a shadow of the module's code lies there, with a
 * jump to the stub for each sled. */
#include "base/channel.h"
#include "base/memory.h"
#include "patch/patcher.h"
#include "stubs.h"

#define NOP 0x90
#define THREE_NOPS 0x909090U

static const uint8_t harmless[] = {NOP, 0xfc, 0xf9, 0xf8, 0xf5, 0x3e, 0x36, 0x2e, 0x26};

static intptr_t distance(uint8_t last) { return (int32_t)((uint32_t)last << 24 | THREE_NOPS); }

static bool is_off(const struct module *module, const struct dp_sled *sled) {
  const uint8_t *at = sled_address(module, sled);
  return module_has_code(module, (uintptr_t)at, JUMP_BYTES) &&
         *(const loose_u32 *)at == (THREE_NOPS << 8 | NOP);
}

static bool reaches(uintptr_t from, const uint8_t *to) {
  intptr_t way = (intptr_t)to - (intptr_t)from;
  return way == (int32_t)way;
}

static void map_shadow(struct module *module) {
  size_t bytes = round_up(module->code_end - module->start, DP_PAGE) + 2UL * DP_PAGE;
  for (size_t i = 0; i < sizeof harmless && !module->shadow; i++) {
    uintptr_t low = (module->start + (uintptr_t)distance(harmless[i])) / DP_PAGE * DP_PAGE;
    if (!reaches(low, module->stubs + STUBS_BYTES) || !reaches(low + bytes, module->stubs))
      continue;
    long at = SYSTEM(SYS_mmap, low, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    if ((uintptr_t)at == low) {
      module->shadow = low;
      module->shadow_bytes = bytes;
    } else if (at >= 0) {
      SYSTEM(SYS_munmap, at, bytes);
    }
  }
  if (!module->shadow)
    channel_fault(DP_FAULT_NO_STUBS, 0);
}

/* The displacement's last byte, from where the shadow is. */
static uint8_t last_byte(const struct module *module) {
  return (uint8_t)((module->shadow - module->start) >> 24);
}

static bool write_jump(const struct module *module, uint8_t *jump) {
  uintptr_t start = (uintptr_t)jump, end = start + JUMP_BYTES;
  if (!patcher_protect(start, end, PROT_READ | PROT_WRITE | PROT_EXEC))
    return false;
  jump[0] = JUMP;
  put_displacement(jump + 1, module->stubs + (size_t)(POINT_STUBS + DP_SLED_ENTRY) * STUB_BYTES);
  return patcher_protect(start, end, PROT_READ | PROT_EXEC);
}

/* Everything here is the same each time that it is written, so that is safe while it runs. */
static bool is_ready(const struct module *module, uint8_t *at) {
  if (!module->shadow)
    map_shadow((struct module *)module);
  if (!module->shadow || !write_jump(module, at + JUMP_BYTES + distance(last_byte(module))))
    return false;
  *(volatile uint8_t *)(at + JUMP_BYTES - 1) = last_byte(module);
  patcher_synchronise_cores();
  return true;
}

static void turn(const struct module *module, const struct dp_sled *sled, bool on) {
  uint8_t *at = sled_address(module, sled);
  if (on && is_off(module, sled) && is_ready(module, at))
    *(volatile uint8_t *)at = CALL;
  else if (!on && *(const loose_u32 *)at == (THREE_NOPS << 8 | CALL))
    *(volatile uint8_t *)at = NOP;
}

const struct sled_form nops_form = {
    .is_off = is_off,
    .turn = turn,
};
