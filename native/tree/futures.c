#include "tree/futures.h"

#include "base/memory.h"
#include "patch/modules.h"
#include "tree/blocks.h"
#include "tree/invocation.h"
#include "tree/requests.h"
#include "tree/values.h"

#define FUTURES 65536
#define MOST_TRIES 32
#define MOST_NAPS 100
#define FIRST_SHARES 16
#define MOST_SHARES 16384
#define MOST_SHARE_BYTES (64UL << 20)
#define RUST_FIRST_SUSPENDED 3

/* What one poll has added to one node. */
struct share {
  struct dp_node *node;
  struct dp_recorder *owner;
  struct dp_cell added;
};

/* Only the holder of `lock` changes it. A coroutine can be resumed before its last poll has
 * returned, and then has a new `poller`. */
struct future {
  uintptr_t address; /* 0 in a free place */
  struct recorder *poller;
  uint64_t began, ticks;
  uint64_t since; /* when the latest poll ended, or began if it has not */
  struct share *shares;
  uint32_t count, capacity, request;
  bool lock, traced, has_all_shares;
};

static uint64_t share_bytes;

/* It gives up on a holder that a signal has paused, or that a fork has left behind. */
static bool lock(struct future *future) {
  /* Acquire: pairs with unlock. */
  for (int i = 0; __atomic_exchange_n(&future->lock, true, __ATOMIC_ACQUIRE); i++) {
    if (i == MOST_NAPS)
      return false;
    sleep_ns(1);
  }
  return true;
}

static void unlock(struct future *future) {
  __atomic_store_n(&future->lock, false, __ATOMIC_RELEASE);
}

static struct future *table(void) {
  /* Acquire and release: the table is zeroed before another thread finds it. */
  struct future *known = __atomic_load_n(&channel_process->futures, __ATOMIC_ACQUIRE);
  struct future *made = known ? NULL : memory_take(FUTURES * sizeof *made);
  return made && __atomic_compare_exchange_n(&channel_process->futures, &known, made, false,
                                             __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)
             ? made
             : known;
}

/* Gives it locked. Failing a free place, a new one takes that of the one that has waited longest:
 * nothing tells when a future is dropped. */
static struct future *find(uintptr_t address, bool is_new) {
  struct future *futures = table(), *best = NULL;
  for (uint64_t i = 0; futures && i < MOST_TRIES; i++) {
    struct future *future = &futures[((address * HASH_FACTOR >> 32) + i) % FUTURES];
    if (future->address == address && lock(future)) {
      if (future->address == address)
        return future;
      unlock(future);
    }
    if (is_new && !future->poller && (!best || future->since < best->since))
      best = future;
  }
  if (!best || !lock(best))
    return NULL;
  if (!best->poller)
    return best;
  unlock(best);
  return find(address, is_new);
}

static void renew(struct future *future, uintptr_t address) {
  requests_release(future->request);
  future->address = address;
  future->poller = NULL;
  future->began = future->ticks = future->since = future->count = future->request = 0;
  future->has_all_shares = true;
}

static bool is_suspended(const struct poll *poll, const struct dp_subject *subject, uintptr_t at) {
  uint64_t word = 0;
  if (subject->polling == DP_POLLING_RUST)
    return *(const uint8_t *)at >= RUST_FIRST_SUSPENDED;
  return values_load(at, sizeof word, &word) && word == poll->resume;
}

