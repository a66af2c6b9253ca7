/* Playing a log's events on the shadow stack, one at a time.
 *
 * The machine's stack has moved on, so this goes by what the hooks saw of it. They log only what
 * lies inside the top run's first call, which is therefore not closed here. */
#pragma once

#include "tree/frames.h"

enum effect_kind {
  EFFECT_COUNT,
  EFFECT_OPEN,      /* of a timed call */
  EFFECT_CLOSE,     /* the same */
  EFFECT_INFER,     /* a call's end was not seen */
  EFFECT_LOSE_TIME, /* a timed call is hidden, or was ended by an event without a time */
};

/* Something that an event does to the tree. */
struct effect {
  struct dp_node *node;
  uint32_t kind;
  uint32_t position; /* of the event, from the first that was played */
};

#define MOST_EFFECTS 48

/* What playing some events came to, for one who wants to do the same again. */
struct outcome {
  bool repeatable;
  uint32_t effect_count;
  struct effect effects[MOST_EFFECTS];
};

/* Plays the whole records from `first` to `stop`, and at least one; `end` is the log's. Gives where
 * it stopped. It lowers `recorder->unchanged`, and adds to `recorder->unwritten`. `outcome` may be
 * NULL. */
const struct dp_event *replay(struct recorder *recorder, const struct dp_event *first,
                              const struct dp_event *stop, const struct dp_event *end,
                              struct outcome *outcome);

/* The same for a whole log. */
void replay_all(struct recorder *recorder, const struct dp_event *first,
                const struct dp_event *end);

/* For any kind but EFFECT_COUNT. */
static inline void replay_effect(struct recorder *recorder, struct dp_node *node,
                                 enum effect_kind kind, const struct dp_event *event) {
  if (kind == EFFECT_OPEN) {
    node->opened = *log_ticks(recorder->log, event) - recorder->paused;
  } else if (LIKELY(kind == EFFECT_CLOSE)) {
    frames_time(recorder, node,
                recorder->latest = *log_ticks(recorder->log, event) - recorder->paused);
  } else if (kind == EFFECT_INFER) {
    node->inferred++;
  } else {
    node->opened = 0;
    timing_charge(node->function, 0);
  }
}
