/* AArch64: the primitives that the rest of the runtime is written against. x86_64/arch.h says what
 * each is for. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include "arch/rule_kinds.h"

#define SLEDS_REACH 0x7fffffffUL /* adrp's is longer than a plan can be */
#define JUMP_REACH 0x8000000UL
#define SLED_RETURN_OFFSET 16
#define JUMP_BYTES 4
#define STUBS_BYTES 4096
#define CALL_PUSHES 0
#define LANDING_START 4
#define RETURN_SLOTS 22 /* clang saves it among the other registers */

#define ARCH_DOOR_REGISTER 17

#define DWARF_FRAME_POINTER 29
#define DWARF_RETURN_ADDRESS 30
#define DWARF_STACK_POINTER 31

/* x0 to x30, then the stack pointer. */
struct registers {
  uintptr_t general[32];
};

struct cursor {
  uintptr_t cfa;
  uintptr_t pc;
  uintptr_t frame_pointer;
  uintptr_t link; /* x30, where a signal struck */
};

#define OFFSET_BITS 22
#define RETURN_BITS 17

/* gcc saves both at the far end of the frame, so the return address counts from the other. */
struct rule {
  int64_t cfa_offset : OFFSET_BITS;
  int64_t frame_pointer_offset : OFFSET_BITS;
  int64_t return_distance : RETURN_BITS;
  uint64_t kind : 3;
};

struct rule arch_rule(enum rule_kind kind, int32_t cfa, int32_t frame_pointer,
                      int32_t return_offset);

static inline intptr_t arch_return_offset(struct rule rule) {
  return (intptr_t)rule.frame_pointer_offset + rule.return_distance;
}

static inline int32_t arch_frame_words(struct rule rule) { return (void)rule, 0; }
static inline uintptr_t arch_link(struct cursor cursor) { return cursor.link; }

static inline uintptr_t arch_unsigned(uintptr_t address) {
  register uintptr_t link __asm__("x30") = address;
  __asm__("hint 7" : "+r"(link)); /* xpaclri, or nothing on a processor that does not sign */
  return link;
}

bool arch_is_signal_return(uintptr_t pc);
struct cursor arch_interrupted(uintptr_t cfa);
struct cursor arch_longjmp_target(const struct registers *registers);

static inline void arch_flush_code(const void *code, size_t bytes) {
  __builtin___clear_cache((char *)code, (char *)code + bytes);
}

static inline uintptr_t arch_return_slot(uintptr_t cfa) { return cfa - sizeof(uintptr_t); }
static inline uintptr_t arch_stub_stack(uintptr_t cfa) { return cfa - 2 * sizeof(uintptr_t); }

static inline struct cursor arch_cursor(const struct registers *registers) {
  const uintptr_t *r = registers->general;
  return (struct cursor){.cfa = r[31], .pc = arch_unsigned(r[30]), .frame_pointer = r[29]};
}

static inline uintptr_t *arch_return_address(const struct registers *registers) {
  return (uintptr_t *)&registers->general[30];
}

/* chkfeat clears the bit if the guarded control stack is on. */
static inline bool arch_checks_returns(void) {
  register uintptr_t features __asm__("x16") = 1;
  __asm__ volatile("hint 40" : "+r"(features));
  return !features;
}

static inline uintptr_t *arch_argument_place(const struct registers *registers, int number) {
  return (uintptr_t *)&registers->general[number];
}

void arch_read_floats(uint64_t floats[8]);
void arch_set_float_result(uint64_t bits);

static inline void arch_set_result(struct registers *registers, uint64_t result) {
  registers->general[0] = result;
}

void arch_return_at_once(void);

/* The hook returns to the address that lies just above the struct. */
static inline void arch_skip_call(struct registers *registers) {
  *(uintptr_t *)(registers + 1) = (uintptr_t)arch_return_at_once;
}

static inline bool arch_replace(uintptr_t *word, uintptr_t expected, uintptr_t wanted) {
  uintptr_t *written = word;
  /* Relaxed: it pairs only with this thread's signal handlers. */
  return __atomic_compare_exchange_n(written, &expected, wanted, false, __ATOMIC_RELAXED,
                                     __ATOMIC_RELAXED);
}

static inline uintptr_t arch_take(uintptr_t *word, uintptr_t amount) {
  uintptr_t *written = word;
  /* Relaxed: it pairs only with this thread's signal handlers. */
  return __atomic_fetch_add(written, amount, __ATOMIC_RELAXED);
}

static inline const uint8_t *arch_thread_pointer(void) { return __builtin_thread_pointer(); }

static inline uint16_t arch_saved_registers(const struct registers *registers) {
  uint64_t sum = 0;
  for (int i = 19; i <= 29; i++)
    sum = 31 * sum + registers->general[i];
  return (uint16_t)(sum * 0x9e3779b97f4a7c15 >> 48);
}

#define ARCH_OWN_CURSOR()                                                                          \
  ((struct cursor){.cfa = (uintptr_t)__builtin_dwarf_cfa(),                                        \
                   .pc = arch_unsigned((uintptr_t)__builtin_return_address(0)),                    \
                   .frame_pointer = *(uintptr_t *)__builtin_frame_address(0)})

static inline uintptr_t arch_context_return(const ucontext_t *context) {
  return context->uc_mcontext.regs[30];
}

/* The virtual counter. Without the barrier it may be read early. */
static inline uint64_t arch_counter(void) {
  uint64_t ticks;
  __asm__ volatile("isb; mrs %0, cntvct_el0" : "=r"(ticks));
  return ticks;
}

/* It keeps SVE's registers, which the kernel does not. */
long arch_syscall(long number, long a, long b, long c, long d, long e, long f);

static inline uint32_t arch_cpu(void) {
  uint32_t cpu = UINT32_MAX;
  arch_syscall(SYS_getcpu, (long)&cpu, 0, 0, 0, 0, 0);
  return cpu;
}

void arch_start(void);
long arch_start_thread(void (*body)(void), void *stack_top, uint32_t *running);

#define ARCH_VECTOR_STATE_BYTES 64 /* unused: SVE's has no fixed size, and goes on the stack */
void arch_call_library(uintptr_t function, uintptr_t first, uintptr_t second, void *save_area);
