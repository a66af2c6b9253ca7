/* What AArch64 Linux and glibc keep on stacks: signal frames, jump buffers and saved registers. */
#include <setjmp.h>
#include <sys/auxv.h>

#include "base/system.h"
#include "code.h"

#define SAVED_FRAME_POINTER 10
#define SAVED_LINK 11
#define SAVED_STACK_POINTER 13
#define FEW_INSTRUCTIONS_BYTES 128

bool arch_has_sve;
static uintptr_t pointer_guard;
static bool jump_buffers_understood;

/* glibc scrambles the pointers in a jmp_buf with a secret of the loader's. A known one gives it,
 * and a second checks it. */
NOT_INLINED void arch_start(void) {
  arch_has_sve = getauxval(AT_HWCAP) & HWCAP_SVE;
  static jmp_buf sample;
  uintptr_t stack, here;
  (void)_setjmp(sample);
  __asm__ volatile("mov %0, sp\n\tadr %1, ." : "=r"(stack), "=r"(here));
  pointer_guard = sample->__jmpbuf[SAVED_STACK_POINTER] ^ stack;
  uintptr_t returned_to = arch_unsigned(sample->__jmpbuf[SAVED_LINK] ^ pointer_guard);
  jump_buffers_understood = here - returned_to < FEW_INSTRUCTIONS_BYTES;
}

struct cursor arch_longjmp_target(const struct registers *registers) {
  const uintptr_t *saved = (const uintptr_t *)registers->general[0];
  if (!jump_buffers_understood)
    return (struct cursor){0};
  return (struct cursor){.cfa = saved[SAVED_STACK_POINTER] ^ pointer_guard,
                         .pc = saved[SAVED_LINK] ^ pointer_guard,
                         .frame_pointer = saved[SAVED_FRAME_POINTER]};
}

static bool fits(int32_t value, int bits) {
  return signed_field((uint32_t)value, 0, bits) == value;
}

#pragma GCC diagnostic ignored "-Wconversion" /* to the bit-fields, which is checked */
struct rule arch_rule(enum rule_kind kind, int32_t cfa, int32_t frame_pointer,
                      int32_t return_offset) {
  int32_t distance = return_offset - frame_pointer;
  if (!fits(cfa, OFFSET_BITS) || !fits(frame_pointer, OFFSET_BITS) || !fits(distance, RETURN_BITS))
    return (struct rule){.kind = RULE_UNKNOWN};
  return (struct rule){cfa, frame_pointer, distance, kind};
}

static bool is_readable_code(const uint32_t *at) {
  return (uintptr_t)at % sizeof *at == 0 && readable((uintptr_t)at);
}

/* mov x8, #SYS_rt_sigreturn; svc #0 */
bool arch_is_signal_return(uintptr_t pc) {
  const uint32_t *at = (const uint32_t *)pc;
  return is_readable_code(at) && at[0] == (0xd2800008 | SYS_rt_sigreturn << 5) &&
         at[1] == 0xd4000001;
}

/* The function's unwind information knows nothing of what its sled pushes. */
static bool has_pushed_in_sled(const uint32_t *pc) {
  for (int past = 1; past <= 3; past++)
    if (is_readable_code(pc - past) && is_readable_code(pc - past + 2) && pc[-past] == PUSH_LINK &&
        pc[2 - past] == CALL_X16 && pc[3 - past] == POP_LINK)
      return true;
  return false;
}

struct cursor arch_interrupted(uintptr_t cfa) {
  const mcontext_t *saved = &((const ucontext_t *)(cfa + sizeof(siginfo_t)))->uc_mcontext;
  struct cursor at = {saved->sp, saved->pc, saved->regs[29], saved->regs[30]};
  if (has_pushed_in_sled((const uint32_t *)at.pc) && readable(at.cfa + sizeof at.link)) {
    at.link = ((const uintptr_t *)at.cfa)[1];
    at.cfa += 2 * sizeof at.link;
  }
  return at;
}
