#include "hooks/reconcile.h"

#include "hooks/tails.h"
#include "patch/sleds.h"
#include "tree/fibers.h"
#include "tree/frames.h"
#include "tree/tree.h"
#include "unwind/unwind.h"

#define LARGEST_STACK (8 * 1024 * 1024UL)
#define MOST_CHANGES 1024
#define MOST_SLOTS_CHECKED 64

static const struct stack SAME_RUN = {0};
static const struct stack IN_HANDLER = {1, STACK_SIGNAL};

static bool runs_in(const struct frame *frame, uintptr_t pc) {
  return pc - frame->entry < frame->node->extent;
}

/* Whether the call that the walk has reached is this frame's. One call site can reach different
 * functions, so the code that is running there has to be the frame's too. */
static bool is_same_call(struct recorder *recorder, const struct frame *frame,
                         const struct walk *walk) {
  if (frame->cfa != walk->at.cfa || frame->returns_to != walk->at.pc)
    return false;
  /* A signal may have struck in a hook, which stands in for the function. */
  if (walk->inner_interrupted && sleds_in_hook(walk->inner_pc))
    return true;
  return !walk->inner_pc || !frame->node->extent || runs_in(frame, walk->inner_pc) ||
         tails_led_to(recorder, frame, walk->inner_pc - !walk->inner_interrupted);
}

/* The index of the innermost frame for the call that the walk has reached, or 0. */
static uint64_t find_frame(struct recorder *recorder, const struct walk *walk) {
  const struct frame *frames = recorder->frames;
  uintptr_t cfa = walk->at.cfa;
  uint64_t last = frames_depth(recorder);
  for (uint64_t first = recorder->run; first;
       last = first - 1, first = frames_outer_run(recorder, first)) {
    if (cfa > frames[first].cfa || cfa < frames[last].cfa)
      continue;
    uint64_t low = cfa == frames[last].cfa ? last : first, high = last;
    while (low < high) {
      uint64_t middle = high - (high - low) / 2;
      if (frames[middle].cfa >= cfa)
        low = middle;
      else
        high = middle - 1;
    }
    if (is_same_call(recorder, &frames[low], walk))
      return low;
  }
  return 0;
}

/* When an invocation turns out to be over, the time since it was last seen may be anything, even
 * a server's idle wait, and is left out. Inside one, that time goes to the frames that are closed.
 */
static uint64_t end_time(struct recorder *recorder, uint64_t keep, enum occasion occasion) {
  return keep || occasion == AT_LANDING ? recorder_now(recorder) : frames_last_seen(recorder);
}

/* Runs above frame `keep` are on other stacks, which may be returned to. */
static void park_runs_above(struct recorder *recorder, uint64_t keep, uint64_t when) {
  while (recorder->run > keep)
    if (recorder->frames[recorder->run].stack.kind == STACK_FOREIGN)
      fibers_park_top(recorder, when);
    else
      frames_close(recorder, recorder->run - 1, ENDED_INFERRED, when);
}

void reconcile_drop(struct recorder *recorder, uint64_t keep, enum occasion occasion) {
  if (frames_depth(recorder) <= keep)
    return;
  uint64_t when = end_time(recorder, keep, occasion);
  recorder->shared->cut_short += !keep && occasion != AT_LANDING;
  park_runs_above(recorder, keep + 1, when);
  frames_close(recorder, keep, ENDED_INFERRED, when);
}

/* The top frame has called the function at `cursor` itself: let the fast path know that next time.
 */
static void measure_frame(const struct recorder *recorder, struct cursor cursor) {
  uintptr_t bytes = recorder->top->cfa - cursor.cfa;
  if (bytes && bytes <= UINT32_MAX && runs_in(recorder->top, cursor.pc))
    recorder->top->node->frame_bytes = (uint32_t)bytes;
}

static uint64_t find_run(const struct recorder *recorder, struct stack stack) {
  uint64_t first = recorder->run;
  while (first && recorder->frames[first].stack.id != stack.id)
    first = frames_outer_run(recorder, first);
  return first;
}

/* The walk stopped short of any recorded frame, on a stack that we do not know. These are the signs
 * that frames of the top run are dead all the same. Gives the number of frames to keep. */
