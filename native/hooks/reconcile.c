#include "hooks/reconcile.h"

#include "patch/sleds.h"
#include "tree/fibers.h"
#include "tree/frames.h"
#include "tree/tails.h"
#include "tree/tree.h"
#include "unwind/unwind.h"

#define LARGEST_STACK (8 * 1024 * 1024UL)
#define MOST_CHANGES 1024
#define MOST_SLOTS_CHECKED 64

static const struct stack SAME_RUN = {0};
static const struct stack IN_HANDLER = {1, STACK_SIGNAL};

/* Whether the call that the walk has reached is this frame's. One call site can reach different
 * functions, so the code that is running there has to be the frame's too. */
static bool is_same_call(struct recorder *recorder, const struct frame *frame,
                         const struct walk *walk) {
  if (frame->cfa != walk->at.cfa || frame->returns_to != walk->at.pc)
    return false;
  if (!walk->inner_pc || !frame->node->extent ||
      frame_runs_at(frame, walk->inner_pc + walk->inner_interrupted))
    return true;
  /* A hook stands in for the function whose sled has fired. A tail call's target may have yet to
   * get there. */
  return sleds_in_hook(walk->inner_pc) ||
         (walk->inner_interrupted && frame->tail == TAIL_SLEDDED) ||
         (!frame->tail && module_has_cold_part_at(module_at(walk->inner_pc), walk->inner_pc - 1)) ||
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
  recorder->shared->cut_short +=
      !keep && occasion != AT_LANDING && !tree_is_work(recorder->frames[1].node);
  park_runs_above(recorder, keep + 1, when);
  frames_close(recorder, keep, ENDED_INFERRED, when);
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
      if (recorder->top->cfa == recorder->frames[recorder->run].cfa && walk.inner_pc)
        recorder->heir = walk.inner_pc - 1;
      return SAME_RUN;
    }

    struct stack stack = walk_finish(&recorder->own_stack, &walk);
    if (changes < MOST_CHANGES && change_stacks(recorder, &walk, stack, occasion) &&
        !recorder->failed)
      continue;
    if (walk.signal_frames && !frames_empty(recorder))
      return IN_HANDLER;
    return stack.kind == STACK_BLIND && recorder->top->cfa - cursor.cfa < LARGEST_STACK ? SAME_RUN
                                                                                        : stack;
  }
}

NOT_INLINED static void learn_root_stack(struct recorder *recorder, struct root_stack *known,
                                         struct cursor cursor) {
  struct walk walk = walk_from(&recorder->own_stack, cursor);
  *known = (struct root_stack){cursor, walk_finish(&recorder->own_stack, &walk), 0};
  /* A handler's own stack may lie in one of the thread's frames. */
  if (known->stack.kind == STACK_OWN && !walk.signal_frames)
    known->floor = recorder->own_stack.low;
}

struct root_stack *reconcile_root_stack(struct recorder *recorder, struct cursor cursor) {
  struct root_stack *known =
      &recorder->stack_cache[((cursor.cfa ^ cursor.pc) * HASH_FACTOR >> 40) % STACK_CACHE];
  if (known->root.cfa != cursor.cfa || known->root.pc != cursor.pc)
    learn_root_stack(recorder, known, cursor);
  return known;
}
