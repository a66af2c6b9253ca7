/* Decoding the few x86-64 jumps and calls that tell a tail call from an ordinary one. */
#include "code.h"
#include "sleds.h"

static uintptr_t relative(const uint8_t *field) {
  return (uintptr_t)(field + 4 + *(const loose_i32 *)field);
}

/* The operand of `ff /4`. `at` is its ModRM byte. */
static uintptr_t indirect(const uint8_t *at, unsigned rex, const struct registers *registers) {
  unsigned mode = at[0] >> 6, base = at[0] & 7;
  uintptr_t address = 0;
  at++;
  if (mode == 3)
    return registers->general[base | (rex & 1) << 3];
  if (mode == 0 && base == 5)
    return *(const loose_pointer *)relative(at);
  if (base == 4) {
    unsigned index = (at[0] >> 3 & 7) | (rex & 2) << 2;
    if (index != 4)
      address = registers->general[index] << (at[0] >> 6);
    base = *at++ & 7;
  }
  if (mode == 0 && base == 5)
    mode = 2;
  else
    address += registers->general[base | (rex & 1) << 3];
  if (mode)
    address += (uintptr_t)(intptr_t)(mode == 1 ? (int8_t)at[0] : *(const loose_i32 *)at);
  /* A jump through a null object must crash in the program, not here. */
  return address < DP_PAGE ? 0 : *(const loose_pointer *)address;
}

uintptr_t branch_target(uintptr_t in_sled, const struct registers *registers) {
  /* A branch tail's call is two bytes later in its sled than the others', and a shorter nop
   * follows. */
  const uint8_t *at = (const uint8_t *)in_sled;
  at += at[0] == 0x0f ? 4 : SLED_BYTES - SLED_RETURN_OFFSET;
  unsigned rex = 0;
  while (*at == 0x3e || *at == 0x2e || *at == 0xf2) /* notrack, padding, bnd */
    at++;
  if ((*at & 0xf0) == 0x40)
    rex = *at++;
  if (at[0] == 0xe9)
    return relative(at + 1);
  if (at[0] == 0x0f && (at[1] & 0xf0) == 0x80)
    return relative(at + 2);
  if (at[0] == 0xeb || (at[0] & 0xf0) == 0x70)
    return (uintptr_t)(at + 2 + (int8_t)at[1]);
  if (at[0] == 0xff && (at[1] >> 3 & 7) == 4)
    return indirect(at + 1, rex, registers);
  return 0;
}

bool branch_reaches(uintptr_t target, uintptr_t entry_sled) {
  /* At most a PLT entry in each of two modules lies on the way. */
  for (int hops = 0; hops < 3; hops++) {
    if (target == entry_sled)
      return true;
    if (!module_has_code(module_at(target), target, SLED_BYTES))
      return false;
    const uint8_t *at = past_endbr(target);
    if ((uintptr_t)at == entry_sled)
      return true;
    at += at[0] == 0xf2;
    if (at[0] != 0xff || at[1] != 0x25 || !module_at(relative(at + 2)))
      return false;
    target = *(const loose_pointer *)relative(at + 2);
  }
  return false;
}

uintptr_t branch_called_before(uintptr_t return_address) {
  const struct module *module = module_at(return_address);
  const uint8_t *call = (const uint8_t *)return_address - 5;
  if (!module_has_code(module, (uintptr_t)call, 5) || call[0] != 0xe8)
    return 0;
  return module_has_code(module, relative(call + 1), 1) ? relative(call + 1) : 0;
}