NOT_INLINED enum poll_kind futures_take(struct recorder *recorder,
                                        const struct registers *registers, uintptr_t entry) {
  const struct dp_subject *subject = recorder->subject;
  struct poll *poll = &recorder->poll;
  *poll = (struct poll){.resume = subject->resume ? module_at(entry)->bias + subject->resume : 0};
  uint64_t address = 0, state = 0;
  if (subject->polling == DP_POLLING_RAMP)
    return POLL_FIRST;
  if (!values_word(&subject->future, registers, &address) || !values_load(address, 1, &state))
    return POLL_UNWANTED;
  bool is_rust = subject->polling == DP_POLLING_RUST, first = is_rust && !state;
  if (!first && !is_suspended(poll, subject, address))
    return POLL_UNWANTED;
  struct future *future = first ? NULL : find(address, false);
  if (!future && !first && is_rust)
    return POLL_UNWANTED; /* it began before the recording did */
  if (!future && subject->polling == DP_POLLING_RESUME)
    channel_fault(DP_FAULT_POLL_UNJOINED, 0);
  first = !future;
  if (first && !(future = find(address, true)))
    return POLL_UNWANTED;
  if (first) {
    renew(future, address);
  } else {
    uint64_t now = clock_ticks(), passed = now > future->since ? now - future->since : 0;
    future->ticks += passed;
    future->since = now;
    poll->suspended_ticks = future->poller ? 0 : passed;
    poll->traced = future->traced;
  }
  future->poller = recorder;
  poll->future = future;
  unlock(future);
  return first ? POLL_FIRST : POLL_LATER;
}

void futures_abandon(struct recorder *recorder) {
  struct future *future = recorder->poll.future;
  if (future && lock(future)) {
    renew(future, 0);
    unlock(future);
  }
}

static void start(struct future *future, const struct recorder *recorder, uint64_t began) {
  future->began = future->since = began;
  future->traced = recorder->poll.traced;
  future->request = (uint32_t)recorder->request;
  requests_hold(future->request);
}

NOT_INLINED void futures_begin_poll(struct recorder *recorder, enum poll_kind kind) {
  struct poll *poll = &recorder->poll;
  struct dp_node *root = recorder->top->node;
  if (kind == POLL_FIRST) {
    poll->traced = !tree_is_untraced(root);
    recorder->request = poll->traced ? requests_make() : 0;
    /* Relaxed: a statistic. */
    __atomic_fetch_add(&channel_header->futures_unfinished, 1, __ATOMIC_RELAXED);
    if (poll->future)
      start(poll->future, recorder, clock_ticks());
    return;
  }
  requests_hold(recorder->request = poll->future->request);
  struct dp_node *gap = tree_callee(recorder, root, DP_SUSPENDED_FUNCTION);
  if (!gap)
    return;
  tree_count(recorder, gap);
  gap->timed_calls++;
  gap->ticks += poll->suspended_ticks;
  root->ticks += poll->suspended_ticks;
}

static void add_share(struct future *future, struct share share) {
  if (future->count == future->capacity) {
    uint32_t capacity = future->capacity ? 4 * future->capacity : FIRST_SHARES;
    size_t bytes = capacity * sizeof share;
    /* Relaxed: a budget, which guards no data. */
    bool fits = future->has_all_shares && capacity <= MOST_SHARES &&
                __atomic_add_fetch(&share_bytes, bytes, __ATOMIC_RELAXED) <= MOST_SHARE_BYTES;
    struct share *grown = fits ? memory_take(bytes) : NULL;
    if (!(future->has_all_shares = grown))
      return;
    for (uint32_t i = 0; i < future->count; i++)
      grown[i] = future->shares[i];
    future->shares = grown;
    future->capacity = capacity;
  }
  future->shares[future->count++] = share;
}

/* Relaxed: they are sums. If two threads each make a page, deepprof adds those up. */
static void add_to_band(struct share share, uint32_t band) {
  struct dp_cells **place = &share.node->cells[band];
  struct dp_cells *page = __atomic_load_n(place, __ATOMIC_ACQUIRE);
  if (!page) {
    uint64_t at = 0;
    struct dp_chunk *chunk = channel_take(sizeof *chunk + sizeof *page, &at);
    if (!chunk)
      return;
    page = (struct dp_cells *)(chunk + 1);
    page->band = band;
    page->first_node = share.node->index / DP_PAGE_CELLS * DP_PAGE_CELLS;
    chunk->count = chunk->capacity = 1;
    channel_link(&share.owner->newest_joined_cells, &chunk->older, at);
    __atomic_store_n(place, page, __ATOMIC_RELEASE); /* pairs with the load above */
  }
  struct dp_cell *cell = &page->cells[share.node->index % DP_PAGE_CELLS];
  __atomic_fetch_add(&cell->calls, share.added.calls, __ATOMIC_RELAXED);
  __atomic_fetch_add(&cell->ticks, share.added.ticks, __ATOMIC_RELAXED);
  __atomic_fetch_add(&cell->timed_calls, share.added.timed_calls, __ATOMIC_RELAXED);
}

