/* AArch64 instructions, and the layout of a sled. hooks.S reads this too. */
#pragma once

/* From the address that a sled's call returns to. */
#define TO_FIRST_WORD 8
#define TO_SECOND_WORD 12
#define TO_NEXT_INSTRUCTION 16

/* The second word holds the module's index, flags, and what hook_fired is to be told. */
#define EVENT_BITS 8
#define FOR_ALL_BIT 8       /* bystanders get there too */
#define CALLS_LIBRARY_BIT 9 /* the tail call is made an ordinary one */
#define MODULE_SHIFT 16
#define ASM_THREAD_FLAGS 0x250f00

#ifndef __ASSEMBLER__
#include <stdbool.h>
#include <stdint.h>

#define SLED_WORDS 8
#define NOP 0xd503201fU
#define RETURN 0xd65f03c0U
#define BRANCH 0x14000000U
#define LINKING 0x80000000U
#define PUSH_LINK 0xa9bf7bf0U /* stp x16, x30, [sp, #-16]! */
#define POP_LINK 0xa8c17bf0U  /* ldp x16, x30, [sp], #16 */
#define PAGE_TO_X16 0x90000010U
#define CALL_X16 0xd63f0200U
#define DISTANCE_MASK 0x03ffffffU

static inline intptr_t signed_field(uint32_t word, int low, int bits) {
  return (intptr_t)((uint64_t)word << (64 - low - bits)) >> (64 - bits);
}

/* `b` or `bl` */
static inline bool is_branch(uint32_t word) { return (word & ~LINKING & ~DISTANCE_MASK) == BRANCH; }

static inline uintptr_t branch_goes_to(uintptr_t at, uint32_t word) {
  return at + 4 * (uintptr_t)signed_field(word, 0, 26);
}

static inline uint32_t branch_to(uintptr_t at, uintptr_t target) {
  return BRANCH | ((uint32_t)(target - at) >> 2 & DISTANCE_MASK);
}

static inline bool branch_reaches(uintptr_t at, uintptr_t target) {
  return branch_goes_to(at, branch_to(at, target)) == target;
}

/* -mbranch-protection puts a `bti` at the start of a function. */
static inline uint32_t *past_landing_pad(uintptr_t function) {
  return (uint32_t *)function + ((*(const uint32_t *)function & ~0xc0U) == 0xd503241f);
}
#endif
