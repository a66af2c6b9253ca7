/* A recorder's tree of paths. */
#pragma once

#include "patch/memo.h"
#include "tree/recorder.h"

/* The factor fits in an instruction. The hash is masked to give a bucket's offset in bytes. */
#define TREE_HASH_FACTOR 0x61c88647
#define TREE_HASH_SHIFT 21

/* `frame_bytes` of a function whose stack frame has not been measured: no real one is this small.
 */
#define FRAME_UNMEASURED 1

struct keeper;

/* What a recorder keeps for one root. */
struct root {
  struct dp_band *bands[DP_BANDS];
  struct dp_node *node;
  struct dp_node *labels[DP_NODE_PAST_PATHS + 1];
  struct keeper *keepers;
};

bool tree_start(struct recorder *recorder);

/* The node for a call of `function`, whose entry sled is at `sled`. NULL if memory has run out. */
struct dp_node *tree_callee(struct recorder *recorder, const struct dp_node *caller,
                            uint64_t function, uintptr_t sled);

/* Whether the node hangs under a label, and so stands for calls at any depth. */
static inline bool tree_is_flat(const struct dp_node *node) { return node->scope == node->parent; }

static inline bool tree_is_twin(const struct dp_node *node) {
  return node->function >> DP_ALONE_BIT;
}

/* Adds what the invocation spent in each node to the band's tree, or to none for DP_BANDS. Gives
 * roughly the ticks that its hooks took. */
uint64_t tree_settle(struct recorder *recorder, uint32_t band);
