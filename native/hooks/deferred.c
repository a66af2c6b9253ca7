#include "hooks/deferred.h"

#include "base/memory.h"
#include "base/system.h"
#include "hooks/named.h"
#include "hooks/tails.h"
#include "tree/frames.h"
#include "tree/invocation.h"
#include "unwind/unwind.h"

#define NEAR_BYTES (8 * 1024UL)
#define HANDLER_BYTES (32 * 1024UL) /* the kernel's signal frame, and code without sleds */
#define QUEUE_EVENTS (512 * 1024U)

static bool is_on_alternate_stack(uintptr_t address) {
  stack_t alternate = {0};
  SYSTEM(SYS_sigaltstack, 0, &alternate);
  return address - (uintptr_t)alternate.ss_sp < alternate.ss_size;
}

static bool lies_under(const struct frame *frame, uintptr_t address, uintptr_t within) {
  return frame->cfa - address < within + frame->node->frame_bytes;
}

struct whereabouts {
  uintptr_t stack; /* that the thread was on before any signal handlers; 0 outside an invocation */
  bool holds_hook;
};

/* Handlers' frames may be another fiber's, so they count only if they follow on that stack. */
static struct whereabouts locate(const struct recorder *recorder, uintptr_t hook) {
  const struct frame *frames = NULL, *frame = NULL;
  do { /* the gate is not ours, so they may move meanwhile */
    frames = recorder->frames;
    SIGNAL_FENCE();
    uint64_t replayed = recorder->first_replayed;
    frame = replayed ? frames + replayed - 1 : recorder->top;
    SIGNAL_FENCE();
  } while (frames != recorder->frames);
  bool near = lies_under(frame, hook, NEAR_BYTES);
  for (; frame > frames && (!frame->stack.id || frame->stack.kind == STACK_SIGNAL); frame--)
    if (near && frame->stack.id && !lies_under(frame - 1, frame->cfa, HANDLER_BYTES))
      near = is_on_alternate_stack(frame->cfa);
  return (struct whereabouts){frame->stack.id, near};
}

enum hook_fate deferred_fate_of_hook(struct recorder *recorder, uintptr_t hook,
                                     struct cursor cursor) {
  struct walk walk = walk_from(&recorder->own_stack, cursor);
  bool in_large_frame = false; /* which may hold a fiber's stack */
  while (!walk.signal_frames && walk_step(&walk))
    in_large_frame |=
        hook >= walk.inner_cfa && hook < walk.at.cfa && walk.at.cfa - walk.inner_cfa >= NEAR_BYTES;
  if (walk.signal_frames)
    return HOOK_INTERRUPTED;
  if (in_large_frame)
    return HOOK_SET_ASIDE;
  uintptr_t stack = walk.at.cfa;
  struct whereabouts before = locate(recorder, hook);
  if (!walk.complete && stack != before.stack && !walk_ended_on_fiber(&walk)) {
    /* Without unwind information: a handler runs below the hook, or on the alternate stack. */
    return stack < hook || is_on_alternate_stack(cursor.cfa) ? HOOK_INTERRUPTED : HOOK_ABANDONED;
  }
  /* The handler has gone elsewhere. Only if that is the hook's own stack can it not come back. */
  uintptr_t low = cursor.cfa;
  if (walk.complete && recorder->own_stack.low && recorder->own_stack.low < low)
    low = recorder->own_stack.low;
  bool hook_on_it =
      (stack == before.stack && before.holds_hook) || (hook >= low - NEAR_BYTES && hook < stack);
  return hook_on_it || (!before.stack && is_on_alternate_stack(hook)) ? HOOK_ABANDONED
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
  uint32_t slot = recorder->deferred_count;
  while (recorder->deferred && slot < QUEUE_EVENTS &&
         !__atomic_compare_exchange_n(&recorder->deferred_count, &slot, slot + 1, false,
                                      __ATOMIC_RELAXED, __ATOMIC_RELAXED))
    continue;
  if (recorder->deferred && slot < QUEUE_EVENTS) {
    recorder->deferred[slot] = *event;
    recorder->deferred[slot].registers = NULL;
    recorder->deferred[slot].ticks = clock_ticks();
    recorder->shared->queued += event->kind <= EVENT_ROOT_ENTRY;
  } else {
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
  recorder->first_replayed = outside + 1;
  for (uint32_t next = 0, seen = 0;; seen = ++next) {
    if (__atomic_compare_exchange_n(&recorder->deferred_count, &seen, 0, false, __ATOMIC_RELAXED,
                                    __ATOMIC_RELAXED))
      break;
    if (next == QUEUE_EVENTS) /* a hook that was taken for abandoned has gone on after all */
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
  SIGNAL_FENCE();
  recorder->first_replayed = 0;
}
