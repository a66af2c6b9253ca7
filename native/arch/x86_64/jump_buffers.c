/* glibc scrambles the pointers in a jmp_buf with a secret and a rotation. Where it keeps the secret
 * varies, so one known pointer gives it, and two more check that the rest is as we think. */
#include <setjmp.h>

#include "arch.h"
#include "base/glibc.h"

#define SAVED_FRAME_POINTER 1
#define SAVED_STACK_POINTER 6
#define SAVED_PC 7

/* In calls.S: calls set_jump(buffer), and says what that has to save. */
void arch_sample_jump(jmp_buf buffer, void *set_jump, struct cursor *caller);

static uintptr_t secret;
static bool understood;

static uintptr_t plain(const uintptr_t *saved, int place) {
  return (saved[place] >> 17 | saved[place] << 47) ^ secret;
}

static struct cursor target_of(const uintptr_t *saved) {
  return (struct cursor){plain(saved, SAVED_STACK_POINTER), plain(saved, SAVED_PC),
                         plain(saved, SAVED_FRAME_POINTER)};
}

void arch_learn_jump_buffers(void) {
  static jmp_buf sample;
  struct cursor caller = {0};
  void *own = glibc_symbol("_setjmp"); /* a sanitizer's stands in front of it */
  arch_sample_jump(sample, own ? own : (void *)_setjmp, &caller);
  secret ^= target_of((const uintptr_t *)sample).cfa ^ caller.cfa;
  struct cursor found = target_of((const uintptr_t *)sample);
  understood = found.pc == caller.pc && found.frame_pointer == caller.frame_pointer;
}

struct cursor arch_longjmp_target(const struct registers *registers) {
  const uintptr_t *saved = (const uintptr_t *)*arch_argument_place(registers, 0);
  return understood ? target_of(saved) : (struct cursor){0};
}
