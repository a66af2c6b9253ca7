#include "tree/blocks.h"

#include "base/memory.h"

#define FIRST_SLOTS 16
#define SPARSENESS 8
#define BLOCKS_OF_ANY_TREE 64
#define BLOCKS_FOR_NODE 8

/* The table stays at most an eighth full: a collision costs a mispredicted branch. */
static bool make_room(struct blocks *blocks, uint64_t room) {
  struct block_slot *slots = memory_take(room * sizeof *slots);
  uint16_t *table = memory_take(SPARSENESS * room * sizeof *table);
  if (!slots || !table)
    return false;
  for (uint32_t i = 0; i < blocks->count; i++)
    slots[i] = blocks->slots[i];
  memory_give_back(blocks->slots, blocks->count * sizeof *slots);
  blocks->slots = slots;
  blocks->table = table;
  blocks->mask = SPARSENESS * room - 1;
  for (uint32_t i = 1; i < blocks->count; i++)
    *blocks_find(blocks, slots[i].key) = (uint16_t)i;
  return true;
}

static struct dp_block *add_shared(struct recorder *recorder) {
  return recorder_needs(recorder,
                        list_append(&recorder->blocks->list, &recorder->shared->newest_blocks,
                                    sizeof(struct dp_block)));
}

bool blocks_start(struct recorder *recorder) {
  recorder->blocks = memory_take(sizeof *recorder->blocks);
  if (!recorder->blocks || !make_room(recorder->blocks, FIRST_SLOTS) || !add_shared(recorder))
    return false;
  recorder->blocks->count = 1;
  return true;
}

struct outcome *blocks_want(struct recorder *recorder, uint64_t key) {
  struct blocks *blocks = recorder->blocks;
  uint16_t *seen = &blocks->seen[(key >> 48) % SEEN_BLOCKS], before = *seen;
  *seen = (uint16_t)(key >> 32);
  if (before != *seen || blocks->count == MOST_BLOCKS ||
      blocks->count >= BLOCKS_OF_ANY_TREE + (uint64_t)BLOCKS_FOR_NODE * recorder->node_count ||
      channel_nearly_full())
    return NULL;
  blocks->outcome.repeatable = true;
  blocks->outcome.effect_count = 0;
  return &blocks->outcome;
}

NOT_INLINED struct dp_block_counts *blocks_new_page(struct recorder *recorder, uint32_t band,
                                                    uint32_t index) {
  struct blocks *blocks = recorder->blocks;
  struct dp_block_counts *page =
      list_append(&blocks->counts, &recorder->shared->newest_block_counts, sizeof *page);
  if (!recorder_needs(recorder, page))
    return NULL;
  page->band = band;
  page->first_block = index / DP_PAGE_BLOCKS * DP_PAGE_BLOCKS;
  (band < DP_BANDS ? blocks->by_band[band] : &blocks->unbanded)->pages[index / DP_PAGE_BLOCKS] =
      page;
  return page;
}

static uint8_t copy_effects(const struct outcome *outcome, struct effect *to, bool counts) {
  uint8_t count = 0;
  for (uint32_t i = 0; i < outcome->effect_count; i++)
    if ((outcome->effects[i].kind == EFFECT_COUNT) == counts)
      to[count++] = outcome->effects[i];
  return count;
}

NOT_INLINED void blocks_learn(struct recorder *recorder, uint64_t key, uint64_t length) {
  struct blocks *blocks = recorder->blocks;
  const struct outcome *outcome = &blocks->outcome;
  uint64_t frame_count = frames_depth(recorder) - recorder->unchanged;
  bool full = SPARSENESS * blocks->count > blocks->mask;
  if (!outcome->repeatable || (full && !make_room(blocks, 2UL * blocks->count)))
    return;
  struct block *block = memory_take(sizeof *block + outcome->effect_count * sizeof(struct effect) +
                                    frame_count * sizeof(struct call));
  struct dp_block *shared = block ? add_shared(recorder) : NULL;
  if (!shared)
    return;

  struct effect *effects = (struct effect *)block_effects(block);
  block->effect_count = copy_effects(outcome, effects, false);
  block->call_count = copy_effects(outcome, effects + block->effect_count, true);
  for (uint32_t i = 0; i < block->call_count; i++)
    shared->nodes[i] = effects[block->effect_count + i].node->index;
  block->unchanged = (uint32_t)recorder->unchanged;
  block->frame_count = (uint8_t)frame_count;
  for (uint64_t i = 0; i < frame_count; i++)
    ((struct call *)block_frames(block))[i] = recorder->frames[block->unchanged + 1 + i].call;
  *blocks_find(blocks, key) = (uint16_t)blocks->count;
  blocks->slots[blocks->count++] = (struct block_slot){
      .key = key,
      .next_key = recorder->top->key,
      .block = block,
      .length = (uint8_t)length,
      .call_count = block->call_count,
      .effect_count = block->effect_count,
  };
}

struct block_pages *blocks_pages(struct recorder *recorder, uint32_t band) {
  if (band == DP_BANDS)
    return &recorder->blocks->unbanded;
  struct block_pages **pages = &recorder->blocks->by_band[band];
  if (UNLIKELY(!*pages))
    *pages = recorder_needs(recorder, memory_take(sizeof **pages));
  return *pages;
}

void blocks_settle(struct recorder *recorder, uint32_t band) {
  for (struct block *block = recorder->blocks->touched; block; block = block->next_touched) {
    const struct effect *counts = block_effects(block) + block->effect_count;
    for (uint32_t i = 0; i < block->call_count; i++) {
      struct dp_cell *cell = tree_cell(recorder, counts[i].node, band);
      if (cell)
        cell->calls += block->unbanded;
    }
    block->unbanded = 0;
  }
  recorder->blocks->touched = NULL;
}
