#include "hooks/rules.h"

#include "base/system.h"
#include "tree/values.h"

#define MOST_OPEN 8

/* The calls that a rule has allowed at their entries, and that have yet to return. */
static THREAD_LOCAL uint32_t open_calls[MOST_OPEN];
static THREAD_LOCAL uint8_t oldest;

static unsigned order_of(uint64_t first, uint64_t second) {
  return first < second ? DP_LESS : first == second ? DP_EQUAL : DP_GREATER;
}

/* A number that is ordered as the float with these bits is, and the same for both zeros. */
static uint64_t rank_of_float(uint64_t value, unsigned bits) {
  uint64_t sign = 1UL << (bits - 1) % 64, size = value & (sign - 1);
  return value & sign ? sign - size : sign + size;
}

static unsigned compare(const struct dp_rule *rule, const struct dp_value *value) {
  const struct dp_value *literal = &rule->literal;
  const struct dp_word *word = &rule->condition.word;
  if (rule->compares_floats)
    return order_of(rank_of_float(value->number, word->bits),
                    rank_of_float(literal->number, word->bits));
  if (!values_is_text(&rule->condition)) {
    uint64_t sign = (uint64_t)word->is_signed << 63;
    return order_of(value->number ^ sign, literal->number ^ sign);
  }
  for (uint64_t i = 0; i < value->number && i < literal->number; i++)
    if (value->text[i] != literal->text[i])
      return order_of(value->text[i], literal->text[i]);
  return order_of(value->number + (value->state == DP_VALUE_CUT), literal->number);
}

static bool decide(struct dp_rule *rule, const struct registers *registers) {
  struct dp_value value;
  values_read(&rule->condition, registers, &value);
  if (value.state == DP_VALUE_UNREADABLE ||
      (value.state != DP_VALUE_NONE && !(compare(rule, &value) & rule->orders)))
    return false;
  uint64_t every = rule->every;
  /* Relaxed: it only counts. */
  return every <= 1 || __atomic_add_fetch(&rule->matched, 1, __ATOMIC_RELAXED) % every == 0;
}

/* Gives whether it was open. */
static bool forget(uint32_t call) {
  for (int i = 0; i < MOST_OPEN; i++)
    if (open_calls[i] == call) {
      open_calls[i] = 0;
      return true;
    }
  return false;
}

static void remember(uint32_t call) {
  for (int i = 0; i < MOST_OPEN && open_calls[oldest % MOST_OPEN]; i++)
    oldest++;
  open_calls[oldest++ % MOST_OPEN] = call;
}

bool rules_allow(struct dp_rule *rule, const struct registers *registers, uintptr_t cfa,
                 bool at_exit, bool has_exit) {
  if (rule->decides_at_exit || !has_exit)
    return at_exit == rule->decides_at_exit && decide(rule, registers);
  uint32_t call = (uint32_t)((cfa ^ (uintptr_t)rule << 20) * 0x9e3779b97f4a7c15 >> 32) | 1;
  bool was_open = forget(call);
  if (at_exit || !decide(rule, registers))
    return at_exit && was_open;
  remember(call);
  return true;
}
