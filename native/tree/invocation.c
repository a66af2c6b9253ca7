#include "tree/invocation.h"

#include "base/system.h"
#include "tree/frames.h"
#include "tree/sampling.h"
#include "tree/spans.h"
#include "tree/tags.h"
#include "tree/timeline.h"

bool invocation_join(struct recorder *recorder) {
  if (!monitor_join(&recorder->member))
    return false;
  invocation_watch(recorder, 0);
  return true;
}

void invocation_leave_if_done(struct recorder *recorder) {
  if (!frames_empty(recorder))
    return;
  if (recorder->suspended) {
    invocation_watch(recorder, 0);
    return;
  }
  recorder_stop_watching();
  if (!recorder->member.inside)
    return;
  monitor_leave(&recorder->member);
  bool burst_is_over = settings.budget && sampling_charge(recorder->spent);
  recorder->spent = 0;
  if (!settings.linger_ns || burst_is_over)
    monitor_switch_off();
}

void invocation_begin(struct recorder *recorder, bool recorded) {
  recorder->inherited = recorder->resumed = false;
  recorder->ticks_before = recorder->latest = recorder->note_count = 0;
  const uint8_t *tag = tags_current();
  if (tag[0] || recorder->tag[0])
    tags_copy(recorder->tag, tag);
  timeline_clear(recorder, recorded);
}

static uint32_t bucket_of(uint64_t ns) {
  if (ns >> DP_BUCKET_BITS == 0)
    return (uint32_t)ns;
  uint32_t shift = 63U - (uint32_t)__builtin_clzll(ns) - DP_BUCKET_BITS;
  uint32_t bucket = (shift << DP_BUCKET_BITS) + (uint32_t)(ns >> shift);
  return bucket < DP_BANDS * DP_BAND_BUCKETS ? bucket : DP_BANDS * DP_BAND_BUCKETS - 1;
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
    band->band = index;
    band->min_ns = ns;
    root->bands[index] = band;
  }
  if (ns < band->min_ns)
    band->min_ns = ns;
  if (ns > band->max_ns)
    band->max_ns = ns;
  SIGNAL_FENCE();
  band->buckets[bucket % DP_BAND_BUCKETS]++;
  return index;
}

OFF_THE_CLOCK void invocation_end(struct recorder *recorder, struct root *root,
                                  const struct dp_call *call, bool suspended) {
  uint32_t band = DP_BANDS;
  if (suspended) {
    recorder->shared->interrupted += !recorder->resumed;
    recorder->ticks_before += call->ticks;
  } else if (recorder->resumed) {
    invocation_count(recorder, root, recorder->ticks_before + call->ticks);
  } else if (!recorder->inherited) {
    band = invocation_count(recorder, root, call->ticks);
    if (tree_is_twin(root->node))
      band = DP_BANDS;
    bool kept = band < DP_BANDS && timeline_offer(recorder, root, call);
    if (band < DP_BANDS && call->ticks >= settings.long_ticks)
      spans_add(recorder, call, band, kept);
  }
  SIGNAL_FENCE();
  recorder->shared->began = 0;
  uint64_t hook_ticks = tree_settle(recorder, band);
  recorder->shared->hook_ticks += hook_ticks;
  recorder->spent += hook_ticks + recorder->paused;
}
