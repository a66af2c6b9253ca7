/* A loop's branch back to an entry sled of XRay's, which would count each turn as a call.
 *
 *   off (as compiled)   it leads to the sled
 *   on                  it leads past the sled
 *
 * The program does the same either way. Two bytes hold all that differs, and deepprof has seen to
 * it that one store can change them. */
#include "patch/sleds.h"

typedef uint16_t __attribute__((aligned(1), may_alias)) pair;

static bool is_off(const struct module *module, const struct dp_sled *sled) {
  const pair *at = (const pair *)sled_address(module, sled);
  return module_has_code(module, (uintptr_t)at, sizeof *at) && *at == (uint16_t)sled->extent;
}

/* On AArch64 the instruction is an aligned word, and has to be stored whole. */
static void turn(const struct module *module, const struct dp_sled *sled, bool on) {
  uint8_t *at = sled_address(module, sled);
  uint16_t off = (uint16_t)sled->extent, past = (uint16_t)(sled->extent >> 16);
  uintptr_t into = (uintptr_t)at % sizeof(uint32_t);
  if (*(pair *)at != (on ? off : past))
    return;
  if (into + sizeof(pair) <= sizeof(uint32_t))
    *(volatile uint32_t *)(at - into) ^= (uint32_t)(off ^ past) << 8 * into;
  else
    *(volatile pair *)at = on ? past : off;
  arch_flush_code(at, sizeof(pair));
}

const struct sled_form loop_form = {
    .is_off = is_off,
    .turn = turn,
};
