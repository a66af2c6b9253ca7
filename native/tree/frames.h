/* The shadow stack: opening and closing calls. The fast paths in hooks.S do the same. */
#pragma once

#include "tree/recorder.h"

enum ending {
  ENDED_SEEN,
  ENDED_INFERRED,
  ENDED_SET_ASIDE, /* its fiber has been switched away from */
};

bool frames_start(struct recorder *recorder);

static inline bool frames_empty(const struct recorder *recorder) {
  return recorder->top == recorder->frames;
}

/* Opens `call`, whose node is yet to be found, under the top frame. A call that has been counted
 * before, in a parent process or before its fiber was set aside, is opened with a count of 0. */
bool frames_push(struct recorder *recorder, const struct frame *call, uint64_t function,
                 uint64_t count);

/* The same for a frame that was open before. */
bool frames_reopen(struct recorder *recorder, const struct frame *call);

/* Closes frames until `keep` are left, not counting frame 0. Closing the root ends the invocation.
 */
void frames_close(struct recorder *recorder, uint64_t keep, enum ending ending, uint64_t when);

/* The last moment at which the thread is known to have been in the top frame. */
uint64_t frames_last_seen(const struct recorder *recorder);

static inline uint64_t frames_depth(const struct recorder *recorder) {
  return (uint64_t)(recorder->top - recorder->frames);
}

/* The number of frames that remain without the top one and those that share its cfa. */
static inline uint64_t frames_below_top_call(const struct recorder *recorder) {
  const struct frame *frame = recorder->top;
  while (frame->cfa == recorder->top->cfa)
    frame--;
  return (uint64_t)(frame - recorder->frames);
}

/* The first frame of the run below the one that begins at `first`, or 0.
 *
 * A signal handler can leave a hook half done, so neither this nor `run` is taken on trust. */
static inline uint64_t frames_outer_run(const struct recorder *recorder, uint64_t first) {
  uint64_t outer = recorder->frames[first].outer_run;
  return outer < first ? outer : 0;
}

void frames_find_run(struct recorder *recorder);

static inline void frames_check_run(struct recorder *recorder) {
  if (recorder->run > frames_depth(recorder) || (!recorder->run && !frames_empty(recorder)))
    frames_find_run(recorder);
}

/* Restores the invariants after a signal handler has jumped out of a hook. */
void frames_repair(struct recorder *recorder);
