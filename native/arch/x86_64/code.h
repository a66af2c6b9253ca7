/* Reading x86-64 machine code, which has no alignment. */
#pragma once

#include <stdint.h>

#define SLED_BYTES 11

typedef uint16_t loose_u16 __attribute__((aligned(1), may_alias));
typedef int32_t loose_i32 __attribute__((aligned(1), may_alias));
typedef uint32_t loose_u32 __attribute__((aligned(1), may_alias));
typedef uintptr_t loose_pointer __attribute__((aligned(1), may_alias));

/* -fcf-protection puts an endbr64 at the start of a function. */
static inline uint8_t *past_endbr(uintptr_t function) {
  return (uint8_t *)function + (*(const loose_u32 *)function == 0xfa1e0ff3 ? 4 : 0);
}
