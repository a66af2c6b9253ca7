#include "tree/frames.h"

#include "base/memory.h"
#include "base/system.h"
#include "patch/modules.h"
#include "tree/invocation.h"
#include "tree/tags.h"
#include "tree/timeline.h"
#include "tree/timing.h"
#include "tree/tree.h"

#define FIRST_FRAMES 64

static struct frame *take_frames(uint64_t count) {
  return memory_take(count * sizeof(struct frame));
}

bool frames_start(struct recorder *recorder) {
  recorder->top = recorder->frames = take_frames(FIRST_FRAMES);
  recorder->last_frame = recorder->frames + FIRST_FRAMES - 1;
  return recorder->frames;
}

static bool grow(struct recorder *recorder) {
  uint64_t began = clock_ticks(), count = frames_depth(recorder) + 1;
  struct frame *old = recorder->frames, *grown = take_frames(2 * count);
  if (!recorder_needs(recorder, grown))
    return false;
  uint64_t mask = signals_block();
  for (uint64_t i = 0; i < count; i++)
    grown[i] = old[i];
  recorder->frames = grown;
  recorder->top = grown + count - 1;
  recorder->last_frame = grown + 2 * count - 1;
  recorder_discount(recorder, began);
  signals_restore(mask);
  return true;
}

bool frames_push(struct recorder *recorder, const struct frame *call, uint64_t function,
                 uint64_t count) {
  struct frame *top = recorder->top;
  struct dp_node *node =
      tree_callee(recorder, top->node, function, call->entry - SLED_RETURN_OFFSET);
  if (!node)
    return false;
  /* Under a label an endless chain of tail calls takes one frame, as it does in the program. */
  if (top->cfa == call->cfa && tree_is_flat(top->node)) {
    top->node = node;
    top->entry = call->entry;
    top->tail = call->tail;
  } else {
    if (top == recorder->last_frame && !grow(recorder))
      return false;
    top = recorder->top + 1;
    *top = *call;
    top->node = node;
    top->alone = tree_is_twin(node);
    top->outer_run = recorder->run & INT32_MAX;
    SIGNAL_FENCE();
    recorder->top = top;
    if (call->stack.id)
      recorder->run = frames_depth(recorder);
  }
  node->calls += count;
  if (!node->next_touched) {
    node->next_touched = recorder->touched;
    SIGNAL_FENCE();
    recorder->touched = node;
  }
  node->opened = timing_wanted(recorder, node, count) ? recorder_now(recorder) : DP_OPEN_UNTIMED;
  return true;
}

bool frames_reopen(struct recorder *recorder, const struct frame *call) {
  const struct module *module = module_at(call->entry);
  uint64_t twin = (uint64_t)(call->alone && frames_empty(recorder)) << DP_ALONE_BIT;
  return module && module->plan &&
         frames_push(recorder, call,
                     module_function(module, call->entry - SLED_RETURN_OFFSET) | twin, 0);
}

static void close_top(struct recorder *recorder, enum ending ending, uint64_t when) {
  struct frame *frame = recorder->top;
  struct dp_node *node = frame->node;
  recorder->top = frame - 1;
  SIGNAL_FENCE();
  if (frame->stack.id)
    recorder->run = frames_outer_run(recorder, frames_depth(recorder) + 1);
  frame->stack.id = 0;
  node->inferred += ending == ENDED_INFERRED;
  struct dp_call call = {.opened = node->opened, .node = node->index};
  node->opened = 0;
  /* A signal handler may have jumped away before even a root's clock was read. */
  if (call.opened <= DP_OPEN_UNTIMED && !frames_empty(recorder))
    return;
  call.opened = call.opened > DP_OPEN_UNTIMED ? call.opened : when;
  call.ticks = when > call.opened ? when - call.opened : 0;
  node->ticks += call.ticks;
  node->typical_ticks +=
      (uint32_t)(call.ticks < DP_LONGEST_TYPICAL ? call.ticks : DP_LONGEST_TYPICAL);
  timeline_add(recorder, &call);
  /* A root may set the tag itself. By an end that is noticed later, it may be the next query's. */
  if (frames_empty(recorder) && ending == ENDED_SEEN && !recorder->tag[0] && tags_current()[0])
    tags_copy(recorder->tag, tags_current());
  if (frames_empty(recorder))
    invocation_end(recorder, node->root, &call, ending == ENDED_SET_ASIDE);
}

void frames_close(struct recorder *recorder, uint64_t keep, enum ending ending, uint64_t when) {
  if (frames_depth(recorder) > keep)
    recorder->latest = when;
  while (frames_depth(recorder) > keep)
    close_top(recorder, ending, when);
  frames_check_run(recorder);
}

uint64_t frames_last_seen(const struct recorder *recorder) {
  const struct frame *frame = recorder->top;
  while (frame > recorder->frames && frame->node->opened <= DP_OPEN_UNTIMED)
    frame--;
  return frame->node->opened > recorder->latest ? frame->node->opened : recorder->latest;
}

void frames_find_run(struct recorder *recorder) {
  recorder->run = frames_depth(recorder);
  while (recorder->run > 1 && !recorder->frames[recorder->run].stack.id)
    recorder->run--;
}

void frames_repair(struct recorder *recorder) {
  recorder->first_replayed = 0;
  if (recorder->top < recorder->last_frame)
    recorder->top[1].stack.id = 0;
  frames_find_run(recorder);
  if (frames_empty(recorder))
    tree_settle(recorder, DP_BANDS);
}
