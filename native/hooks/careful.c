#include "hooks/careful.h"

#include "hooks/code_facts.h"
#include "hooks/forks.h"
#include "hooks/named.h"
#include "hooks/reconcile.h"
#include "hooks/roots.h"
#include "hooks/watch.h"
#include "patch/sleds.h"
#include "patch/switching.h"
#include "tree/counting.h"
#include "tree/fold.h"
#include "tree/invocation.h"
#include "tree/notes.h"
#include "tree/spans.h"
#include "tree/tails.h"

#define MOST_CALLERS_TRIED 4

static bool is_continued(struct recorder *recorder, const struct event *event) {
  struct arrival arrival = {event->cursor.cfa, event->entry, event->cursor.pc, 0, 0};
  if (recorder->top->tail > TAIL_UNKNOWN) {
    arrival.digest = arch_saved_registers(event->registers);
    arrival.would_call = branch_would_call(arrival.returns_to, event->registers);
  }
  return tails_continue_into(recorder, &arrival);
}

/* Whether the run that has just begun lies inside a frame of the one before. */
static bool is_nested_stack(const struct recorder *recorder) {
  const struct frame *first = recorder->frames + recorder->run;
  return recorder->run > 1 && first->stack.kind == STACK_FOREIGN && first->cfa > first[-1].cfa &&
         first->cfa < recorder->frames[first->outer_run].cfa;
}

static void enter(struct recorder *recorder, const struct event *event) {
  enum occasion occasion = event->kind == EVENT_ROOT_ENTRY ? AT_ROOT_ENTRY : AT_ANY_EVENT;
  struct frame call = {
      .cfa = event->cursor.cfa, .entry = event->entry, .returns_to = event->cursor.pc};
  while (!frames_empty(recorder) || recorder->suspended) {
    call.stack = reconcile(recorder, event->cursor, occasion);
    if (recorder->top->cfa != call.cfa || event->named || is_continued(recorder, event))
      break;
    reconcile_drop(recorder, frames_below_top_call(recorder), occasion);
  }
  if (!frames_empty(recorder)) {
    if (recorder->member.inside && call.stack.id && call.stack.kind == STACK_FOREIGN &&
        !reach_is_everything)
      modules_reach(0);
    if (event_is_first_call(recorder, event))
      modules_reach(event->entry - SLED_RETURN_OFFSET);
    frames_push(recorder, &call, event->argument, 1);
  } else if (event->kind == EVENT_ROOT_ENTRY &&
             !counting_takes(recorder, event->cursor, event->argument) &&
             roots_begin(recorder, event))
    roots_start_clock(recorder);
}

/* Whether the call that the event is about is now the top frame. */
static bool find_own_frame(struct recorder *recorder, const struct event *event) {
  if (recorder->top->cfa != event->cursor.cfa || recorder->top->returns_to != event->cursor.pc)
    reconcile(recorder, event->cursor, AT_ANY_EVENT);
  return recorder->top->cfa == event->cursor.cfa;
}

static void leave(struct recorder *recorder, const struct event *event) {
  if (!find_own_frame(recorder, event))
    return;
  uint64_t own = frames_depth(recorder), keep = frames_below_top_call(recorder);
  if (event->named)
    keep = frames_below_named(recorder, event->cursor.cfa, event->entry, &own);
  if (own) {
    frames_close(recorder, own, ENDED_INFERRED, recorder->now);
    recorder->at_exit = event->registers;
    frames_close(recorder, keep, ENDED_SEEN, recorder->now);
    recorder->at_exit = NULL;
  }
}

/* When a root leaves for code without sleds, only its callers' sleds can tell that it has ended. */
static void reach_caller(struct recorder *recorder, struct cursor cursor) {
  struct walk walk = walk_from(&recorder->own_stack, cursor);
  for (int i = 0; i < MOST_CALLERS_TRIED; i++) {
    unsigned facts = code_facts_of_caller(walk.at.pc);
    if (facts & CODE_UNREACHED)
      modules_reach(walk.at.pc - 1);
    if ((facts & (CODE_SLEDDED | CODE_UNREACHED)) || !walk_step(&walk))
      return;
  }
}

static void leave_by_tail_call(struct recorder *recorder, const struct event *event) {
  if (!find_own_frame(recorder, event))
    return;
  recorder->top->tail = event->argument;
  frames_note_change(recorder, recorder->top);
  /* Timed at the root alone, it has jumped to where the sleds may be off. */
  if (!recorder->member.inside && event->kind == EVENT_TAIL && event->argument == TAIL_SLEDDED)
    monitor_join(&recorder->member);
  if (recorder->member.inside && event->argument != TAIL_SLEDDED &&
      recorder->top->cfa == recorder->frames[1].cfa)
    reach_caller(recorder, event->cursor);
  /* If the root leaves this way for code without sleds, this is the last we see of it. */
  recorder->latest = recorder->now;
}

