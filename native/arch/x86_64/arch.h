/* x86-64: the primitives that the rest of the runtime is written against. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <ucontext.h>

#include "arch/rule_kinds.h"

#define SLEDS_REACH 0x7fffffffUL /* of a call with a 32-bit displacement */
#define JUMP_REACH SLEDS_REACH   /* of a probe's jump */
#define SLED_RETURN_OFFSET 5     /* an entry sled's call returns this far into it */
#define JUMP_BYTES 5
#define STUBS_BYTES 20480 /* of one module */
#define CALL_PUSHES 8
#define LANDING_START 1
#define RETURN_SLOTS 1 /* how many words below its cfa a return address may be in */

#define ARCH_DOOR_REGISTER 11

#define DWARF_FRAME_POINTER 6
#define DWARF_STACK_POINTER 7
#define DWARF_RETURN_ADDRESS 16

/* The program's registers at a sled, in the order of their encoding. hooks.S saves them. */
struct registers {
  uintptr_t general[16];
};

/* A place in a stack: `pc` is where a call returns to, and `cfa` the stack pointer once it has. */
struct cursor {
  uintptr_t cfa;
  uintptr_t pc;
  uintptr_t frame_pointer;
};

/* How to step from one instruction of a function out to its caller. */
struct rule {
  int32_t cfa_offset;
  int16_t frame_pointer_offset; /* from the cfa to the saved frame pointer; 0 if it is not saved */
  uint16_t kind;
};

static inline struct rule arch_rule(enum rule_kind kind, int32_t cfa, int32_t frame_pointer,
                                    int32_t return_offset) {
  bool fits = return_offset == -CALL_PUSHES && frame_pointer == (int16_t)frame_pointer;
  return (struct rule){cfa, (int16_t)frame_pointer, (uint16_t)(fits ? kind : RULE_UNKNOWN)};
}

/* For the stubs' own unwinding: the words in the frame, 0 if that is not fixed, or -1 if the frame
 * pointer is the usual one. */
static inline int32_t arch_frame_words(struct rule rule) {
  if (rule.kind == RULE_FRAME_POINTER)
    return -(rule.cfa_offset == 2 * CALL_PUSHES && rule.frame_pointer_offset == -2 * CALL_PUSHES);
  return rule.kind == RULE_STACK_POINTER && rule.cfa_offset > 0 &&
                 rule.cfa_offset % CALL_PUSHES == 0
             ? rule.cfa_offset / CALL_PUSHES
             : 0;
}

/* From the cfa to the return address. Were it 0, that would be in the link register. */
static inline intptr_t arch_return_offset(struct rule rule) { return (void)rule, -CALL_PUSHES; }
static inline uintptr_t arch_link(struct cursor cursor) { return (void)cursor, 0; }

/* A return address without its authentication code. */
static inline uintptr_t arch_unsigned(uintptr_t address) { return address; }

/* For code without unwind information. Here libc's always has it. */
static inline bool arch_is_signal_return(uintptr_t pc) { return (void)pc, false; }

/* Makes instruction fetches see what has been written. */
static inline void arch_flush_code(const void *code, size_t bytes) { (void)code, (void)bytes; }

/* Where the return address of the call with this cfa is stored. */
static inline uintptr_t arch_return_slot(uintptr_t cfa) { return cfa - sizeof(uintptr_t); }

/* The stack pointer in a stub that the sled of the call with this cfa has called. */
static inline uintptr_t arch_stub_stack(uintptr_t cfa) { return cfa - 2 * sizeof(uintptr_t); }

/* The call whose sled has fired. */
static inline struct cursor arch_cursor(const struct registers *registers) {
  uintptr_t slot = registers->general[4];
  return (struct cursor){slot + sizeof slot, *(uintptr_t *)slot, registers->general[5]};
}

/* Where that call's return address can be changed. */
static inline uintptr_t *arch_return_address(const struct registers *registers) {
  return (uintptr_t *)registers->general[4];
}

/* Whether the processor keeps a second copy of it. Without a shadow stack, rdssp does nothing. */
static inline bool arch_checks_returns(void) {
  uintptr_t shadow = 0;
  __asm__ volatile(".byte 0xf3, 0x48, 0x0f, 0x1e, 0xc8" : "+a"(shadow));
  return shadow;
}

