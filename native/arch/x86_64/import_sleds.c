/* A PLT entry.   Off: ff 25 <disp32>   On: ff 25 <disp32 of its thunk's slot> */
#include "base/memory.h"
#include "stubs.h"

static bool is_off(const struct module *module, const struct dp_sled *sled) {
  const uint8_t *at = sled_address(module, sled);
  /* A store inside one cache line is atomic. */
  return module_has_code(module, (uintptr_t)at, PLT_JUMP_BYTES) && at[0] == 0xff && at[1] == 0x25 &&
         *(const loose_u32 *)(at + 2) == sled->extent &&
         (uintptr_t)at % CACHE_LINE <= CACHE_LINE - PLT_JUMP_BYTES;
}

static void turn(const struct module *module, const struct dp_sled *sled, bool on) {
  uint8_t *field = sled_address(module, sled) + 2;
  uint32_t to_thunk = displacement(field, stubs_thunk(module->stubs, sled));
  if (*(loose_u32 *)field == (on ? sled->extent : to_thunk))
    *(volatile loose_u32 *)field = on ? to_thunk : sled->extent;
}

const struct sled_form import_form = {
    .is_off = is_off,
    .turn = turn,
};
