#include "tree/invocation.h"

#include "base/system.h"
#include "tree/blocks.h"
#include "tree/budget.h"
#include "tree/counting.h"
#include "tree/futures.h"
#include "tree/requests.h"
#include "tree/spans.h"
#include "tree/subjects.h"
#include "tree/tags.h"
#include "tree/timeline.h"

void invocation_leave_if_done(struct recorder *recorder) {
  if (!frames_empty(recorder) || recorder->suspended || !recorder->member.inside)
    return;
  monitor_leave(&recorder->member);
  bool burst_is_over = settings.budget && budget_charge(recorder->spent);
  recorder->spent = 0;
  if (settings.linger_ns && !burst_is_over)
    return;
  uint64_t began = budget_begin_chore();
  if (monitor_switch_off() && began)
    budget_charge_switching(budget_chore_ticks(began));
}

void invocation_begin(struct recorder *recorder, bool recorded) {
  recorder->inherited = recorder->resumed = false;
  recorder->subject = NULL;
  recorder->request = recorder->adoptions = 0;
  recorder->ticks_before = recorder->latest = recorder->note_count = 0;
  const uint8_t *tag = tags_current();
  if (tag[0] || recorder->tag[0])
    tags_copy(recorder->tag, tag);
  timeline_clear(recorder, recorded);
}

/* A band gets pages of its own for counting blocks after this many invocations. */
#define COMMON 16

static uint32_t bucket_of(uint64_t ns) {
  if (ns >> DP_BUCKET_BITS == 0)
    return (uint32_t)ns;
  uint32_t shift = 63U - (uint32_t)__builtin_clzll(ns) - DP_BUCKET_BITS;
  uint32_t bucket = (shift << DP_BUCKET_BITS) + (uint32_t)(ns >> shift);
  return bucket < DP_BANDS * DP_BAND_BUCKETS ? bucket : DP_BANDS * DP_BAND_BUCKETS - 1;
}

uint32_t invocation_band(const struct recorder *recorder, const struct root *root, uint64_t ticks) {
  uint32_t band = bucket_of(clock_to_ns(ticks)) / DP_BAND_BUCKETS;
  return recorder->resumed || recorder->inherited || root->seen[band] < COMMON ||
                 futures_is_polled(recorder)
             ? DP_BANDS
             : band;
}

uint32_t invocation_count(struct recorder *recorder, struct root *root, uint64_t ticks) {
  uint64_t ns = clock_to_ns(ticks);
  uint32_t bucket = bucket_of(ns), index = bucket / DP_BAND_BUCKETS;
  struct dp_band *band = root->bands[index];
  if (!band) {
    band = list_append(&recorder->bands, &recorder->shared->newest_bands, sizeof *band);
    if (!recorder_needs(recorder, band))
      return DP_BANDS;
    band->root = root->node->index;
    band->band = (uint16_t)index;
    band->of_work = tree_is_work(root->node);
    band->min_ns = ns;
    root->bands[index] = band;
  }
  if (ns < band->min_ns)
    band->min_ns = ns;
  if (ns > band->max_ns)
    band->max_ns = ns;
  if (root->seen[index] < COMMON)
    root->seen[index]++;
  SIGNAL_FENCE();
  band->buckets[bucket % DP_BAND_BUCKETS]++;
  return index;
}

void invocation_end(struct recorder *recorder, struct root *root, const struct dp_call *call,
                    enum ending ending) {
  /* A root may set the tag itself. By an end that is noticed later, it may be the next query's. */
  if (ending == ENDED_SEEN && !recorder->tag[0] && tags_current()[0])
    tags_copy(recorder->tag, tags_current());
  uint32_t band = DP_BANDS;
  if (ending == ENDED_SET_ASIDE) {
    recorder->shared->interrupted += !recorder->resumed;
    recorder->ticks_before += call->ticks;
  } else if (recorder->resumed) {
    invocation_count(recorder, root, recorder->ticks_before + call->ticks);
  } else if (UNLIKELY(futures_is_polled(recorder))) {
    futures_end_poll(recorder, root, call);
  } else if (!recorder->inherited) {
    if (UNLIKELY(recorder->subject))
      subjects_leave(recorder, root, call->ticks);
    band = invocation_count(recorder, root, call->ticks);
    bool traced = !tree_is_untraced(root->node), is_work = tree_is_work(root->node);
    bool kept =
        traced && band < DP_BANDS &&
        (is_work ? timeline_keep_part(recorder, call) : timeline_offer(recorder, root, call));
    if (band < DP_BANDS && call->ticks >= settings.long_ticks)
      spans_add(recorder, root->node, call, band, kept);
    band = traced ? band : DP_BANDS;
  }
  if (UNLIKELY(recorder->request) && !tree_is_work(root->node))
    requests_release(recorder->request);
  SIGNAL_FENCE();
  recorder->shared->began = 0;
  blocks_settle(recorder, band);
  uint64_t timed = tree_settle(recorder, band), calls = recorder->counted - recorder->charged;
  if (!settings.budget)
    return;
  recorder->charged = recorder->counted;
  counting_note_fibers(recorder);
  uint32_t bucket = bucket_of(clock_to_ns(call->ticks));
  struct dp_band *own = root->bands[bucket / DP_BAND_BUCKETS];
  if (own && (tree_is_untraced(root->node) || !settings.depth))
    own->stands_for[bucket % DP_BAND_BUCKETS] += counting_plan(recorder, root, call->opened);
  if (!recorder->member.inside) {
    budget_note(recorder, recorder->paused * DP_FIXED);
    return;
  }
  recorder->spent +=
      (timing.root_cost + timed * timing.timed_cost + calls * timing.counted_cost) / DP_FIXED +
      recorder->paused;
}
