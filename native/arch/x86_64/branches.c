/* Decoding the few x86-64 jumps and calls that tell a tail call from an ordinary one. */
#include "base/system.h"
#include "code.h"
#include "patch/sleds.h"
#include "patch/trampolines.h"
#include "unwind/cfi.h"

#define LONGEST_INDIRECT_CALL 7 /* ff, ModRM, SIB and 32 bits, after any prefix */
#define STACK_POINTER 4
#define SMALLEST_ALIGNMENT 8

static uintptr_t relative(const uint8_t *field) {
  return (uintptr_t)(field + 4 + *(const loose_i32 *)field);
}

struct operand {
  uintptr_t value; /* the target itself, or where it is stored */
  bool in_memory;
  const uint8_t *end;
};

/* The operand of `ff /2` or `ff /4`. `at` is its ModRM byte. */
static struct operand decode(const uint8_t *at, unsigned rex, const struct registers *registers) {
  unsigned mode = at[0] >> 6, base = at[0] & 7;
  uintptr_t address = 0;
  at++;
  if (mode == 3)
    return (struct operand){registers->general[base | (rex & 1) << 3], false, at};
  if (mode == 0 && base == 5)
    return (struct operand){relative(at), true, at + 4};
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
  return (struct operand){address, true, at + (size_t)mode * mode};
}

/* Of a jump, conditional or not, that fits in `room` bytes; else 0. */
static uintptr_t direct_target(const uint8_t *at, size_t room) {
  if (room >= 5 && at[0] == 0xe9)
    return relative(at + 1);
  if (room >= 6 && at[0] == 0x0f && (at[1] & 0xf0) == 0x80)
    return relative(at + 2);
  if (room >= 2 && (at[0] == 0xeb || (at[0] & 0xf0) == 0x70))
    return (uintptr_t)(at + 2 + (int8_t)at[1]);
  return 0;
}

static bool is_indirect_jump(const uint8_t *at) { return at[0] == 0xff && (at[1] >> 3 & 7) == 4; }

/* A branch tail's call is two bytes later in its sled, so a shorter nop follows it. A short sled
 * ends with its call. */
static const uint8_t *past_sled(uintptr_t in_sled) {
  const uint8_t *at = (const uint8_t *)in_sled;
  if (at[0] == 0x66 || at[0] == 0x72)
    return at + SLED_BYTES - SLED_RETURN_OFFSET;
  return at[0] == 0x0f ? at + 4 : at;
}

bool branch_is_local(uintptr_t in_sled, uintptr_t target) {
  if (!module_at(in_sled))
    in_sled = trampolines_origin(in_sled);
  else if (in_sled % SMALLEST_ALIGNMENT || (uintptr_t)past_sled(in_sled) != in_sled)
    return false;
  const struct module *module = module_at(in_sled);
  struct span own = module ? cfi_function(module->unwind_table, in_sled) : (struct span){0};
  return target > own.start && target < own.end;
}

/* gcc's call at an entry has a byte in front of the part that becomes the sled. */
static uintptr_t past_lead(const uint8_t *start) {
  uintptr_t at = (uintptr_t)start;
  bool may_lead = start[0] == 0xff || start[0] == 0x85 || start[0] == 0x67;
  return at + (may_lead && module_has_entry_sled(at + 1));
}

uintptr_t branch_target(uintptr_t in_sled, const struct registers *registers) {
  const uint8_t *at = past_sled(in_sled);
  unsigned rex = 0;
  while (*at == 0x3e || *at == 0x2e || *at == 0xf2) /* notrack, padding, bnd */
    at++;
  if ((*at & 0xf0) == 0x40)
    rex = *at++;
  if (!is_indirect_jump(at))
    return direct_target(at, SIZE_MAX);
  struct operand operand = decode(at + 1, rex, registers);
  /* A jump through a null object must crash in the program, not here. */
  if (operand.in_memory)
    return operand.value < DP_PAGE ? 0 : *(const loose_pointer *)operand.value;
  return operand.value;
}

uintptr_t branch_destination(uintptr_t target) {
  /* At most a PLT entry in each of two modules lies on the way. */
  for (int hops = 0; hops < 3 && module_has_code(module_at(target), target, SLED_BYTES); hops++) {
    const uint8_t *start = past_endbr(target), *at = start + (start[0] == 0xf2);
    if (at[0] != 0xff || at[1] != 0x25 || !module_at(relative(at + 2)))
      return past_lead(start);
    target = *(const loose_pointer *)relative(at + 2);
  }
  return 0;
}

uintptr_t branch_called_before(uintptr_t return_address) {
  const struct module *module = module_at(return_address);
  const uint8_t *call = (const uint8_t *)return_address - 5;
  if (!module_has_code(module, (uintptr_t)call, 5) || call[0] != 0xe8)
    return 0;
  return branch_destination(relative(call + 1));
}

/* Code cannot be decoded backward with certainty, so each length is tried, with and without the
 * byte before as a prefix. */
uintptr_t branch_would_call(uintptr_t return_address, const struct registers *registers) {
  const uint8_t *end = (const uint8_t *)return_address;
  if (!module_has_code(module_at(return_address), return_address - LONGEST_INDIRECT_CALL - 1,
                       LONGEST_INDIRECT_CALL + 6))
    return 0;
  struct registers before_call = *registers;
  before_call.general[STACK_POINTER] += sizeof(uintptr_t);
  for (const uint8_t *at = end - 2; at >= end - LONGEST_INDIRECT_CALL; at--) {
    if (at[0] != 0xff || (at[1] >> 3 & 7) != 2)
      continue;
    for (int prefixed = (at[-1] & 0xf0) == 0x40; prefixed >= 0; prefixed--) {
      struct operand operand = decode(at + 1, prefixed ? at[-1] : 0, &before_call);
      if (operand.end != end || (operand.in_memory && !readable(operand.value)))
        continue;
      uintptr_t function = branch_destination(
          operand.in_memory ? *(const loose_pointer *)operand.value : operand.value);
      if (function)
        return function;
    }
  }
  return 0;
}

bool branch_at(uintptr_t pc, uintptr_t start, uintptr_t end, uintptr_t *target) {
  const uint8_t *at = (const uint8_t *)pc;
  *target = direct_target(at, end - pc);
  if (*target || end - pc < 2 || !is_indirect_jump(at))
    return *target;
  if (at[1] == 0x25 && end - pc >= 6 && module_is_constant(module_at(pc), relative(at + 2)))
    *target = *(const loose_pointer *)relative(at + 2); /* through the GOT, as with -fno-plt */
  if (at[1] >> 6 != 3 || pc - start < 5)
    return true;
  /* After `add %table, %offset` it is a switch, in position-independent code. */
  at -= at[-1] == 0x41;
  at -= at[-1] == 0x3e;
  return !((at[-3] & 0xf8) == 0x48 && at[-2] == 0x01 && at[-1] >> 6 == 3);
}
