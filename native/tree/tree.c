#include "tree/tree.h"

#include "base/memory.h"
#include "base/system.h"
#include "patch/modules.h"

#define FIRST_BUCKETS 256
#define MOST_BUCKETS (1UL << 24)

static struct dp_node **bucket(const struct recorder *recorder, uint32_t parent,
                               uint64_t function) {
  uint64_t hash = (function * TREE_HASH_FACTOR >> TREE_HASH_SHIFT) + parent * sizeof(void *);
  return &recorder->buckets[(hash & recorder->bucket_mask) / sizeof(void *)];
}

static struct dp_node *find(const struct recorder *recorder, uint32_t parent, uint64_t function) {
  struct dp_node *node = *bucket(recorder, parent, function);
  while (node && (node->function != function || node->parent != parent))
    node = node->next_in_bucket;
  return node;
}

static void insert(struct recorder *recorder, struct dp_node *node) {
  struct dp_node **first = bucket(recorder, node->parent, node->function);
  node->next_in_bucket = *first;
  SIGNAL_FENCE();
  *first = node;
}

/* The table stays at most a quarter full: a collision costs a mispredicted branch on every call. */
static bool grow_buckets(struct recorder *recorder) {
  uint64_t count = recorder->bucket_mask / sizeof(void *) + 1;
  if (recorder->node_count < count / 4 || count == MOST_BUCKETS)
    return true;
  struct dp_node **old = recorder->buckets, **grown = memory_take(2 * count * sizeof(void *));
  if (!grown)
    return false;
  uint64_t mask = signals_block();
  recorder->buckets = grown;
  recorder->bucket_mask = (2 * count - 1) * sizeof(void *);
  for (uint64_t i = 0; i < count; i++)
    for (struct dp_node *node = old[i], *next = NULL; node; node = next) {
      next = node->next_in_bucket;
      insert(recorder, node);
    }
  memory_give_back(old, count * sizeof(void *));
  signals_restore(mask);
  return true;
}

/* The caller sets `kind` last: until then deepprof skips the node. */
static struct dp_node *append(struct recorder *recorder, uint32_t parent) {
  struct list *list = &recorder->nodes;
  struct dp_node *node = list_append(list, &recorder->shared->newest_nodes, sizeof *node);
  if (!node)
    return NULL;
  uint32_t index = list->older_count + list->chunk->count - 1;
  if (index == 0 || index / DP_PAGE_CELLS != (recorder->node_count - 1) / DP_PAGE_CELLS)
    recorder->newest_cell_table = memory_take((DP_BANDS + 1) * sizeof(void *));
  SIGNAL_FENCE();
  recorder->node_count = index + 1;
  node->index = node->scope = index;
  node->parent = parent;
  node->successor = node;
  node->frame_bytes = FRAME_UNMEASURED;
  node->cells = recorder->newest_cell_table;
  return node->cells ? node : NULL;
}

bool tree_start(struct recorder *recorder) {
  recorder->buckets = memory_take(FIRST_BUCKETS * sizeof(void *));
  recorder->bucket_mask = (FIRST_BUCKETS - 1) * sizeof(void *);
  recorder->touched = recorder->frames[0].node = append(recorder, 0);
  recorder->entered = recorder->expected = recorder->touched;
  return recorder->buckets && recorder->touched;
}

/* Hidden calls have a label under the node that hides them, whose time their hooks add to. The
 * other labels are one to a root. */
static struct dp_node *label(struct recorder *recorder, const struct dp_node *above,
                             enum dp_node_kind kind) {
  struct dp_node **shared = &above->root->labels[kind];
  if (kind == DP_NODE_HIDDEN || !*shared) {
    *shared = append(recorder, kind == DP_NODE_HIDDEN ? above->index : above->root->node->index);
    if (*shared)
      (*shared)->kind = (uint16_t)kind;
  }
  return *shared;
}

/* Under which label the callees of a new node go, if not under the node itself. */
static enum dp_node_kind limit_below(const struct dp_node *node, bool excluded) {
  if (excluded || node->depth >= settings.depth || tree_is_twin(node))
    return DP_NODE_HIDDEN;
  return node->depth >= settings.depth_limit ? DP_NODE_PAST_DEPTH : DP_NODE_CALL;
}

