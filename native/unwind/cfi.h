/* Reading the unwind information (.eh_frame) that compilers leave for exceptions. */
#pragma once

#include "arch.h"

struct span {
  uintptr_t start, end;
};

/* `table` is the PT_GNU_EH_FRAME segment of the module that holds `pc`. */
struct rule cfi_rule(const uint8_t *table, uintptr_t pc);

/* The function around `pc`; empty if there is no information on it. */
struct span cfi_function(const uint8_t *table, uintptr_t pc);