static void give(struct future *future, struct share share, uint32_t band) {
  if (band == DP_BANDS)
    add_share(future, share);
  else
    add_to_band(share, band);
}

/* What this poll has added goes to the band, or for DP_BANDS to the future. */
static void hand_on(const struct recorder *recorder, struct future *future, uint32_t band) {
  for (struct dp_node *node = recorder->touched; node != recorder->frames[0].node;
       node = node->next_touched)
    give(future, (struct share){node, recorder->shared, tree_unsettled(node)}, band);
  for (const struct block *block = recorder->blocks->touched; block; block = block->next_touched)
    for (uint32_t i = 0; i < block->call_count; i++) {
      struct dp_node *node = block_effects(block)[block->effect_count + i].node;
      give(future, (struct share){node, recorder->shared, {.calls = block->unbanded}}, band);
    }
}

static void finish(struct recorder *recorder, struct root *root, struct future *future) {
  tree_count(recorder, root->node);
  /* Relaxed: a statistic. */
  __atomic_fetch_sub(&channel_header->futures_unfinished, 1, __ATOMIC_RELAXED);
  uint32_t band = invocation_count(recorder, root, future->ticks);
  if (!future->traced || band == DP_BANDS)
    return;
  struct dp_call whole = {future->began, future->ticks, root->node->index};
  timeline_clear(recorder, true);
  timeline_add(recorder, &whole);
  timeline_offer(recorder, root, &whole);
  if (!future->has_all_shares) {
    channel_fault(DP_FAULT_UNBANDED, 0);
    return;
  }
  for (uint32_t i = 0; i < future->count; i++)
    add_to_band(future->shares[i], band);
  hand_on(recorder, future, band);
}

/* The frame that the ramp has left suspended, locked; else NULL. */
static struct future *future_from_ramp(struct recorder *recorder, uint64_t began) {
  uint64_t address = 0;
  if (!recorder->at_exit || !values_word(&recorder->subject->future, recorder->at_exit, &address))
    return NULL;
  if (!is_suspended(&recorder->poll, recorder->subject, address) &&
      !(values_load(address, sizeof address, &address) &&
        is_suspended(&recorder->poll, recorder->subject, address)))
    return NULL;
  struct future *future = find(address, true);
  if (future) {
    renew(future, address);
    start(future, recorder, began);
    future->poller = recorder;
  }
  return future;
}

NOT_INLINED void futures_end_poll(struct recorder *recorder, struct root *root,
                                  const struct dp_call *call) {
  struct poll *poll = &recorder->poll;
  timeline_keep_part(recorder, call);
  struct future *future = poll->future ? poll->future : future_from_ramp(recorder, call->opened);
  if (!future) {
    finish(recorder, root,
           &(struct future){.began = call->opened,
                            .ticks = call->ticks,
                            .traced = poll->traced,
                            .has_all_shares = true});
    return;
  }
  if (poll->future && !lock(future))
    return;
  if (future->poller == recorder) {
    future->poller = NULL;
    future->ticks += call->ticks;
    future->since = call->opened + call->ticks + recorder->paused;
    /* After an exception the future may be gone. */
    if (!recorder->at_exit || !is_suspended(poll, recorder->subject, future->address)) {
      finish(recorder, root, future);
      renew(future, 0);
    } else if (future->traced) {
      hand_on(recorder, future, DP_BANDS);
    }
  }
  unlock(future);
}