/* One of the first three, at a function's entry. */
static inline uintptr_t *arch_argument_place(const struct registers *registers, int number) {
  static const uint8_t places[] = {7, 6, 2, 1, 8, 9};
  return (uintptr_t *)&registers->general[places[number]];
}

/* The low halves of the first eight vector registers, which the runtime leaves as they were. */
void arch_read_floats(uint64_t floats[8]);
void arch_set_float_result(uint64_t bits);

/* The hook restores rax from just above the struct. */
static inline void arch_set_result(struct registers *registers, uint64_t result) {
  registers->general[0] = *(uintptr_t *)(registers + 1) = result;
}

void arch_return_at_once(void);

/* At an entry: the hook then returns to the function's caller, and not to its sled. */
static inline void arch_skip_call(struct registers *registers) {
  arch_return_address(registers)[-1] = (uintptr_t)arch_return_at_once;
}

/* Compares and swaps in one instruction: atomic against this thread's signal handlers alone. */
static inline bool arch_replace(uintptr_t *word, uintptr_t expected, uintptr_t wanted) {
  bool equal = false;
  uintptr_t *written = word;
  __asm__ volatile("cmpxchg %3, %1"
                   : "=@ccz"(equal), "+m"(*written), "+a"(expected)
                   : "r"(wanted)
                   : "memory");
  return equal;
}

/* Adds in one instruction, and gives what was there before. */
static inline uintptr_t arch_take(uintptr_t *word, uintptr_t amount) {
  uintptr_t *written = word;
  __asm__ volatile("xadd %0, %1" : "+r"(amount), "+m"(*written) : : "memory", "cc");
  return amount;
}

static inline const uint8_t *arch_thread_pointer(void) {
  const uint8_t *thread;
  __asm__("mov %%fs:0, %0" : "=r"(thread));
  return thread;
}

/* A digest of the registers that a function has to preserve. */
static inline uint16_t arch_saved_registers(const struct registers *registers) {
  const uintptr_t *r = registers->general;
  uint64_t sum = r[3] + 3 * r[5] + 11 * r[12] + 101 * r[13] + 1009 * r[14] + 10007 * r[15];
  return (uint16_t)(sum * 0x9e3779b97f4a7c15 >> 48);
}

/* The call of the function that says this. */
#define ARCH_OWN_CURSOR()                                                                          \
  ((struct cursor){(uintptr_t)__builtin_dwarf_cfa(), (uintptr_t)__builtin_return_address(0),       \
                   *(uintptr_t *)__builtin_frame_address(0)})

/* What a signal interrupted, given the cfa of its handler. */
static inline struct cursor arch_interrupted(uintptr_t cfa) {
  const greg_t *saved = ((const ucontext_t *)cfa)->uc_mcontext.gregs;
  return (struct cursor){(uintptr_t)saved[REG_RSP], (uintptr_t)saved[REG_RIP],
                         (uintptr_t)saved[REG_RBP]};
}

/* Where the longjmp that is being called will land. Its cfa is 0 if that cannot be told. */
struct cursor arch_longjmp_target(const struct registers *registers);
void arch_learn_jump_buffers(void);

/* Where the first function of a context made by makecontext returns to. */
static inline uintptr_t arch_context_return(const ucontext_t *context) {
  return *(uintptr_t *)context->uc_mcontext.gregs[REG_RSP];
}

static inline uint64_t arch_counter(void) { return __builtin_ia32_rdtsc(); }

/* Linux keeps each CPU's number in the limit of a segment. UINT32_MAX where it does not. */
static inline uint32_t arch_cpu(void) {
  uint32_t limit = UINT32_MAX;
  __asm__ volatile("lsl %1, %0" : "+r"(limit) : "r"(0x7b) : "cc");
  return limit == UINT32_MAX ? limit : limit & 0xfff;
}

static inline long arch_syscall(long number, long a, long b, long c, long d, long e, long f) {
  register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
  __asm__ volatile("syscall"
                   : "+a"(number)
                   : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                   : "rcx", "r11", "memory");
  return number;
}

void arch_start(void);

/* Starts a kernel thread that runs `body` and ends; *running is then cleared. Gives its id. */
long arch_start_thread(void (*body)(void), void *stack_top, uint32_t *running);

/* Calls a library function from a hook, with the vector registers saved around it. */
#define ARCH_VECTOR_STATE_BYTES 4096
void arch_call_library(uintptr_t function, uintptr_t first, uintptr_t second, void *save_area);
