/* Sleds with room for one call and no more, at any alignment.
 *
 *   Off: 3d <rel32>, which is cmp $rel32, %eax      On: e8 <rel32>, or e9 at an exit
 *
 * The flags are dead at an entry and at an exit. So any displacement can be written while the sled
 * is off, and one byte switches it. The compiler's bytes get there in steps, each of which is one
 * store and leaves whole, harmless instructions:
 *
 *   0f 1f 44 .. ..   a nop               -> 3d
 *   e8 <rel32>       call __fentry__     -> 3d
 *   ff 15 <disp32>   the same, by GOT    -> 85 15 (test) -> 85 3d -> 67 3d
 *   a longer nop                         -> a jump over it -> nops under that -> 3d
 *
 * The jump is two bytes, so it must not lie across cache lines. There it goes one byte later, after
 * a prefix that is ignored. A nop without prefixes needs none: it ends in its displacement. */
#include "base/memory.h"
#include "stubs.h"

#define COMPARE 0x3d
#define NOP 0x90
#define BY_GOT 0xff
#define TEST 0x85
#define PREFIX 0x67
#define IGNORED_PREFIX 0x2e
#define UNPREFIXED_NOP 0x0f

static bool is_on(const struct module *module, const uint8_t *at) {
  uintptr_t target = (uintptr_t)(at + JUMP_BYTES + *(const loose_i32 *)(at + 1));
  return (at[0] == CALL || at[0] == JUMP) && target - (uintptr_t)module->stubs < STUBS_BYTES;
}

static bool is_adapted(const uint8_t *at, const struct dp_sled *sled) {
  return at[0] == COMPARE && (!sled->lead || at[-1] == PREFIX);
}

static bool is_off(const struct module *module, const struct dp_sled *sled) {
  const uint8_t *at = sled_address(module, sled);
  if (sled->length < JUMP_BYTES ||
      !module_has_code(module, (uintptr_t)at - sled->lead, sled->lead + sled->length))
    return false;
  if (sled->lead && at[-1] != PREFIX)
    return (at[-1] == BY_GOT || at[-1] == TEST) && (at[0] == 0x15 || at[0] == COMPARE);
  return at[0] == COMPARE || at[0] == 0x0f || at[0] == 0x66 || at[0] == 0x2e || at[0] == SKIP ||
         (at[0] == CALL && !is_on(module, at));
}

static void adapt_long_nop(uint8_t *at, size_t length) {
  volatile uint8_t *bytes = at;
  size_t jump = !pair_is_in_line(at);
  bool end_is_free = at[0] == UNPREFIXED_NOP || at[jump] == SKIP;
  if (end_is_free && at[length - 1] == NOP)
    bytes[0] = COMPARE;
  else if (end_is_free)
    for (size_t i = JUMP_BYTES; i < length; i++)
      bytes[i] = NOP;
  else if (jump && at[0] != IGNORED_PREFIX)
    bytes[0] = IGNORED_PREFIX;
  else
    *(volatile loose_u16 *)(at + jump) = (uint16_t)(SKIP | (length - jump - 2) << 8);
}

static bool adapt(const struct module *module, const struct dp_sled *sled) {
  uint8_t *at = sled_address(module, sled), first = at[0];
  volatile uint8_t *bytes = at;
  if (is_adapted(at, sled) || !is_off(module, sled))
    return false;
  if (sled->lead && at[-1] == BY_GOT)
    bytes[-1] = TEST;
  else if (first == COMPARE)
    bytes[-1] = PREFIX;
  else if (sled->length > JUMP_BYTES)
    adapt_long_nop(at, sled->length);
  else
    bytes[0] = COMPARE;
  return true;
}

static void write_body(const struct module *module, const struct dp_sled *sled) {
  uint8_t *at = sled_address(module, sled);
  if (is_adapted(at, sled))
    put_displacement(at + 1, stubs_for(module, sled));
}

/* An exit's stub returns for the function, unless a point has to know where it was called from. */
static uint8_t opcode(const struct dp_sled *sled) {
  return sled->kind == DP_SLED_EXIT && !(sled->role & DP_ROLE_POINT) ? JUMP : CALL;
}

static bool retarget(const struct module *module, const struct dp_sled *sled) {
  uint8_t *at = sled_address(module, sled);
  uint32_t to_stub = displacement(at + 1, stubs_for(module, sled));
  if (!is_on(module, at))
    write_body(module, sled);
  else if (at[0] == opcode(sled) && at[4] == to_stub >> 24 && pair_is_in_line(at + 2))
    *(volatile loose_u16 *)(at + 2) = (uint16_t)(to_stub >> 8);
  else
    return false;
  return true;
}

static void turn(const struct module *module, const struct dp_sled *sled, bool on) {
  uint8_t *at = sled_address(module, sled);
  if (on && is_adapted(at, sled) &&
      *(loose_u32 *)(at + 1) == displacement(at + 1, stubs_for(module, sled)))
    *(volatile uint8_t *)at = opcode(sled);
  else if (!on && is_on(module, at))
    *(volatile uint8_t *)at = COMPARE;
}

const struct sled_form short_form = {
    .is_off = is_off,
    .adapt = adapt,
    .write_body = write_body,
    .retarget = retarget,
    .turn = turn,
};
