/* Reading the unwind information (.eh_frame) that compilers leave for exceptions. */
#pragma once

#include <stdint.h>

enum rule_kind {
  RULE_UNKNOWN,
  RULE_STACK_POINTER, /* the caller's cfa is the stack pointer plus `cfa_offset` */
  RULE_FRAME_POINTER, /* ... or the frame pointer plus it */
  RULE_SIGNAL,        /* the kernel's frame: the interrupted registers lie on the stack */
  RULE_OUTERMOST,
};

/* How to step from one instruction of a function out to its caller. */
struct rule {
  int32_t cfa_offset;
  int16_t frame_pointer_offset; /* from the cfa to the saved frame pointer; 0 if it is not saved */
  uint16_t kind;
};

struct span {
  uintptr_t start, end;
};

/* `table` is the PT_GNU_EH_FRAME segment of the module that holds `pc`. */
struct rule cfi_rule(const uint8_t *table, uintptr_t pc);

/* The function around `pc`; empty if there is no information on it. */
struct span cfi_function(const uint8_t *table, uintptr_t pc);
