/* XRay's sleds on x86-64.
 *
 *   kind           off (as compiled)   on
 *   entry, tail    eb 09 <nop 9>       e8 <rel32>  <nop 6>
 *   library tail   eb 09 <nop 9>       e8 <rel32>  72 04  c3 <3 unused>
 *   branch tail    eb 09 <nop 9>       7x 09  e8 <rel32>  <nop 4>
 *   exit           c3 <nop 10>         e9 <rel32>  e8 <rel32>  c3
 *   exit, a point  c3 <nop 10>         eb 03 <3>   e8 <rel32>  c3
 *   event          eb nn <a call>      66 90 <the call, which now goes to our stub>
 *
 * The head is the first instruction of the "off" form; the body is the rest. The body is written
 * while the head still skips it, and never restored: another thread may be paused inside it, or due
 * to return to it. A later recording changes only where it calls. After that one aligned store to
 * the head switches the sled either way. */
#include "stubs.h"

#define SKIP_BODY 0x09eb
#define TO_POINT 0x03eb

/* The displacement in that call or jump. */
static uint8_t *field_of(const struct module *module, const struct dp_sled *sled) {
  size_t opcode = is_event(sled->kind) ? sled->extent : sled->kind == DP_SLED_TAIL_BRANCH ? 2 : 0;
  return sled_address(module, sled) + opcode + 1;
}

static size_t sled_bytes(const struct dp_sled *sled) {
  if (is_event(sled->kind))
    return sled->kind == DP_SLED_CUSTOM_EVENT ? 17 : 22;
  return SLED_BYTES + (sled->kind == DP_SLED_TAIL_BRANCH ? 2 : 0);
}

static uint16_t head_when_off(const struct dp_sled *sled) {
  return is_event(sled->kind) ? (uint16_t)(SKIP | (sled_bytes(sled) - 2) << 8) : SKIP_BODY;
}

static bool sled_is_off(const struct module *module, const struct dp_sled *sled) {
  const uint8_t *at = sled_address(module, sled);
  if (!module_has_code(module, (uintptr_t)at, sled_bytes(sled)))
    return false;
  if (sled->kind == DP_SLED_EXIT)
    return at[0] == RETURN && pair_is_in_line(at);
  return (uintptr_t)at % 2 == 0 && *(const uint16_t *)at == head_when_off(sled) &&
         (!is_event(sled->kind) ||
          (sled->extent + 5 <= sled_bytes(sled) && at[sled->extent] == CALL));
}

static void sled_write_body(const struct module *module, const struct dp_sled *sled) {
  uint8_t *at = sled_address(module, sled);
  uint32_t to_stub = displacement(at + 1, stubs_for(module, sled));
  const uint8_t *point = module->stubs + (size_t)(POINT_STUBS + DP_SLED_EXIT) * STUB_BYTES;
  if (sled->kind == DP_SLED_EXIT)
    PUT(put_displacement(PUT(put(at + 2, to_stub >> 8, 3), "\xe8"), point), "\xc3");
  else if (sled->kind == DP_SLED_TAIL_BRANCH)
    PUT(put_displacement(PUT(at + 2, "\xe8"), stubs_for(module, sled)), "\x0f\x1f\x40\x00");
  else if (sled->kind == DP_SLED_TAIL_LIBRARY)
    PUT(put(at + 2, to_stub >> 8, 3), "\x72\x04\xc3\xcc\xcc\xcc");
  else if (is_event(sled->kind))
    put_displacement(field_of(module, sled), stubs_for(module, sled));
  else
    PUT(put(at + 2, to_stub >> 8, 3), "\x66\x0f\x1f\x44\x00\x00");
}

static bool sled_retarget(const struct module *module, const struct dp_sled *sled) {
  uint8_t *field = field_of(module, sled);
  uint32_t to_stub = displacement(field, stubs_for(module, sled));
  if (sled_is_off(module, sled))
    sled_write_body(module, sled);
  else if (field[3] == to_stub >> 24 && pair_is_in_line(field + 1))
    *(volatile uint16_t *)(field + 1) = (uint16_t)(to_stub >> 8);
  else
    return false;
  return true;
}

/* A branch tail's head skips the call unless the branch will be taken: if it is not, the function
 * goes on, and may have data just below the stack pointer. */
static uint16_t head_when_on(const struct module *module, const struct dp_sled *sled) {
  const uint8_t *at = sled_address(module, sled), *branch = at + SLED_BYTES;
  uint32_t low_byte = displacement(at + 1, stubs_for(module, sled)) << 8;
  if (is_event(sled->kind))
    return TWO_BYTE_NOP;
  if (sled->kind == DP_SLED_EXIT)
    return sled->role & DP_ROLE_POINT ? TO_POINT : (uint16_t)(JUMP | low_byte);
  if (sled->kind != DP_SLED_TAIL_BRANCH)
    return (uint16_t)(CALL | low_byte);
  unsigned condition = (branch[0] == 0x0f ? branch[1] : branch[0]) & 0xf;
  return (uint16_t)(0x0970 | (condition ^ 1));
}

static bool has_body(const struct module *module, const struct dp_sled *sled) {
  const uint8_t *field = field_of(module, sled);
  return *(const loose_u32 *)field >> 8 == displacement(field, stubs_for(module, sled)) >> 8;
}

static void switch_exit(const struct module *module, const struct dp_sled *sled, bool on) {
  uint8_t *at = sled_address(module, sled);
  bool is_on = at[0] == JUMP || at[0] == SKIP;
  if (on && (is_on || at[0] == RETURN))
    *(volatile uint16_t *)at = head_when_on(module, sled);
  else if (is_on)
    *(volatile uint8_t *)at = RETURN;
}

static void sled_switch(const struct module *module, const struct dp_sled *sled, bool on) {
  uint8_t *at = sled_address(module, sled);
  /* A program that drops its code's pages gets the file's bytes back, without the bodies. */
  if (on && !has_body(module, sled) && sled_is_off(module, sled))
    sled_write_body(module, sled);
  if (sled->kind == DP_SLED_EXIT)
    switch_exit(module, sled, on);
  /* A head that is neither on nor off is someone else's, such as a debugger's breakpoint. */
  else if (*(uint16_t *)at == (on ? head_when_off(sled) : head_when_on(module, sled)))
    *(volatile uint16_t *)at = on ? head_when_on(module, sled) : head_when_off(sled);
}

const struct sled_form xray_form = {
    .is_off = sled_is_off,
    .write_body = sled_write_body,
    .retarget = sled_retarget,
    .turn = sled_switch,
};
