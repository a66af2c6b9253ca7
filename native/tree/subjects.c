#include "tree/subjects.h"

#include "base/memory.h"
#include "patch/modules.h"
#include "tree/invocation.h"
#include "tree/values.h"

NOT_INLINED static const struct dp_subject *search(uint64_t function, uintptr_t entry) {
  const struct module *module = module_at(entry);
  const struct dp_plan *plan = module ? module->plan : NULL;
  for (uint32_t i = 0; plan && i < plan->subject_count; i++) {
    const struct dp_subject *subject =
        (const struct dp_subject *)((const uint8_t *)plan + plan->subjects_at) + i;
    if (subject->offset == (uint32_t)function)
      return subject;
  }
  return NULL;
}

const struct dp_subject *subjects_find(struct recorder *recorder, uint64_t function,
                                       uintptr_t entry) {
  struct known_subject *known =
      &recorder->subjects[(function * HASH_FACTOR >> 32) % KNOWN_SUBJECTS];
  if (UNLIKELY(known->function != function + 1))
    *known = (struct known_subject){function + 1, search(function, entry)};
  return known->subject;
}

/* Relaxed throughout: threads go by the hash alone, and deepprof reads the rest later. */
NOT_INLINED static bool claim(struct dp_key *key, uint64_t hash, uint64_t function,
                              const struct dp_value *value) {
  uint64_t seen = 0, *count = &channel_header->key_count;
  if (__atomic_fetch_add(count, 1, __ATOMIC_RELAXED) >= DP_MAX_KEYS ||
      !__atomic_compare_exchange_n(&key->hash, &seen, hash, false, __ATOMIC_RELAXED,
                                   __ATOMIC_RELAXED)) {
    __atomic_fetch_sub(count, 1, __ATOMIC_RELAXED);
    return seen == hash;
  }
  key->value = *value;
  __atomic_store_n(&key->function, function + 1, __ATOMIC_RELEASE); /* deepprof reads it first */
  return true;
}

static uint64_t variant_of(uint64_t function, const struct dp_expression *expression,
                           const struct registers *registers) {
  struct dp_value value;
  values_read(expression, registers, &value);
  uint64_t hash = hash_stir(hash_stir(function, value.state << DP_VARIANT_SHIFT), value.number);
  for (uint64_t i = 0; values_is_text(expression) && i < value.number; i++)
    hash = hash_stir(hash, value.text[i]);
  hash += !hash;
  for (uint64_t i = 0; i < DP_KEY_PLACES; i++) {
    uint64_t place = ((hash >> 32) + i) % DP_KEY_PLACES;
    struct dp_key *key = &channel_header->keys[place];
    uint64_t seen = __atomic_load_n(&key->hash, __ATOMIC_RELAXED);
    if (LIKELY(seen == hash))
      return place + 1;
    if (!seen && __atomic_load_n(&channel_header->key_count, __ATOMIC_RELAXED) >= DP_MAX_KEYS)
      break;
    if (!seen && claim(key, hash, function, &value))
      return place + 1;
  }
  return DP_OTHER_KEY;
}

NOT_INLINED static void capture(struct recorder *recorder, const struct registers *registers,
                                bool at_exit) {
  if (!recorder->captures)
    recorder->captures = memory_take(DP_MAX_CAPTURES * sizeof *recorder->captures);
  for (uint32_t i = 0; recorder->captures && i < settings.capture_count; i++)
    if (recorder->subject->captures[i].at_exit == at_exit)
      values_read(&recorder->subject->captures[i], registers, &recorder->captures[i]);
}

uint64_t subjects_enter(struct recorder *recorder, uint64_t function,
                        const struct registers *registers, bool traced) {
  const struct dp_expression *key = &recorder->subject->key;
  if (traced && settings.capture_count)
    capture(recorder, registers, false);
  return key->shape && !key->at_exit ? variant_of(function, key, registers) : 0;
}

/* Its calls are in the root's own tree by now, so the key gets only its duration. */
static void count_by_result(struct recorder *recorder, uint64_t function, uint64_t ticks) {
  uint64_t variant = variant_of(function, &recorder->subject->key, recorder->at_exit);
  struct dp_node *node =
      tree_callee(recorder, recorder->frames[0].node,
                  function | variant << DP_VARIANT_SHIFT | 1UL << DP_UNTRACED_BIT);
  if (node && invocation_count(recorder, node->root, ticks) < DP_BANDS)
    tree_count(recorder, node);
}

NOT_INLINED void subjects_leave(struct recorder *recorder, const struct root *root,
                                uint64_t ticks) {
  if (settings.capture_count && !tree_is_untraced(root->node))
    capture(recorder, recorder->at_exit, true);
  if (recorder->subject->key.at_exit)
    count_by_result(recorder, root->node->function % (1UL << DP_VARIANT_SHIFT), ticks);
}
