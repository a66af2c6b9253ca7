#include "hooks/events.h"

#include "base/system.h"
#include "hooks/deferred.h"
#include "hooks/forks.h"
#include "hooks/named.h"
#include "hooks/points.h"
#include "hooks/reconcile.h"
#include "hooks/tails.h"
#include "patch/sleds.h"
#include "tree/frames.h"
#include "tree/invocation.h"
#include "tree/notes.h"
#include "tree/sampling.h"
#include "tree/tags.h"

void event_open(struct recorder *recorder, const struct event *event, struct stack stack) {
  struct frame call = {
      .cfa = event->cursor.cfa,
      .entry = event->entry,
      .returns_to = event->cursor.pc,
      .stack = stack,
  };
  frames_push(recorder, &call, event->argument, 1);
}

static void begin(struct recorder *recorder, const struct event *event) {
  struct stack stack = reconcile_root_stack(recorder, event->cursor);
  recorder->now = recorder->paused = recorder->shared->paused = recorder->spans.pause_count = 0;
  bool recorded = sampling_chooses(recorder);
  if (recorded && settings.depth && !invocation_join(recorder))
    return;
  bool delayed = recorded || recorder->deferred_count;
  deferred_replay(recorder); /* a handler that has run so far was not inside this invocation */
  if (!recorder->member.inside || (!recorded && !recorder->suspended))
    invocation_watch(recorder, recorder->suspended ? 0 : arch_stub_stack(event->cursor.cfa));
  invocation_begin(recorder, recorded);
  struct event root = *event;
  root.argument |= (uint64_t)!recorded << DP_ALONE_BIT;
  /* The root's clock starts only now, after any patching. */
  if (delayed)
    recorder->now = 0;
  event_open(recorder, &root, stack);
}

static bool has_wanted_tag(void) {
  return !settings.tag[0] || (tags_current()[0] && tags_match(settings.tag, tags_current()));
}

/* deepprof asks for no more to begin and then waits for the open ones, so this one says that it is
 * open before it looks. */
static void begin_if_admitted(struct recorder *recorder, const struct event *event) {
  recorder->shared->began = 1;
  SIGNAL_FENCE();
  if (sampling_admits())
    begin(recorder, event);
  recorder->shared->began = frames_empty(recorder) ? 0 : recorder->now;
}

static void enter(struct recorder *recorder, const struct event *event) {
  enum occasion occasion = event->kind == EVENT_ROOT_ENTRY ? AT_ROOT_ENTRY : AT_ANY_EVENT;
  struct stack stack = {0};
  while (!frames_empty(recorder) || recorder->suspended) {
    stack = reconcile(recorder, event->cursor, occasion);
    if (recorder->top->cfa != event->cursor.cfa || event->named ||
        tails_continue_into(recorder, event))
      break;
    reconcile_drop(recorder, frames_below_top_call(recorder), occasion);
  }
  if (!frames_empty(recorder))
    event_open(recorder, event, stack);
  else if (event->kind == EVENT_ROOT_ENTRY && has_wanted_tag())
    begin_if_admitted(recorder, event);
}

/* Whether the call that the event is about is now the top frame. */
static bool find_own_frame(struct recorder *recorder, const struct event *event) {
  if (recorder->top->cfa != event->cursor.cfa || recorder->top->returns_to != event->cursor.pc)
    reconcile(recorder, event->cursor, AT_ANY_EVENT);
  return recorder->top->cfa == event->cursor.cfa;
}

static void leave_by_tail_call(struct recorder *recorder, const struct event *event) {
  if (!find_own_frame(recorder, event))
    return;
  event_note_tail(recorder, event);
  if (event->kind != EVENT_TAIL)
    return;
  /* Timed at the root alone, it has jumped to where the sleds may be off. */
  if (!recorder->member.inside && module_has_entry_sled(branch_destination(event->argument))) {
    uint64_t began = clock_ticks();
    monitor_join(&recorder->member);
    recorder_discount(recorder, began);
  }
  /* If the root leaves this way for code without sleds, this is the last we see of it. */
  if (recorder->top->cfa == recorder->frames[1].cfa)
    recorder->latest = recorder_now(recorder);
}

static void handle(struct recorder *recorder, const struct event *event) {
  switch (event->kind) {
  case EVENT_ENTRY:
  case EVENT_ROOT_ENTRY:
    enter(recorder, event);
    break;
  case EVENT_EXIT:
    if (!find_own_frame(recorder, event))
      break;
    if (event->named)
      named_close(recorder, event, 0, recorder_now(recorder));
    else
      frames_close(recorder, frames_below_top_call(recorder), ENDED_SEEN, recorder_now(recorder));
    break;
  case EVENT_TAIL:
  case EVENT_TAIL_SLEDDED:
  case EVENT_TAIL_LIBRARY:
    leave_by_tail_call(recorder, event);
    break;
  case EVENT_NOTICE:
  case EVENT_CATCH:
  case EVENT_LONGJMP:
  case EVENT_FATAL:
  case EVENT_END:
    reconcile(recorder, event->cursor,
              event->kind == EVENT_CATCH || event->kind == EVENT_LONGJMP ? AT_LANDING
                                                                         : AT_ANY_EVENT);
    if (event->kind == EVENT_CATCH || event->kind == EVENT_LONGJMP)
      named_land(recorder, event);
    recorder->latest = recorder_now(recorder);
    if (event->kind == EVENT_END)
      frames_close(recorder, 0, ENDED_INFERRED, recorder->latest);
    break;
  default:
    break;
  }
}

