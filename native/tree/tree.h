/* A recorder's tree of paths. */
#pragma once

#include "patch/memo.h"
#include "tree/recorder.h"

struct keeper;

/* What a recorder keeps for one root. */
struct root {
  struct dp_band *bands[DP_BANDS];
  uint8_t seen[DP_BANDS]; /* a band's first few invocations */
  struct dp_node *node;
  struct dp_node *labels[DP_NODE_PAST_PATHS + 1];
  struct keeper *keepers;
  uint64_t *only_counted; /* see counting.h; NULL if its invocations cannot be */
  uint64_t stood_for;     /* as many of those as timed invocations do */
  bool examined;          /* for that */
};

bool tree_start(struct recorder *recorder);

/* `above` is the caller's hash, or under a label that label's index. So the buckets that a log will
 * need are known before any node is read. */
static inline uint32_t tree_hash(uint32_t above, uint64_t function) {
  function += function >> DP_VARIANT_SHIFT;
  return (uint32_t)((function + ((uint64_t)above << 20) + above) * HASH_FACTOR >> 32);
}

static inline struct dp_node **tree_bucket(const struct recorder *recorder, uint32_t hash) {
  return &recorder->buckets[hash & recorder->bucket_mask];
}

static inline struct dp_node *tree_find(const struct recorder *recorder, uint32_t hash,
                                        uint32_t parent, uint64_t function) {
  struct dp_node *node = *tree_bucket(recorder, hash);
  while (LIKELY(node) && UNLIKELY(node->function != function || node->parent != parent))
    node = node->next_in_bucket;
  return node;
}

struct dp_node *tree_add(struct recorder *recorder, const struct dp_node *caller,
                         uint64_t function);

/* The node for a call of `function` by the top frame, whose node is `caller`. NULL if memory has
 * run out. */
static inline struct dp_node *tree_callee(struct recorder *recorder, const struct dp_node *caller,
                                          uint64_t function) {
  uint32_t above = caller->scope == caller->index ? caller->hash : caller->scope;
  struct dp_node *node = tree_find(recorder, tree_hash(above, function), caller->scope, function);
  return LIKELY(node) ? node : tree_add(recorder, caller, function);
}

/* Puts the node on the invocation's list, after its calls or ticks have grown. */
static inline void tree_touch(struct recorder *recorder, struct dp_node *node) {
  if (!node->next_touched) {
    node->next_touched = recorder->touched;
    recorder->touched = node;
  }
}

/* One call that has no frame. */
static inline void tree_count(struct recorder *recorder, struct dp_node *node) {
  node->calls++;
  recorder->counted++;
  tree_touch(recorder, node);
}

/* What the invocation has added to it. */
static inline struct dp_cell tree_unsettled(const struct dp_node *node) {
  return (struct dp_cell){node->calls - node->banded_calls, node->ticks - node->banded_ticks,
                          (uint32_t)node->timed_calls - node->banded_timed_calls};
}

static inline bool tree_is_work(const struct dp_node *node) {
  return node->function % (1UL << DP_VARIANT_SHIFT) == DP_WORK_FUNCTION;
}

/* Whether the node hangs under a label, and so stands for calls at any depth. */
static inline bool tree_is_flat(const struct dp_node *node) { return node->scope == node->parent; }

static inline bool tree_is_untraced(const struct dp_node *node) {
  return node->function >> DP_UNTRACED_BIT;
}

/* NULL for DP_BANDS, or if memory has run out. */
struct dp_cell *tree_cell(struct recorder *recorder, const struct dp_node *node, uint32_t band);

/* Adds what the invocation spent in each touched node to the band's tree, or to none for DP_BANDS.
 * Gives the number of timed calls. */
uint64_t tree_settle(struct recorder *recorder, uint32_t band);
