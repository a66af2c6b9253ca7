#include "tree/counting.h"

#include "patch/plans.h"
#include "patch/sleds.h"
#include "tree/budget.h"
#include "tree/timing.h"

#define MOST_SKIPPED 4096
#define TIMED_IN_AVERAGE 16
#define MOST_COUNTED_IN_CHILD 1000 /* one that is so busy is worth a record */
#define LONGEST_GAPS 64

/* The thread's latest invocation, if it was only counted. It may still be open. */
static THREAD_LOCAL struct cursor last;
static THREAD_LOCAL uint32_t counted_in_child;
static THREAD_LOCAL uint64_t other_children; /* their invocations, for the next to stand for */

/* The tag and the number of an invocation are looked at only as it is timed. */
static bool is_countable(uint64_t function) {
  const struct dp_sled *entry =
      plans_entry((uint32_t)(function >> 32) % DP_MAX_MODULES, (uint32_t)function);
  return entry && (entry->role & DP_ROLE_COUNTABLE) && !settings.tag[0] &&
         !settings.most_invocations;
}

NOT_INLINED static void make_count(struct recorder *recorder, struct root *root) {
  root->examined = true;
  if (!is_countable(root->node->function))
    return;
  struct dp_band *band = recorder_needs(
      recorder, list_append(&recorder->bands, &recorder->shared->newest_bands, sizeof *band));
  if (band) {
    band->root = root->node->index;
    band->band = DP_BANDS;
    root->only_counted = band->buckets;
  }
}

static void draw(struct recorder *recorder, struct root *root, uint64_t began) {
  struct counting *own = &recorder->counting;
  budget_note(recorder, timing.root_cost + own->skipped * timing.only_counted_cost);
  uint64_t wanted_gap = timing.root_cost * settings.timing_budget / DP_FIXED / DP_FIXED;
  uint64_t gap = began - own->timed_at, longest = LONGEST_GAPS * wanted_gap;
  own->ticks += (gap < longest ? gap : longest) - own->ticks / TIMED_IN_AVERAGE;
  own->invocations += (own->skipped + 1) * DP_FIXED - own->invocations / TIMED_IN_AVERAGE;
  own->timed_at = began;
  own->skipped = own->to_skip = 0;
  uint64_t every = wanted_gap * own->invocations / (own->ticks + 1); /* times DP_FIXED */
  if (every <= DP_FIXED)
    return;
  if (!root->examined)
    make_count(recorder, root);
  uint64_t skipped = (recorder_random(recorder) % (2 * (every - DP_FIXED)) +
                      recorder_random(recorder) % DP_FIXED) /
                     DP_FIXED;
  own->to_skip = skipped < MOST_SKIPPED ? skipped : MOST_SKIPPED;
}

NOT_INLINED uint64_t counting_plan(struct recorder *recorder, struct root *root, uint64_t began) {
  uint64_t before = root->stood_for, others = other_children;
  root->stood_for = root->only_counted ? *root->only_counted : 0;
  other_children = 0;
  draw(recorder, root, began);
  return root->stood_for - before + others;
}

static bool may_run_for_root(uintptr_t pc) {
  const struct dp_sled *entry = module_entry_before(module_at(pc), pc);
  return sleds_in_hook(pc) || (entry && (entry->role & DP_ROLE_COUNTABLE)) ||
         module_has_cold_part_at(module_at(pc), pc);
}

static bool walk_meets_last(struct recorder *recorder, struct walk *walk) {
  while (walk->at.cfa != last.cfa && walk_step(walk))
    continue;
  if (walk->at.cfa == last.cfa)
    return walk->at.pc == last.pc && may_run_for_root(walk->inner_pc - 1);
  struct known_stack unknown = {0};
  bool unsure = walk_finish(recorder ? &recorder->own_stack : &unknown, walk).kind == STACK_BLIND;
  if (recorder)
    recorder->shared->guessed += unsure;
  return unsure;
}

NOT_INLINED static bool lies_under_last(struct recorder *recorder, struct cursor entry) {
  struct walk walk = walk_from(recorder ? &recorder->own_stack : NULL, entry);
  if (!walk_finds_intact(&walk, last.cfa, last.pc))
    return false;
  uint64_t began = clock_ticks();
  bool inside = walk_meets_last(recorder, &walk);
  if (recorder)
    budget_note(recorder, (clock_ticks() - began) * DP_FIXED);
  return inside;
}

/* `recorder` may be NULL. */
static inline bool is_nested(struct recorder *recorder, struct cursor entry) {
  if (last.cfa && UNLIKELY(entry.cfa != last.cfa) && lies_under_last(recorder, entry))
    return true;
  last.cfa = 0;
  return false;
}

/* Relaxed: they guard no data. */
static bool may_count(void) {
  return !(__atomic_load_n(&channel_header->closing, __ATOMIC_RELAXED) |
           __atomic_load_n(&channel_header->budget.times_all, __ATOMIC_RELAXED));
}

bool counting_takes(struct recorder *recorder, struct cursor entry, uint64_t function) {
  struct counting *own = &recorder->counting;
  if (is_nested(recorder, entry))
    return true;
  if (!own->to_skip || !may_count())
    return false;
  function |= (uint64_t)(settings.depth > 0) << DP_UNTRACED_BIT;
  const struct dp_node *node = tree_find(recorder, tree_hash(0, function), 0, function);
  if (!node || !node->root->only_counted)
    return false;
  ++*node->root->only_counted;
  own->to_skip--;
  own->skipped++;
  last = entry;
  return true;
}

/* Relaxed: the places are only claimed and added to. */
static struct dp_root_count *shared_count(uint64_t function) {
  struct dp_root_count *place = channel_header->root_counts, *end = place + DP_ROOT_COUNTS;
  for (; place < end; place++) {
    uint64_t owner = __atomic_load_n(&place->function, __ATOMIC_RELAXED);
    if (!owner && !is_countable(function))
      return NULL;
    if (owner == function + 1 ||
        (!owner && (__atomic_compare_exchange_n(&place->function, &owner, function + 1, false,
                                                __ATOMIC_RELAXED, __ATOMIC_RELAXED) ||
                    owner == function + 1)))
      return place;
  }
  return NULL;
}

NOT_INLINED bool counting_takes_in_child(struct cursor entry, uint64_t function) {
  if (is_nested(NULL, entry))
    return true;
  struct dp_root_count *place = may_count() ? shared_count(function) : NULL;
  if (!place)
    return false;
  if (++counted_in_child > MOST_COUNTED_IN_CHILD || budget_admits_child()) {
    uint64_t count = __atomic_load_n(&place->count, __ATOMIC_RELAXED);
    uint64_t before = __atomic_exchange_n(&place->stood_for, count, __ATOMIC_RELAXED);
    other_children = count > before ? count - before : 0;
    return false;
  }
  __atomic_fetch_add(&place->count, 1, __ATOMIC_RELAXED);
  last = entry;
  return true;
}