/* Opens the frames inherited over a fork again, in the child's own tree. */
static bool continue_in_child(struct recorder *recorder) {
  uint64_t mask = signals_block(), depth = frames_depth(recorder);
  bool joined = recorder->member.inside,
       adopted = process_is_recorded() && recorder_adopt(recorder);
  recorder->top = recorder->frames;
  recorder->run = recorder->now = recorder->paused = 0;
  if (adopted && depth && (!joined || monitor_join(&recorder->member))) {
    invocation_begin(recorder, false);
    recorder->inherited = true;
    for (uint64_t i = 1; i <= depth; i++) {
      struct frame call = recorder->frames[i];
      if (!frames_reopen(recorder, &call))
        break;
    }
  }
  for (uint64_t i = frames_depth(recorder) + 1; i <= depth; i++)
    recorder->frames[i].stack.id = 0;
  signals_restore(mask);
  return adopted;
}

static void give_up(void) {
  recorder_stop_watching();
  monitor_retire();
}

/* Whether the hook that has left the gate closed will go on. If so, this deals with the event. */
static bool yields_to(struct recorder *recorder, uintptr_t hook, const struct event *event) {
  /* Nothing returns to a hook once the thread or the process is ending. */
  if (event->kind == EVENT_END || event->kind == EVENT_FATAL)
    return false;
  enum hook_fate fate = deferred_fate_of_hook(recorder, hook, event->cursor);
  if (fate == HOOK_INTERRUPTED)
    deferred_add(recorder, event);
  if (fate == HOOK_SET_ASIDE)
    deferred_drop(event);
  return fate != HOOK_ABANDONED;
}

void event_dispatch(struct recorder *recorder, const struct event *event) {
  volatile uintptr_t *gate = recorder->gate;
  uintptr_t seen = 0;
  bool abandoned = false;
  do {
    seen = *gate;
    abandoned = seen > GATE_OPEN;
    if (abandoned && yields_to(recorder, seen, event))
      return;
    if (seen == GATE_FORKED || recorder->forked_in_hook) {
      if (!continue_in_child(recorder)) {
        give_up();
        return;
      }
      seen = *gate;
    }
  } while (!arch_replace(recorder->gate, seen, (uintptr_t)&gate));
  SIGNAL_FENCE();
  if (abandoned) {
    frames_repair(recorder);
    deferred_replay(recorder);
  }
  recorder->now = 0;
  handle(recorder, event);
  for (;;) {
    recorder->failed |= recorder->forked_in_hook && !continue_in_child(recorder);
    deferred_replay(recorder);
    invocation_leave_if_done(recorder);
    SIGNAL_FENCE();
    *gate = GATE_OPEN;
    SIGNAL_FENCE();
    if (!recorder->deferred_count || !arch_replace(recorder->gate, GATE_OPEN, (uintptr_t)&gate))
      break;
    SIGNAL_FENCE();
  }
  if (recorder->failed)
    give_up();
}

static uintptr_t tail_of(enum event_kind kind, uintptr_t in_sled,
                         const struct registers *registers) {
  if (kind != EVENT_TAIL)
    return kind == EVENT_TAIL_SLEDDED ? TAIL_SLEDDED : TAIL_LIBRARY;
  uintptr_t target = branch_target(in_sled, registers);
  return target > TAIL_UNKNOWN ? target : TAIL_UNKNOWN;
}

struct recorder *event_recorder(enum event_kind kind) {
  if (kind != EVENT_ROOT_ENTRY)
    return recording;
  struct recorder *recorder = !process_is_recorded() ? NULL
                              : own_recorder         ? own_recorder
                                                     : recorder_acquire();
  if (!recorder)
    give_up();
  return recorder;
}

void event_fired(const struct registers *registers, enum event_kind kind, uintptr_t in_sled,
                 uint64_t function) {
  struct recorder *recorder = event_recorder(kind);
  if (!recorder)
    return;
  struct event event = {
      .kind = kind,
      .saved_registers = arch_saved_registers(registers),
      .cursor = arch_cursor(registers),
      .entry = in_sled,
      .argument = function,
      .registers = registers,
  };
  if (kind == EVENT_TAIL || kind == EVENT_TAIL_SLEDDED || kind == EVENT_TAIL_LIBRARY)
    event.argument = tail_of(kind, in_sled, registers);
  else if (kind == EVENT_LONGJMP)
    event.cursor = arch_longjmp_target(registers);
  if (kind != EVENT_TAIL || !branch_is_local(in_sled, event.argument))
    event_dispatch(recorder, &event);
}

void hook_fired(const struct registers *registers, enum event_kind kind, uintptr_t in_sled,
                uint64_t function) {
  if (kind <= EVENT_END)
    event_fired(registers, kind, in_sled, function);
  else if (kind == EVENT_POINT)
    points_fired(registers, in_sled);
  else if (kind >= EVENT_NAMED_ENTRY)
    named_fired(registers, kind == EVENT_NAMED_EXIT);
  else if (kind == EVENT_CUSTOM)
    notes_add(DP_NOTE_CUSTOM, 0, arch_argument(registers, 0), arch_argument(registers, 1));
  else
    notes_add(DP_NOTE_TYPED, arch_argument(registers, 0), arch_argument(registers, 1),
              arch_argument(registers, 2));
}
