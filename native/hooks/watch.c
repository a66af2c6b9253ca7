#include "hooks/watch.h"

#include "patch/modules.h"
#include "tree/frames.h"
#include "unwind/cfi.h"

#define MOST_FRAMES_SCANNED 64
#define SAME_STACK_BYTES 2048

/* What lies just under a sled is the same stack, since a hook needs that much of it. */
static uintptr_t floor_of(struct recorder *recorder, struct frame *first) {
  uintptr_t floor = place_of(recorder->top->cfa) - SAME_STACK_BYTES;
  if (first->floor - 1 < floor)
    return first->floor;
  if (recorder->run == 1 && recorder->root_stack && recorder->root_stack->root.cfa == first->cfa)
    recorder->root_stack->floor = floor;
  return first->floor = floor;
}

static void scan(struct log *log, const struct frame *first, const struct frame *top,
                 uintptr_t doubt) {
  const struct frame *frame = top;
  log->timed_from = log->doubt = 0;
  for (; frame->cfa != first->cfa && top - frame < MOST_FRAMES_SCANNED; frame--) {
    if (frame->timed && !log->timed_from)
      log->timed_from = place_of(frame->cfa);
    if (frame->tail > TAIL_SLEDDED)
      log->doubt = place_of(frame->cfa);
  }
  if (!log->timed_from)
    log->timed_from = place_of(frame->cfa);
  if (frame->cfa != first->cfa && doubt > log->doubt)
    log->doubt = doubt;
}

NOT_INLINED static void find_heir(struct recorder *recorder) {
  const struct module *module = module_at(recorder->heir);
  struct span span = module ? cfi_function(module->unwind_table, recorder->heir) : (struct span){0};
  recorder->log->heir_start = span.start;
  recorder->log->heir_end = span.end;
  recorder->heir = 0;
}

static void aim_at_run(struct recorder *recorder, struct frame *first) {
  struct log *log = recorder->log;
  log->top = log->ceiling = place_of(first->cfa);
  log->top_entry = first->entry;
  log->top_returns_to = first->returns_to;
  log->continues = log->callback.cfa = log->last_jump = 0;
  log->floor = floor_of(recorder, first);
  SIGNAL_FENCE();
  if (UNLIKELY(recorder->announced || log_is_inherited(log) ||
               (recorder->nested_stacks && first->stack.kind == STACK_OWN)))
    log_close(log);
}

/* An invocation that is untraced, or has no tree, is watched only as deep as its root. */
static uintptr_t lowest_for_root(const struct recorder *recorder) {
  const struct frame *root = recorder->frames + 1;
  return !recorder->member.inside || root->untraced ? arch_stub_stack(root->cfa) : 0;
}

uintptr_t watch_aim_at_root(struct recorder *recorder) {
  struct log *log = recorder->log;
  log->timed_from = place_of(recorder->top->cfa);
  log->doubt = log->heir_end = 0;
  aim_at_run(recorder, recorder->top);
  return lowest_for_root(recorder);
}

uintptr_t watch_aim(struct recorder *recorder, uintptr_t doubt) {
  struct log *log = recorder->log;
  if (frames_empty(recorder)) {
    log_close(log);
    return 0;
  }
  struct frame *first = recorder->frames + recorder->run;
  const struct frame *top = recorder->top;
  if (log->top != place_of(first->cfa) || !first->tail)
    log->heir_end = 0;
  if (UNLIKELY(recorder->heir))
    find_heir(recorder);
  scan(log, first, top, doubt);
  aim_at_run(recorder, first);
  if (recorder->suspended)
    return 0;
  if (lowest_for_root(recorder))
    return lowest_for_root(recorder);
  if (!top->node->excluded || node_is_probed(top->node) || top->tail || top[-1].cfa == top->cfa ||
      top == first || recorder->watches_excluded || recorder->announced)
    return 0;
  log->ceiling = place_of(top->cfa);
  log->timed_from = log->timed_from < log->ceiling ? log->timed_from : log->ceiling;
  return arch_stub_stack(top->cfa);
}
