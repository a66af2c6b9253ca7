/* The shadow stack: opening and closing calls. It is up to date only while the log is empty. */
#pragma once

#include "tree/timeline.h"
#include "tree/timing.h"

enum ending {
  ENDED_SEEN,
  ENDED_INFERRED,
  ENDED_SET_ASIDE, /* its fiber has been switched away from */
};

bool frames_start(struct recorder *recorder);
bool frames_grow(struct recorder *recorder);

static inline bool frames_empty(const struct recorder *recorder) {
  return recorder->top == recorder->frames;
}

static inline uint64_t frames_depth(const struct recorder *recorder) {
  return (uint64_t)(recorder->top - recorder->frames);
}

/* `pc` is a return address. */
static inline bool frame_runs_at(const struct frame *frame, uintptr_t pc) {
  return pc - 1 - (frame->entry - SLED_RETURN_OFFSET) < frame->node->extent;
}

/* Such a call's end shows only in what comes next, unless it is an invocation's. */
static inline bool node_is_probed(const struct dp_node *node) {
  return node->leaving >= DP_LEAVES_BY_SEEN_RETURN && node->parent;
}

static inline bool node_is_timed(const struct dp_node *node) {
  return node->timed && !node_is_probed(node);
}

/* Before or after this frame is pushed, closed or given a tail. */
static inline void frames_note_change(struct recorder *recorder, const struct frame *frame) {
  uint64_t below = (uint64_t)(frame - recorder->frames) - 1;
  recorder->unchanged = below < recorder->unchanged ? below : recorder->unchanged;
}

/* Adds an untimed call under the top frame, in its run. NULL if memory has run out. */
static inline struct frame *frames_add(struct recorder *recorder, uint64_t function, uintptr_t cfa,
                                       uintptr_t entry, uintptr_t returns_to) {
  struct frame *top = recorder->top;
  struct dp_node *node = tree_callee(recorder, top->node, function);
  if (UNLIKELY(!node || (top == recorder->last_frame && !frames_grow(recorder))))
    return NULL;
  /* Under a label an endless chain of tail calls takes one frame, as it does in the program. */
  top = recorder->top;
  recorder->top = top += top->cfa != cfa || !tree_is_flat(top->node);
  top->cfa = cfa;
  top->node = node;
  top->entry = entry;
  top->returns_to = returns_to;
  top->tail = TAIL_NONE;
  top->timed = false;
  frames_note_change(recorder, top);
  return top;
}

/* Opens and times `call`, whose node is yet to be found. A call that has been counted before, in a
 * parent process or before its fiber was set aside, is opened with a count of 0. */
bool frames_push(struct recorder *recorder, const struct frame *call, uint64_t function,
                 uint64_t count);

/* The same for a frame that was open before. */
bool frames_reopen(struct recorder *recorder, const struct frame *call);

/* Ends the node's timed call. */
static inline struct dp_call frames_time(struct recorder *recorder, struct dp_node *node,
                                         uint64_t when) {
  struct dp_call call = {node->opened, when > node->opened ? when - node->opened : 0, node->index};
  node->opened = 0;
  node->ticks += call.ticks;
  node->timed_calls++;
  tree_touch(recorder, node);
  timeline_add(recorder, &call);
  if (node->parent)
    timing_charge(node->function, call.ticks);
  return call;
}

/* Notes that the frame's end was not seen. */
void frames_infer_end(struct recorder *recorder, const struct frame *frame);

/* Closes frames until `keep` are left, not counting frame 0. Closing the root ends the invocation.
 */
void frames_close(struct recorder *recorder, uint64_t keep, enum ending ending, uint64_t when);

/* The last moment at which the thread is known to have been in the top frame. */
uint64_t frames_last_seen(const struct recorder *recorder);

/* The number of frames that remain without the top one and those that share its cfa. */
static inline uint64_t frames_below_top_call(const struct recorder *recorder) {
  const struct frame *frame = recorder->top;
  while (frame->cfa == recorder->top->cfa)
    frame--;
  return (uint64_t)(frame - recorder->frames);
}

/* For an exit that names its function: the number of frames that remain without that one and those
 * that came to it by tail calls. `own` is set to its index, or to 0 if it is not open. */
uint64_t frames_below_named(const struct recorder *recorder, uintptr_t cfa, uintptr_t entry,
                            uint64_t *own);

/* The first frame of the run below the one that begins at `first`, or 0. */
static inline uint64_t frames_outer_run(const struct recorder *recorder, uint64_t first) {
  return recorder->frames[first].outer_run;
}