static void take_notice(struct recorder *recorder, const struct event *event) {
  bool lands = event->kind == EVENT_CATCH || event->kind == EVENT_LONGJMP;
  recorder->announced = true;
  reconcile(recorder, event->cursor, lands ? AT_LANDING : AT_ANY_EVENT);
  if (lands)
    named_land(recorder, event);
  recorder->latest = recorder->now;
  if (event->kind == EVENT_END)
    frames_close(recorder, 0, ENDED_INFERRED, recorder->now);
}

static void handle(struct recorder *recorder, const struct event *event) {
  bool announced = recorder->announced;
  if (event_is_entry(event))
    enter(recorder, event);
  else if (event->kind == EVENT_EXIT)
    leave(recorder, event);
  else if (event->kind <= EVENT_TAIL_SLEDDED)
    leave_by_tail_call(recorder, event);
  else
    take_notice(recorder, event);
  recorder->announced = event->kind == EVENT_NOTICE;
  recorder->nested_stacks |= !announced && is_nested_stack(recorder);
  if (recorder->switched && log_has_paused_hook(recorder))
    channel_fault(DP_FAULT_HOOK_SET_ASIDE, 0);
  recorder->switched = false;
}

/* If a signal handler has had the log replaced before the hook wrote its event, that comes now. */
static void handle_full_log(struct recorder *recorder, const struct event *full) {
  struct dp_event logged;
  if (!log_reclaim(recorder, (struct dp_event *)full->argument, &logged))
    return;
  uint64_t kind = logged.head & DP_EVENT_KIND_MASK, function = log_function(&logged);
  struct event event = *full;
  event.kind = kind == DP_EVENT_EXIT   ? EVENT_EXIT
               : kind == DP_EVENT_TAIL ? EVENT_TAIL_SLEDDED
                                       : EVENT_ENTRY;
  event.argument = kind == DP_EVENT_TAIL ? logged.detail : function;
  event.entry = code_maps[function >> 32].base + (uint32_t)function + SLED_RETURN_OFFSET;
  handle(recorder, &event);
}

OFF_THE_CLOCK struct recorder *careful_begin(struct recorder *recorder) {
  if (!recorder || !recorder_close_gate(recorder))
    return NULL;
  if (log_is_inherited(recorder->log) && !forks_continue_in_child(recorder)) {
    recorder_open_gate(recorder);
    roots_give_up();
    return NULL;
  }
  recorder->now = clock_ticks() - recorder->paused;
  recorder->doubt = recorder->log->doubt;
  fold(recorder, DP_BANDS, false);
  return recorder;
}

OFF_THE_CLOCK void careful_end(struct recorder *recorder) {
  if (!recorder)
    return;
  fold_publish(recorder);
  invocation_leave_if_done(recorder);
  uintptr_t lowest = watch_aim(recorder, recorder->doubt);
  if (recorder->failed)
    roots_give_up();
  else if (frames_empty(recorder) && !recorder->suspended)
    recorder_stop_watching();
  else
    watch_start(recorder, lowest);
  uint64_t resumed = clock_ticks() - recorder->paused;
  if (!frames_empty(recorder) && resumed > recorder->now)
    spans_pause(recorder, resumed - recorder->now);
  recorder_open_gate(recorder);
}

OFF_THE_CLOCK static void handle_carefully(struct recorder *recorder, const struct event *event) {
  bool full = event->kind == EVENT_LOG_FULL || recorder->log->next >= recorder->log->limit;
  if (!careful_begin(recorder))
    return;
  recorder->shared->careful += !full && !event_is_first_call(recorder, event);
  (event->kind == EVENT_LOG_FULL ? handle_full_log : handle)(recorder, event);
  careful_end(recorder);
}

/* Its system calls lie outside the pause, so samples have to take them off. */
NOT_INLINED bool careful_event(struct recorder *recorder, const struct event *event) {
  uint64_t mask = signals_block();
  /* The recording may have ended under a signal handler, since the caller read `recorder`. */
  bool gone = !own_recorder, closed = !gone && recorder->gate != GATE_OPEN;
  if (!gone)
    handle_carefully(recorder, event);
  signals_restore(mask);
  return !closed;
}

NOT_INLINED void careful_note(enum dp_note_kind kind, uint64_t value, uintptr_t payload,
                              uint64_t size) {
  if (!recording)
    return;
  uint64_t mask = signals_block();
  struct recorder *recorder = careful_begin(recording);
  if (recorder)
    notes_add(recorder, kind, value, payload, size);
  careful_end(recorder);
  signals_restore(mask);
}
