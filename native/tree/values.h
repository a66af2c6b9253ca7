/* Reading a function's arguments and its result, as a dp_expression says. */
#pragma once

#include "arch.h"
#include "base/format.h"

/* Each of these asks the kernel before it follows a pointer, and is false if that is bad. */
bool values_load(uintptr_t address, uint64_t bytes, uint64_t *loaded);
bool values_word(const struct dp_word *word, const struct registers *registers, uint64_t *number);

/* Without `registers` it is unreadable. */
void values_read(const struct dp_expression *expression, const struct registers *registers,
                 struct dp_value *value);

static inline bool values_is_text(const struct dp_expression *expression) {
  return expression->shape > DP_SHAPE_NUMBER;
}