OFF_THE_CLOCK static struct dp_node *create(struct recorder *recorder, const struct dp_node *caller,
                                            uint32_t parent, uint64_t function, uintptr_t sled) {
  struct dp_node *node = grow_buckets(recorder) ? append(recorder, parent) : NULL;
  if (!node)
    return NULL;
  const struct dp_sled *planned = module_entry_before(module_at(sled), sled);
  bool excluded = planned && (planned->role & DP_ROLE_EXCLUDED) && parent,
       flat = parent != caller->index;
  /* A call that never returns may be the function's last instruction, hence the 1. */
  if (planned && planned->extent > SLED_RETURN_OFFSET)
    node->extent = planned->extent - SLED_RETURN_OFFSET + 1;
  node->function = function;
  node->caller = caller;
  node->timed = !flat && !excluded;
  node->countdown = node->timed ? 0 : INT32_MAX;
  node->depth = parent ? caller->depth + 1 : 0;
  node->root = parent ? caller->root : memory_take(sizeof *node->root);
  if (!node->root)
    return NULL;
  if (!parent)
    node->root->node = node;
  SIGNAL_FENCE();
  node->kind = DP_NODE_CALL;

  enum dp_node_kind limit = limit_below(node, excluded);
  if (flat) {
    node->scope = parent;
  } else if (limit != DP_NODE_CALL) {
    const struct dp_node *scope = label(recorder, node, limit);
    if (!scope)
      return NULL;
    node->scope = scope->index;
  }
  insert(recorder, node);
  return node;
}

struct dp_node *tree_callee(struct recorder *recorder, const struct dp_node *caller,
                            uint64_t function, uintptr_t sled) {
  uint32_t parent = caller->scope;
  struct dp_node *node = find(recorder, parent, function);
  if (node)
    return node;
  if (parent && parent == caller->index &&
      (recorder->node_count > settings.path_limit || channel_nearly_full())) {
    node = recorder_needs(recorder, label(recorder, caller, DP_NODE_PAST_PATHS));
    if (!node)
      return NULL;
    parent = node->index;
    node = find(recorder, parent, function);
    if (node)
      return node;
  }
  uint64_t began = clock_ticks();
  node = recorder_needs(recorder, create(recorder, caller, parent, function, sled));
  recorder_discount(recorder, began);
  return node;
}

static struct dp_cells *new_cells(struct recorder *recorder, const struct dp_node *node,
                                  uint32_t band) {
  struct dp_cells *page =
      list_append(&recorder->cells, &recorder->shared->newest_cells, sizeof *page);
  if (recorder_needs(recorder, page)) {
    page->band = band;
    page->first_node = node->index / DP_PAGE_CELLS * DP_PAGE_CELLS;
    node->cells[band] = page;
  }
  return page;
}

uint64_t tree_settle(struct recorder *recorder, uint32_t band) {
  struct dp_node *end = recorder->frames[0].node, *node = recorder->touched;
  uint64_t timed = 0, untimed = 0;
  /* Each node's page is looked up before the previous node's stores, which would hold the loads
   * back. The column for DP_BANDS stays empty. */
  for (struct dp_cells *page = node->cells[band]; node != end;) {
    struct dp_node *next = node->next_touched;
    struct dp_cells *next_page = next->cells[band];
    uint64_t calls = node->calls - node->banded_calls, ticks = node->ticks - node->banded_ticks;
    uint32_t place = node->index % DP_PAGE_CELLS;
    untimed += node->countdown ? calls : 0;
    timed += node->countdown ? 0 : calls;
    recorder->touched = next;
    SIGNAL_FENCE();
    node->next_touched = NULL;
    node->banded_calls += calls;
    node->banded_ticks += ticks;
    if (!page && band < DP_BANDS)
      page = node->cells[band] ? node->cells[band] : new_cells(recorder, node, band);
    if (page) {
      page->cells[place].calls += calls;
      page->cells[place].ticks += ticks;
    }
    node = next;
    page = next_page;
  }
  return (timed * settings.timed_cost + untimed * settings.counted_cost) / DP_FIXED;
}
