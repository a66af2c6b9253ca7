/* The fold's memory: what a block of events did, the last time that it met this shadow stack.
 *
 * Programs repeat themselves, so most blocks are only counted. deepprof multiplies the counts out.
 * A block is learnt when it comes a second time, and never forgotten. Past a limit, which grows
 * with the tree, new ones are played event by event. */
#pragma once

#include "tree/replay.h"

/* Followed by its effects, the counts last, and then the frames that it leaves above `unchanged`.
 */
struct block {
  struct block *next_touched;
  uint64_t unbanded; /* times that it has come in this invocation */
  uint32_t unchanged;
  uint8_t frame_count, effect_count, call_count;
};

/* What counting a block needs, on one cache line. */
struct block_slot {
  uint64_t key;      /* a hash of the shadow stack and the events; never 0 */
  uint64_t next_key; /* of the shadow stack that it leaves */
  struct block *block;
  uint8_t length; /* events: it stops before a record that does not fit */
  uint8_t call_count;
  uint8_t effect_count; /* without the counts */
};

#define MOST_BLOCKS 8192
#define SEEN_BLOCKS 1024

/* By the blocks' indices over DP_PAGE_BLOCKS. */
struct block_pages {
  struct dp_block_counts *pages[MOST_BLOCKS / DP_PAGE_BLOCKS];
};

struct blocks {
  struct block_slot
      *slots;      /* in the order of learning, which is often the order of use; slot 0 is none */
  uint16_t *table; /* of indices into them */
  uint64_t mask;
  uint32_t count;
  struct trial {
    int64_t events, misses, failures, events_to_play;
  } trial;
  struct block *touched;
  struct list list, counts;
  struct block_pages unbanded, *by_band[DP_BANDS];
  uint16_t seen[SEEN_BLOCKS];
  struct outcome outcome;
};

bool blocks_start(struct recorder *recorder);

/* Where the table has the slot with this key, or else 0. */
INLINED uint16_t *blocks_find(const struct blocks *blocks, uint64_t key) {
  uint64_t at = key >> 40;
  while (UNLIKELY(blocks->slots[blocks->table[at & blocks->mask]].key != key) &&
         blocks->table[at & blocks->mask])
    at++;
  return &blocks->table[at & blocks->mask];
}

static inline const struct effect *block_effects(const struct block *block) {
  return (const struct effect *)(block + 1);
}

static inline const struct call *block_frames(const struct block *block) {
  return (const struct call *)(block_effects(block) + block->effect_count + block->call_count);
}

/* For a key that is not there: where to put the outcome of playing it, or NULL not to learn it. */
struct outcome *blocks_want(struct recorder *recorder, uint64_t key);

/* Learns the outcome, and the shadow stack as it is now. */
void blocks_learn(struct recorder *recorder, uint64_t key, uint64_t length);

/* Where a band's blocks are counted. Those of DP_BANDS are also `touched`, until blocks_settle. */
struct block_pages *blocks_pages(struct recorder *recorder, uint32_t band);
struct dp_block_counts *blocks_new_page(struct recorder *recorder, uint32_t band, uint32_t index);

/* Adds the calls of the touched blocks to the band's cells, or to none for DP_BANDS. */
void blocks_settle(struct recorder *recorder, uint32_t band);
