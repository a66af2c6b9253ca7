#include "tree/tree.h"

#include "base/memory.h"
#include "base/system.h"
#include "patch/plans.h"

#define FIRST_BUCKETS 128
#define FETCHED_AHEAD 64
#define MOST_BUCKETS (1UL << 24)

static void insert(struct recorder *recorder, struct dp_node *node) {
  struct dp_node **first = tree_bucket(recorder, node->hash);
  node->next_in_bucket = *first;
  *first = node;
}

/* The table stays at most a quarter full: a collision costs a mispredicted branch on every call. */
static bool grow_buckets(struct recorder *recorder) {
  uint64_t count = recorder->bucket_mask + 1;
  if (recorder->node_count < count / 4 || count == MOST_BUCKETS)
    return true;
  struct dp_node **old = recorder->buckets, **grown = memory_take(2 * count * sizeof(void *));
  if (!grown)
    return false;
  recorder->buckets = grown;
  recorder->bucket_mask = 2 * count - 1;
  for (uint64_t i = 0; i < count; i++) {
    __builtin_prefetch(old[(i + FETCHED_AHEAD) & (count - 1)]);
    for (struct dp_node *node = old[i], *next = NULL; node; node = next) {
      next = node->next_in_bucket;
      insert(recorder, node);
    }
  }
  memory_give_back(old, count * sizeof(void *));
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
    recorder->newest_cell_table = memory_take(DP_BANDS * sizeof(void *));
  recorder->node_count = index + 1;
  node->index = node->scope = index;
  node->parent = parent;
  node->cells = recorder->newest_cell_table;
  return node->cells ? node : NULL;
}

bool tree_start(struct recorder *recorder) {
  recorder->buckets = memory_take(FIRST_BUCKETS * sizeof(void *));
  recorder->bucket_mask = FIRST_BUCKETS - 1;
  recorder->touched = recorder->frames[0].node = append(recorder, 0);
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
      (*shared)->kind = (uint8_t)kind;
  }
  return *shared;
}

/* Under which label the callees of a new node go, if not under the node itself. */
static enum dp_node_kind limit_below(const struct dp_node *node, uint64_t depth, bool excluded) {
  if (excluded || depth >= settings.depth || tree_is_untraced(node))
    return DP_NODE_HIDDEN;
  return depth >= settings.depth_limit ? DP_NODE_PAST_DEPTH : DP_NODE_CALL;
}

static struct dp_node *create(struct recorder *recorder, const struct dp_node *caller,
                              uint32_t parent, uint64_t function) {
  struct dp_node *node = grow_buckets(recorder) ? append(recorder, parent) : NULL;
  if (!node)
    return NULL;
  const struct dp_sled *planned =
      plans_entry((uint32_t)(function >> 32) % DP_MAX_MODULES, (uint32_t)function);
  bool excluded = planned && (planned->role & DP_ROLE_EXCLUDED) && parent,
       flat = parent != caller->index;
  node->extent = planned ? planned->extent : 0;
  node->leaving = planned ? planned->leaving : 0;
  node->function = function;
  node->excluded = excluded;
  node->timed = !flat && !excluded;
  node->hash = tree_hash(flat ? parent : caller->hash, function);
  node->root = parent ? caller->root : memory_take(sizeof *node->root);
  if (!node->root)
    return NULL;
  if (!parent)
    node->root->node = node;
  SIGNAL_FENCE();
  node->kind = DP_NODE_CALL;

  enum dp_node_kind limit =
      limit_below(node, (uint64_t)(recorder->top - recorder->frames), excluded);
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

NOT_INLINED struct dp_node *tree_add(struct recorder *recorder, const struct dp_node *caller,
                                     uint64_t function) {
  uint32_t parent = caller->scope;
  if (parent && parent == caller->index &&
      (recorder->node_count > settings.path_limit || channel_nearly_full())) {
    struct dp_node *node = recorder_needs(recorder, label(recorder, caller, DP_NODE_PAST_PATHS));
    if (!node)
      return NULL;
    parent = node->index;
    node = tree_find(recorder, tree_hash(parent, function), parent, function);
    if (node)
      return node;
  }
  return recorder_needs(recorder, create(recorder, caller, parent, function));
}

NOT_INLINED static struct dp_cells *new_cells(struct recorder *recorder, const struct dp_node *node,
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

struct dp_cell *tree_cell(struct recorder *recorder, const struct dp_node *node, uint32_t band) {
  if (band == DP_BANDS)
    return NULL;
  struct dp_cells *page =
      LIKELY(node->cells[band]) ? node->cells[band] : new_cells(recorder, node, band);
  return page ? &page->cells[node->index % DP_PAGE_CELLS] : NULL;
}

uint64_t tree_settle(struct recorder *recorder, uint32_t band) {
  struct dp_node *end = recorder->frames[0].node, *next = NULL;
  uint64_t all_timed = 0;
  for (struct dp_node *node = recorder->touched; node != end; node = next) {
    struct dp_cell *cell = tree_cell(recorder, node, band);
    struct dp_cell added = tree_unsettled(node);
    if (cell) {
      cell->calls += added.calls;
      cell->ticks += added.ticks;
      cell->timed_calls += added.timed_calls;
    }
    all_timed += added.timed_calls;
    node->banded_calls = node->calls;
    node->banded_ticks = node->ticks;
    node->banded_timed_calls = (uint32_t)node->timed_calls;
    next = node->next_touched;
    node->next_touched = NULL;
  }
  recorder->touched = end;
  return all_timed;
}
