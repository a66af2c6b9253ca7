#include "tree/fibers.h"

#include "base/memory.h"
#include "base/system.h"
#include "tree/frames.h"
#include "tree/invocation.h"

#define BUCKET_BITS 12
/* A fiber that is never resumed is never forgotten either, so there has to be a limit. Past it, a
 * resumed fiber's calls hang straight under the call that switched to it. */
#define MOST_PARKED_FRAMES (1024 * 1024)

struct parked {
  struct frame frame;
  struct parked *inner;
  /* In a fiber's outermost frame: */
  struct parked *next;
  struct root *root; /* of the invocation suspended here, or NULL */
  uint64_t ticks;    /* what that invocation has taken so far */
};

struct parked_fibers {
  struct parked *buckets[1 << BUCKET_BITS];
  struct parked *spare;
  uint64_t allocated;
};

static struct parked **find(const struct recorder *recorder, uintptr_t stack) {
  struct parked **link = &recorder->parked->buckets[stack * HASH_FACTOR >> (64 - BUCKET_BITS)];
  while (*link && (*link)->frame.stack.id != stack)
    link = &(*link)->next;
  return link;
}

static void recycle(struct recorder *recorder, struct parked *frame) {
  for (struct parked *inner = NULL; frame; frame = inner) {
    inner = frame->inner;
    frame->inner = recorder->parked->spare;
    recorder->parked->spare = frame;
  }
}

static struct parked *take(struct recorder *recorder, uintptr_t stack) {
  struct parked **link = find(recorder, stack), *fiber = *link;
  if (fiber) {
    *link = fiber->next;
    recorder->suspended -= fiber->root != NULL;
  }
  return fiber;
}

static struct parked *new_frame(struct parked_fibers *fibers) {
  struct parked *frame = fibers->spare;
  if (frame)
    fibers->spare = frame->inner;
  else if (fibers->allocated++ < MOST_PARKED_FRAMES)
    frame = memory_take(sizeof *frame);
  return frame;
}

static struct parked *copy_top_run(struct recorder *recorder) {
  struct parked *inner = NULL;
  for (const struct frame *frame = recorder->top; frame >= recorder->frames + recorder->run;
       frame--) {
    struct parked *copy = new_frame(recorder->parked);
    if (!copy) {
      recycle(recorder, inner);
      return NULL;
    }
    copy->frame = *frame;
    copy->inner = inner;
    copy->root = NULL;
    inner = copy;
  }
  return inner;
}

void fibers_park_top(struct recorder *recorder, uint64_t when) {
  recorder->switched = true;
  if (!recorder->parked)
    recorder->parked = memory_take(sizeof *recorder->parked);
  struct parked *fiber = recorder->parked ? copy_top_run(recorder) : NULL;
  bool holds_root = recorder->run == 1;
  if (holds_root && recorder->inherited) {
    if (fiber)
      recycle(recorder, fiber);
    fiber = NULL;
  }
  frames_close(recorder, recorder->run - 1, fiber ? ENDED_SET_ASIDE : ENDED_INFERRED, when);
  if (!fiber)
    return;
  if (holds_root) {
    fiber->root = fiber->frame.node->root;
    fiber->ticks = recorder->ticks_before;
    recorder->suspended++;
  }
  recycle(recorder, take(recorder, fiber->frame.stack.id));
  fiber->next = NULL;
  *find(recorder, fiber->frame.stack.id) = fiber;
}

bool fibers_suspended_on(const struct recorder *recorder, uintptr_t stack) {
  const struct parked *fiber = recorder->suspended ? *find(recorder, stack) : NULL;
  return fiber && fiber->root;
}

bool fibers_revive(struct recorder *recorder, uintptr_t stack) {
  bool outside = frames_empty(recorder);
  if (!recorder->parked || (outside && !fibers_suspended_on(recorder, stack)))
    return false;
  struct parked *fiber = take(recorder, stack);
  if (!fiber)
    return false;
  recorder->switched = true;
  if (outside) {
    invocation_begin(recorder, false);
    recorder->resumed = true;
    recorder->ticks_before = fiber->ticks;
  } else if (fiber->root) { /* it goes on inside another invocation, as a part of that one */
    invocation_count(recorder, fiber->root, fiber->ticks);
  }
  for (const struct parked *frame = fiber; frame && frames_reopen(recorder, &frame->frame);)
    frame = frame->inner;
  recycle(recorder, fiber);
  return true;
}

void fibers_forget(struct recorder *recorder) {
  for (int i = 0; recorder->parked && i < 1 << BUCKET_BITS; i++)
    while (recorder->parked->buckets[i])
      recycle(recorder, take(recorder, recorder->parked->buckets[i]->frame.stack.id));
  recorder->suspended = 0;
}
