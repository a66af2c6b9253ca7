#include "deferred.h"

#include "frames.h"
#include "invocation.h"
#include "memory.h"
#include "named.h"
#include "system.h"
#include "tails.h"
#include "unwind.h"

#define NEAR_BYTES (8 * 1024UL)
#define QUEUE_EVENTS (512 * 1024U)

/* The stack that the thread was on before any signal handlers; 0 outside an invocation. */
static uintptr_t interrupted_stack(const struct recorder *recorder) {
  const struct frame *frame = recorder->top;
  while (frame > recorder->frames && (!frame->stack.id || frame->stack.kind == STACK_SIGNAL))
    frame--;
  return frame->stack.id;
}

enum hook_fate deferred_fate_of_hook(struct recorder *recorder, struct cursor cursor) {
  struct walk walk = walk_from(recorder, cursor);
  while (!walk.signal_frames && walk_step(&walk))
    continue;
  if (walk.signal_frames)
    return HOOK_INTERRUPTED;
  uintptr_t hook = *recorder->gate, stack = walk.at.cfa, before = interrupted_stack(recorder);
  if (!walk.complete && stack != before && !walk_ended_on_fiber(&walk)) {
    /* Without unwind information: a handler runs below the hook, or on the alternate stack. */
    stack_t alternate = {0};
    SYSTEM(SYS_sigaltstack, 0, &alternate);
    return stack < hook || (alternate.ss_flags & SS_ONSTACK) ? HOOK_INTERRUPTED : HOOK_ABANDONED;
  }
  /* The handler has gone elsewhere. Only if that is the hook's own stack can it not come back. */
  uintptr_t below_top = recorder->top->cfa - hook;
  bool hook_on_it =
      before ? stack == before && below_top < NEAR_BYTES + recorder->top->node->frame_bytes
             : walk.complete;
  return hook_on_it || (hook >= cursor.cfa - NEAR_BYTES && hook < stack) ? HOOK_ABANDONED
                                                                         : HOOK_SET_ASIDE;
}

void deferred_drop(const struct event *event) {
  if (event->kind == EVENT_ENTRY || event->kind == EVENT_ROOT_ENTRY)
    channel_fault(DP_FAULT_CALLS_DROPPED, 0);
}

void deferred_add(struct recorder *recorder, const struct event *event) {
  if (event->kind > EVENT_TAIL_LIBRARY)
    return;
  /* The root's callees have to reach the queue too. */
  if (event->kind == EVENT_ROOT_ENTRY && !invocation_join(recorder))
    return;
  if (!recorder->deferred) {
    uint64_t mask = signals_block();
    if (!recorder->deferred)
      recorder->deferred = memory_take(QUEUE_EVENTS * sizeof *event);
    signals_restore(mask);
  }
  /* Relaxed, here and below: atomic only against this thread's other handlers. */
  uint32_t slot = __atomic_fetch_add(&recorder->deferred_count, 1, __ATOMIC_RELAXED);
  if (recorder->deferred && slot < QUEUE_EVENTS) {
    recorder->deferred[slot] = *event;
    recorder->deferred[slot].registers = NULL;
    recorder->deferred[slot].ticks = clock_ticks();
    recorder->shared->queued += event->kind <= EVENT_ROOT_ENTRY;
  } else {
    __atomic_fetch_sub(&recorder->deferred_count, 1, __ATOMIC_RELAXED);
    deferred_drop(event);
  }
}

/* The handler's stack is gone, so nesting is told from stack pointers alone. The first `outside`
 * frames are those that it interrupted. */
static void replay(struct recorder *recorder, const struct event *event, uint64_t outside) {
  uint64_t keep = frames_depth(recorder), floor = frames_last_seen(recorder);
  uint64_t when = event->ticks - recorder->paused;
  recorder->now = when = when > floor ? when : floor;
  while (keep > outside && recorder->frames[keep].cfa < event->cursor.cfa)
    keep--;
  frames_close(recorder, keep, ENDED_INFERRED, when);
  bool same_call = keep > outside && recorder->top->cfa == event->cursor.cfa;
  uint64_t below = same_call ? frames_below_top_call(recorder) : keep;
  below = below > outside ? below : outside;

  if (event->kind == EVENT_EXIT && event->named) {
    named_close(recorder, event, outside, when);
  } else if (event->kind == EVENT_EXIT) {
    frames_close(recorder, below, ENDED_SEEN, when);
  } else if (event->kind != EVENT_ENTRY && event->kind != EVENT_ROOT_ENTRY) {
    if (same_call)
      event_note_tail(recorder, event);
  } else {
    if (same_call && !event->named && !tails_continue_into(recorder, event))
      frames_close(recorder, below, ENDED_INFERRED, when);
    if (!frames_empty(recorder)) {
      event_open(recorder, event, (struct stack){0});
    } else if (event->kind == EVENT_ROOT_ENTRY) {
      invocation_begin(recorder, true);
      event_open(recorder, event, (struct stack){1, STACK_SIGNAL});
    }
  }
}

void deferred_discard(struct recorder *recorder) {
  if (recorder->deferred)
    recorder->deferred[0].ticks = 0;
  recorder->deferred_count = 1;
}

void deferred_replay_queue(struct recorder *recorder) {
  uint64_t outside = frames_depth(recorder);
  for (uint32_t next = 0, seen = 0;; seen = ++next) {
    if (__atomic_compare_exchange_n(&recorder->deferred_count, &seen, 0, false, __ATOMIC_RELAXED,
                                    __ATOMIC_RELAXED))
      break;
    SIGNAL_FENCE();
    struct event *event = recorder->deferred ? &recorder->deferred[next] : NULL;
    if (!event || !event->ticks || recorder->failed)
      continue;
    replay(recorder, event, outside);
    event->ticks = 0; /* if a handler jumps out of this loop, what was played is not played again */
  }
  recorder->shared->queued = 0;
  frames_close(recorder, outside, ENDED_INFERRED, frames_last_seen(recorder));
}
