/* Decoding the few AArch64 branches that tell a tail call from an ordinary one. */
#include "code.h"
#include "patch/sleds.h"
#include "patch/trampolines.h"
#include "unwind/cfi.h"

#define REGISTER_MASK 0x3e0U
#define JUMP_TO_REGISTER 0xd61f0000U
#define CALL_REGISTER 0xd63f0000U

static bool is_jump(uint32_t word) { return is_branch(word) && !(word & LINKING); }

static uintptr_t register_in(uint32_t word, uint32_t form, const struct registers *registers) {
  return (word & ~REGISTER_MASK) == form ? registers->general[word >> 5 & 31] : 0;
}

/* Each sled is in the map, but a probe may be on a computed goto. */
bool branch_is_local(uintptr_t in_sled, uintptr_t target) {
  uintptr_t origin = module_at(in_sled) ? 0 : trampolines_origin(in_sled);
  const struct module *module = module_at(origin);
  struct span own = module ? cfi_function(module->unwind_table, origin) : (struct span){0};
  return target > own.start && target < own.end;
}

uintptr_t branch_target(uintptr_t in_sled, const struct registers *registers) {
  uintptr_t at = in_sled + TO_NEXT_INSTRUCTION;
  uint32_t word = *(const uint32_t *)at;
  return is_jump(word) ? branch_goes_to(at, word) : register_in(word, JUMP_TO_REGISTER, registers);
}

/* adrp x16, page; ldr x17, [x16, offset]. 0 for other code. */
static uintptr_t plt_slot(const uint32_t *at) {
  if ((at[0] & 0x9f00001f) != PAGE_TO_X16 || (at[1] & 0xffc003ff) != 0xf9400211)
    return 0;
  uintptr_t pages = (uintptr_t)signed_field(at[0], 5, 19) * 4 + (at[0] >> 29 & 3);
  return ((uintptr_t)at / DP_PAGE + pages) * DP_PAGE + sizeof pages * (at[1] >> 10 & 0xfff);
}

uintptr_t branch_destination(uintptr_t target) {
  for (int hops = 0; hops < 3 && target && target % 4 == 0; hops++) {
    if (!module_has_code(module_at(target), target, 12))
      return 0;
    const uint32_t *start = past_landing_pad(target);
    uintptr_t slot = plt_slot(start);
    if (!slot || !module_at(slot))
      return (uintptr_t)start;
    target = *(const uintptr_t *)slot;
  }
  return 0;
}

static uint32_t word_before(uintptr_t address) {
  return module_has_code(module_at(address), address - 4, 4) ? ((const uint32_t *)address)[-1] : 0;
}

uintptr_t branch_called_before(uintptr_t return_address) {
  uint32_t call = word_before(return_address);
  return is_branch(call) ? branch_destination(branch_goes_to(return_address - 4, call)) : 0;
}

uintptr_t branch_would_call(uintptr_t return_address, const struct registers *registers) {
  return branch_destination(register_in(word_before(return_address), CALL_REGISTER, registers));
}

bool branch_at(uintptr_t pc, uintptr_t start, uintptr_t end, uintptr_t *target) {
  const uint32_t *at = (const uint32_t *)pc;
  if (pc % sizeof *at || end - pc < sizeof *at)
    return false;
  *target = is_jump(*at) ? branch_goes_to(pc, *at) : 0;
  if (*target || (*at & ~REGISTER_MASK) != JUMP_TO_REGISTER)
    return *target;
  /* After an `add` of two registers into the one that it jumps to, it is a switch. */
  return pc == start || (at[-1] & 0xff00001f) != (0x8b000000 | (*at >> 5 & 31));
}