static uint64_t surviving(const struct recorder *recorder, struct walk *walk, struct stack stack) {
  const struct frame *frames = recorder->frames;
  uint64_t top = frames_depth(recorder), first = recorder->run, keep = top;
  if (stack.kind == STACK_BLIND ||
      (stack.kind == STACK_OWN && frames[first].stack.kind == STACK_BLIND))
    while (keep >= first && stack.id - frames[keep].cfa < LARGEST_STACK)
      keep--;
  for (uint64_t i = keep; i >= first && top - i < MOST_SLOTS_CHECKED; i--)
    if (!walk_finds_intact(walk, frames[i].cfa, frames[i].returns_to))
      keep = i - 1;
  return walk_finds_intact(walk, frames[first].cfa, frames[first].returns_to) ? keep : first - 1;
}

/* A fiber that root starts or resumes hangs under it. But if the root itself runs on a fiber, the
 * scheduler and the other requests that it runs are not its callees. */
static bool has_left_invocation(const struct recorder *recorder, struct stack stack,
                                enum occasion occasion) {
  return recorder->frames[1].stack.kind == STACK_FOREIGN && stack.kind != STACK_BLIND &&
         (stack.kind == STACK_OWN || occasion == AT_ROOT_ENTRY ||
          fibers_suspended_on(recorder, stack.id));
}

/* For a walk that met no recorded frame. True if the shadow stack has changed. */
static bool change_stacks(struct recorder *recorder, struct walk *walk, struct stack stack,
                          enum occasion occasion) {
  if (frames_empty(recorder))
    return fibers_revive(recorder, stack.id);
  uint64_t first = find_run(recorder, stack);
  if (!first && walk->signal_frames && stack.kind != STACK_OWN)
    return false; /* the signal struck code that cannot be unwound */
  uint64_t keep = first ? first - 1 : surviving(recorder, walk, stack);
  if (keep < frames_depth(recorder)) {
    reconcile_drop(recorder, keep, occasion);
  } else if (has_left_invocation(recorder, stack, occasion)) {
    park_runs_above(recorder, 0, frames_last_seen(recorder));
  } else {
    return fibers_revive(recorder, stack.id);
  }
  return true;
}

struct stack reconcile(struct recorder *recorder, struct cursor cursor, enum occasion occasion) {
  frames_check_run(recorder);
  for (int changes = 0;; changes++) {
    struct walk walk = walk_from(&recorder->own_stack, cursor);
    uint64_t found = 0;
    while (!(found = find_frame(recorder, &walk)) && walk_step(&walk))
      continue;
    if (found) {
      if (found < frames_depth(recorder)) {
        park_runs_above(recorder, found, recorder_now(recorder));
        frames_close(recorder, found, ENDED_INFERRED, recorder_now(recorder));
      }
      if (recorder->frames[recorder->run].stack.kind == STACK_OWN)
        walk_learn_own_stack(&recorder->own_stack, &walk);
      if (walk.signal_frames)
        return IN_HANDLER;
      if (walk.inner_pc)
        measure_frame(recorder, (struct cursor){.cfa = walk.inner_cfa, .pc = walk.inner_pc});
      return SAME_RUN;
    }

    struct stack stack = walk_finish(&recorder->own_stack, &walk);
    if (changes < MOST_CHANGES && change_stacks(recorder, &walk, stack, occasion) &&
        !recorder->failed)
      continue;
    if (walk.signal_frames && !frames_empty(recorder))
      return IN_HANDLER;
    if (stack.kind != STACK_BLIND || recorder->top->cfa - cursor.cfa >= LARGEST_STACK)
      return stack;
    measure_frame(recorder, cursor);
    return SAME_RUN;
  }
}

struct stack reconcile_root_stack(struct recorder *recorder, struct cursor cursor) {
  size_t slot = ((cursor.cfa ^ cursor.pc) * HASH_FACTOR >> 40) % STACK_CACHE;
  struct cursor *cached = &recorder->stack_cache[slot].root;
  if (cached->cfa != cursor.cfa || cached->pc != cursor.pc) {
    struct walk walk = walk_from(&recorder->own_stack, cursor);
    recorder->stack_cache[slot].stack = walk_finish(&recorder->own_stack, &walk);
    *cached = cursor;
  }
  return recorder->stack_cache[slot].stack;
}
