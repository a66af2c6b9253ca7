#include "tree/values.h"

#include "base/system.h"

#define WORD_BITS 64
#define FLOAT_REGISTERS 8

static bool page_is_readable(uintptr_t address) { return readable(address & ~7UL); }

bool values_load(uintptr_t address, uint64_t bytes, uint64_t *loaded) {
  uintptr_t last = address + bytes - 1;
  if (bytes - 1 >= sizeof *loaded || !page_is_readable(address) ||
      (last / DP_PAGE != address / DP_PAGE && !page_is_readable(last)))
    return false;
  if (bytes == sizeof *loaded) { /* at once, for another thread may be storing it */
    *loaded = *(const volatile uint64_t *)address;
    return true;
  }
  for (*loaded = 0; bytes--;)
    *loaded = *loaded << 8 | ((const uint8_t *)address)[bytes];
  return true;
}

static uint64_t source_of(const struct dp_word *word, const struct registers *registers) {
  if (LIKELY(word->source < sizeof registers->general / sizeof *registers->general))
    return registers->general[word->source];
  if (word->source >= DP_SOURCE_CFA)
    return word->source == DP_SOURCE_CFA ? arch_cursor(registers).cfa : 0;
  uint64_t floats[FLOAT_REGISTERS];
  arch_read_floats(floats);
  return floats[word->source % FLOAT_REGISTERS];
}

bool values_word(const struct dp_word *word, const struct registers *registers, uint64_t *number) {
  uint64_t value = source_of(word, registers) + (uint64_t)word->offsets[0];
  for (int load = 1; load <= word->loads && load <= DP_MAX_LOADS; load++) {
    if (!values_load(value, load == word->loads ? word->last_bytes : sizeof value, &value))
      return false;
    value += (uint64_t)word->offsets[load];
  }
  unsigned spare = (unsigned)(WORD_BITS - word->bits) % WORD_BITS;
  value = value >> word->shift % WORD_BITS << spare;
  *number = word->is_signed ? (uint64_t)((int64_t)value >> spare) : value >> spare;
  return true;
}

/* A short one has twice its size in its first byte, and then its text. A long one has an odd
 * capacity, its size and a pointer. */
static bool open_libcxx_string(uint64_t *address, uint64_t *length) {
  if (!values_load(*address, 1, length))
    return false;
  if (*length & 1)
    return values_load(*address + 8, 8, length) && values_load(*address + 16, 8, address);
  *length /= 2;
  ++*address;
  return true;
}

NOT_INLINED static enum dp_value_state read_text(const struct dp_expression *expression,
                                                 const struct registers *registers,
                                                 struct dp_value *value) {
  uint64_t address = value->number, length = 0;
  if (expression->shape == DP_SHAPE_LIBCXX ? !open_libcxx_string(&address, &length)
                                           : !values_word(&expression->length, registers, &length))
    return DP_VALUE_UNREADABLE;
  for (value->number = 0; value->number < length; value->number++, address++) {
    if ((!value->number || address % DP_PAGE == 0) && !page_is_readable(address))
      return DP_VALUE_UNREADABLE;
    uint8_t byte = *(const uint8_t *)address;
    if (!byte && expression->shape == DP_SHAPE_C_STRING)
      break;
    if (value->number == DP_PAYLOAD_BYTES)
      return DP_VALUE_CUT;
    value->text[value->number] = byte;
  }
  return DP_VALUE_READ;
}

void values_read(const struct dp_expression *expression, const struct registers *registers,
                 struct dp_value *value) {
  if (expression->shape == DP_SHAPE_NONE)
    value->state = DP_VALUE_NONE;
  else if (!registers || !values_word(&expression->word, registers, &value->number))
    value->state = DP_VALUE_UNREADABLE;
  else
    value->state =
        values_is_text(expression) ? read_text(expression, registers, value) : DP_VALUE_READ;
  if (value->state == DP_VALUE_NONE || value->state == DP_VALUE_UNREADABLE)
    value->number = 0;
}
