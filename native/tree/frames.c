#include "tree/frames.h"

#include "base/memory.h"
#include "patch/modules.h"
#include "tree/invocation.h"

#define FIRST_FRAMES 32

static struct frame *take_frames(uint64_t count) {
  return memory_take(count * sizeof(struct frame));
}

bool frames_start(struct recorder *recorder) {
  recorder->top = recorder->frames = take_frames(FIRST_FRAMES);
  recorder->last_frame = recorder->frames + FIRST_FRAMES - 1;
  return recorder->frames;
}

NOT_INLINED bool frames_grow(struct recorder *recorder) {
  uint64_t count = frames_depth(recorder) + 1;
  struct frame *old = recorder->frames, *grown = take_frames(2 * count);
  if (!recorder_needs(recorder, grown))
    return false;
  for (uint64_t i = 0; i < count; i++)
    grown[i] = old[i];
  recorder->frames = grown;
  recorder->top = grown + count - 1;
  recorder->last_frame = grown + 2 * count - 1;
  memory_give_back(old, count * sizeof *old);
  return true;
}

bool frames_push(struct recorder *recorder, const struct frame *call, uint64_t function,
                 uint64_t count) {
  uint64_t depth = frames_depth(recorder);
  struct frame *top = frames_add(recorder, function, call->cfa, call->entry, call->returns_to);
  if (!top)
    return false;
  struct dp_node *node = top->node;
  top->tail = call->tail;
  top->untraced = tree_is_untraced(node);
  top->variant = (uint16_t)(function >> DP_VARIANT_SHIFT);
  if (call->stack.id && frames_depth(recorder) > depth) {
    top->stack = call->stack;
    top->floor = call->floor;
    top->outer_run = (uint32_t)recorder->run;
    recorder->run = depth + 1;
  }
  node->place = (uint32_t)place_of(call->cfa);
  node->calls += count;
  recorder->counted += count;
  tree_touch(recorder, node);
  top->timed = node_is_timed(node);
  node->opened = top->timed ? recorder_now(recorder) : 0;
  return true;
}

bool frames_reopen(struct recorder *recorder, const struct frame *call) {
  const struct module *module = module_at(call->entry);
  uint64_t marks = (uint64_t)call->untraced << DP_UNTRACED_BIT | (uint64_t)call->variant
                                                                     << DP_VARIANT_SHIFT;
  return module && module->plan &&
         frames_push(recorder, call,
                     module_function(module, call->entry - SLED_RETURN_OFFSET) |
                         marks * frames_empty(recorder),
                     0);
}

NOT_INLINED void frames_infer_end(struct recorder *recorder, const struct frame *frame) {
  frame->node->inferred++;
  /* Until now the hooks have skipped all that was deeper on the stack than this call. */
  if (UNLIKELY(frame->node->excluded) && !frame->tail && !recorder->announced &&
      !recorder->watches_excluded) {
    recorder->watches_excluded = true;
    channel_fault(DP_FAULT_EXCLUDED_UNSEEN, 0);
  }
}

static void close_top(struct recorder *recorder, enum ending ending, uint64_t when) {
  struct frame *frame = recorder->top--;
  frames_note_change(recorder, frame);
  if (frame->stack.id)
    recorder->run = frame->outer_run;
  frame->stack.id = 0;
  if (ending == ENDED_INFERRED && !node_is_probed(frame->node))
    frames_infer_end(recorder, frame);
  if (!frame->timed)
    return;
  struct dp_call call = frames_time(recorder, frame->node, when);
  if (frames_empty(recorder))
    invocation_end(recorder, frame->node->root, &call, ending);
}

void frames_close(struct recorder *recorder, uint64_t keep, enum ending ending, uint64_t when) {
  if (frames_depth(recorder) > keep)
    recorder->latest = when;
  while (frames_depth(recorder) > keep)
    close_top(recorder, ending, when);
}

uint64_t frames_last_seen(const struct recorder *recorder) {
  const struct frame *frame = recorder->top;
  while (frame > recorder->frames && !frame->timed)
    frame--;
  return frame->node->opened > recorder->latest ? frame->node->opened : recorder->latest;
}

uint64_t frames_below_named(const struct recorder *recorder, uintptr_t cfa, uintptr_t entry,
                            uint64_t *own) {
  const struct frame *frames = recorder->frames;
  uint64_t first = frames_depth(recorder);
  while (frames[first].cfa == cfa && frames[first].entry != entry)
    first--;
  *own = frames[first].cfa == cfa ? first : 0;
  while (*own && frames[first - 1].cfa == cfa && frames[first - 1].tail)
    first--;
  return first - 1;
}
