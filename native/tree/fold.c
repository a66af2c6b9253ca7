#include "tree/fold.h"

#include "tree/blocks.h"

#define MOST_SKIPPED 32
#define EVENTS_IN_TRIAL 8192
#define MOST_FAILURES 64

static inline uint64_t mix(uint64_t first, uint64_t second, uint64_t salt) {
  __uint128_t product = (__uint128_t)(first ^ HASH_FACTOR * (2 * salt + 1)) *
                        (second ^ 0xbf58476d1ce4e5b9 * (2 * salt + 3));
  return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* Each frame's key is a hash of the whole shadow stack up to it. */
static void renew_keys(struct recorder *recorder) {
  for (struct frame *frame = recorder->frames + recorder->unchanged + 1; frame <= recorder->top;
       frame++) {
    uint64_t node =
        (uint64_t)frame->node->index << 2 | (uint64_t)frame->timed << 1 | !frame->stack.id;
    frame->key = mix(frame[-1].key + node, frame->cfa, 0) + mix(frame->returns_to, frame->tail, 1) +
                 mix(frame->entry, node, 2);
  }
}

NOT_INLINED static uint64_t hash_short_block(const struct dp_event *events, ptrdiff_t count) {
  uint64_t hash = 0;
  for (ptrdiff_t i = 0; i < count; i++)
    hash += mix(events[i].head, events[i].detail, (uint64_t)i);
  return hash;
}

INLINED uint64_t hash_block(const struct dp_event *events, const struct dp_event *end) {
  if (UNLIKELY(events + DP_BLOCK_EVENTS > end))
    return hash_short_block(events, end - events);
  uint64_t hash = 0;
#pragma GCC unroll 16
  for (uint64_t i = 0; i < DP_BLOCK_EVENTS; i++) {
    hash += mix(events[i].head, events[i].detail, i);
    __asm__("" : "+r"(hash)); /* or the compiler keeps all the products, and spills them */
  }
  return hash;
}

/* Blocks that have been counted without touching the shadow stack. */
struct skipped {
  uint32_t count;
  const struct block *blocks[MOST_SKIPPED];
};

/* Each frame comes from the last block that changed it. */
static void catch_up(struct recorder *recorder, struct skipped *skipped) {
  if (!skipped->count)
    return;
  const struct block *last = skipped->blocks[skipped->count - 1];
  uint64_t depth = last->unchanged + last->frame_count;
  recorder->top = recorder->frames + depth;
  while (skipped->count) {
    const struct block *block = skipped->blocks[--skipped->count];
    for (; depth > block->unchanged; depth--) {
      struct frame *frame = recorder->frames + depth;
      frame->call = block_frames(block)[depth - block->unchanged - 1];
      frame->node->place = (uint32_t)place_of(frame->cfa);
    }
  }
}

INLINED void count_block(struct recorder *recorder, const struct block_slot *slot, uint32_t index,
                         struct block_pages *pages, uint32_t band) {
  struct dp_block_counts *page = pages->pages[index / DP_PAGE_BLOCKS];
  if (UNLIKELY(!page) && !(page = blocks_new_page(recorder, band, index)))
    return;
  recorder->counted += slot->call_count;
  if (band == DP_BANDS && !slot->block->unbanded++) {
    slot->block->next_touched = recorder->blocks->touched;
    recorder->blocks->touched = slot->block;
  }
  page->counts[index % DP_PAGE_BLOCKS]++;
}

NOT_INLINED static void repeat_effects(struct recorder *recorder, const struct block *block,
                                       const struct dp_event *events) {
  const struct effect *effect = block_effects(block), *end = effect + block->effect_count;
  for (; effect < end; effect++)
    replay_effect(recorder, effect->node, effect->kind, events + effect->position);
}

NOT_INLINED static const struct dp_event *play(struct recorder *recorder, uint64_t key,
                                               const struct dp_event *first,
                                               const struct dp_event *end) {
  struct outcome *outcome = blocks_want(recorder, key);
  const struct dp_event *stop = end - first > DP_BLOCK_EVENTS ? first + DP_BLOCK_EVENTS : end;
  recorder->unchanged = frames_depth(recorder);
  stop = replay(recorder, first, stop, end, outcome);
  renew_keys(recorder);
  if (outcome && !recorder->failed)
    blocks_learn(recorder, key, (uint64_t)(stop - first));
  return stop;
}

static void fold_events(struct recorder *recorder, const struct dp_event *event,
                        const struct dp_event *end, uint32_t band, bool to_root) {
  struct block_pages *pages = blocks_pages(recorder, band);
  struct skipped skipped;
  skipped.count = 0;
  /* Relaxed: a log with events of a module that has moved was written after the move. */
  uint64_t moves = __atomic_load_n(&code_maps_moved, __ATOMIC_RELAXED);
  if (UNLIKELY(recorder->frames[0].key != moves)) {
    recorder->frames[0].key = moves;
    recorder->unchanged = 0;
  }
  renew_keys(recorder);
  /* Each block is hashed before the one in front of it is counted. Where speculative store bypass
   * is disabled, as in most virtual machines, no load runs until all earlier stores have addresses.
   */
  uint64_t key = (hash_block(event, end) + recorder->top->key) | 1;
  while (event < end) {
    uint32_t index = *blocks_find(recorder->blocks, key);
    const struct block_slot *slot = &recorder->blocks->slots[index];
    if (UNLIKELY(!index || !pages)) {
      catch_up(recorder, &skipped);
      event = play(recorder, key, event, end);
      recorder->blocks->trial.misses++;
      key = (hash_block(event, end) + recorder->top->key) | 1;
      continue;
    }
    const struct dp_event *next = event + DP_BLOCK_EVENTS;
    if (UNLIKELY(slot->length != DP_BLOCK_EVENTS)) {
      next = event + slot->length;
      __asm__ volatile("" : "+r"(next)); /* a branch, so that hashing need not wait for the slot */
    }
    key = (hash_block(next, end) + slot->next_key) | 1;
    count_block(recorder, slot, index, pages, band);
    if (slot->effect_count)
      repeat_effects(recorder, slot->block, event);
    if (UNLIKELY(skipped.count == MOST_SKIPPED))
      catch_up(recorder, &skipped);
    skipped.blocks[skipped.count++] = slot->block;
    event = next;
  }
  if (to_root)
    recorder->top = recorder->frames + 1;
  else
    catch_up(recorder, &skipped);
}

/* A program that does not repeat itself is better off without looking for blocks. After each trial
 * that shows this, it goes without them for longer. */
static void fold_either_way(struct recorder *recorder, const struct dp_event *first,
                            const struct dp_event *end, uint32_t band, bool to_root) {
  struct trial *trial = &recorder->blocks->trial;
  if (UNLIKELY(trial->events_to_play > 0)) {
    trial->events_to_play -= end - first;
    replay_all(recorder, first, end);
    recorder->top = to_root ? recorder->frames + 1 : recorder->top;
    renew_keys(recorder);
    return;
  }
  fold_events(recorder, first, end, band, to_root);
  if (LIKELY((trial->events += end - first) < EVENTS_IN_TRIAL))
    return;
  bool failed = trial->misses * DP_BLOCK_EVENTS > trial->events / 2;
  int64_t failures = failed ? trial->failures + (trial->failures < MOST_FAILURES) : 0;
  *trial = (struct trial){.failures = failures, .events_to_play = failures / 2 * EVENTS_IN_TRIAL};
}

OFF_THE_CLOCK void fold(struct recorder *recorder, uint32_t band, bool to_root) {
  struct dp_event *first = recorder->log->events;
  const struct dp_event *end = log_end(recorder->log);
  uint64_t since = recorder->folded_at;
  recorder->folded_at = recorder_now(recorder);
  if (first == end || log_is_inherited(recorder->log))
    return;
  recorder->unwritten = 0;
  if (recorder->top > recorder->frames)
    fold_either_way(recorder, first, end, band, to_root);
  else /* hooks that a signal had paused, of an invocation that is over */
    for (const struct dp_event *event = first; event < end; event++)
      recorder->unwritten += !event->head;
  recorder->unchanged = frames_depth(recorder);
  if (UNLIKELY(recorder->folded_at - since >=
               (uint64_t)(end - first) / 2 * timing.long_call + timing.long_call))
    timing_forgive(first, end);
  log_empty(recorder, first, end, recorder->unwritten);
  fold_publish(recorder);
}
