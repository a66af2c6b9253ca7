#include "hooks/roots.h"

#include "hooks/careful.h"
#include "hooks/forks.h"
#include "hooks/reconcile.h"
#include "hooks/watch.h"
#include "patch/switching.h"
#include "tree/counting.h"
#include "tree/fold.h"
#include "tree/futures.h"
#include "tree/invocation.h"
#include "tree/sampling.h"
#include "tree/subjects.h"
#include "tree/tags.h"

NOT_INLINED void roots_give_up(void) {
  recorder_stop_watching();
  monitor_retire();
}

NOT_INLINED static struct recorder *acquire(void) {
  uint64_t began = budget_begin_chore();
  struct recorder *recorder = recorder_acquire();
  budget_charge(budget_chore_ticks(began));
  return recorder;
}

struct recorder *roots_recorder(void) {
  if (UNLIKELY(!own_recorder) && recorder_refuses_thread())
    return NULL;
  struct recorder *recorder = !process_is_recorded() ? NULL
                              : own_recorder         ? own_recorder
                                                     : acquire();
  if (UNLIKELY(!recorder))
    roots_give_up();
  return recorder;
}

static bool has_wanted_tag(void) {
  return LIKELY(!settings.tag[0]) ||
         (tags_current()[0] && tags_match(settings.tag, tags_current()));
}

static bool join(struct recorder *recorder, const struct event *event) {
  uint64_t began = budget_begin_chore();
  bool joined = monitor_join(&recorder->member);
  if (UNLIKELY(event_is_first_call(recorder, event)))
    modules_reach(event->entry - SLED_RETURN_OFFSET);
  recorder->spent += budget_chore_ticks(began);
  return joined;
}

/* `function` has its variant. */
static bool push_root(struct recorder *recorder, const struct event *event, uint64_t function,
                      bool traced, uint64_t count) {
  struct root_stack *known = recorder->root_stack = reconcile_root_stack(recorder, event->cursor);
  recorder->now = recorder->paused = recorder->shared->paused = recorder->spans.last_pause.ticks =
      0;
  if (traced && settings.depth && !join(recorder, event))
    return false;
  invocation_begin(recorder, traced);
  struct frame call;
  call.cfa = event->cursor.cfa;
  call.entry = event->entry;
  call.returns_to = event->cursor.pc;
  call.tail = TAIL_NONE;
  call.stack = known->stack;
  call.floor = known->floor;
  recorder->now = 1; /* so that the clock is not read yet */
  return frames_push(recorder, &call, function | (uint64_t)!traced << DP_UNTRACED_BIT, count);
}

/* It is counted as it ends. */
NOT_INLINED static bool push_poll(struct recorder *recorder, const struct event *event) {
  const struct dp_subject *subject = recorder->subject;
  enum poll_kind kind = futures_take(recorder, event->registers, event->entry);
  if (kind == POLL_UNWANTED)
    return false;
  bool first = kind == POLL_FIRST;
  if ((first && !(has_wanted_tag() && sampling_admits())) || channel_header->closing ||
      !push_root(recorder, event, event->argument,
                 first ? sampling_chooses(recorder) : recorder->poll.traced, 0)) {
    futures_abandon(recorder);
    return false;
  }
  recorder->subject = subject;
  futures_begin_poll(recorder, kind);
  return true;
}

static bool push_call(struct recorder *recorder, const struct event *event) {
  const struct dp_subject *subject = recorder->subject =
      subjects_find(recorder, event->argument, event->entry);
  if (UNLIKELY(subject) && subject->polling)
    return push_poll(recorder, event);
  if (!has_wanted_tag() || !sampling_admits())
    return false;
  bool traced = sampling_chooses(recorder);
  uint64_t variant =
      UNLIKELY(subject) ? subjects_enter(recorder, event->argument, event->registers, traced) : 0;
  bool pushed =
      push_root(recorder, event, event->argument | variant << DP_VARIANT_SHIFT, traced, 1);
  recorder->subject = subject;
  return pushed;
}

/* deepprof asks for no more to begin and then waits for the open ones, so this one says that it is
 * open before it looks. */
bool roots_begin(struct recorder *recorder, const struct event *event) {
  recorder->shared->began = 1;
  SIGNAL_FENCE();
  bool begun = LIKELY(event->kind == EVENT_ROOT_ENTRY)
                   ? push_call(recorder, event)
                   : push_root(recorder, event, event->argument, true, 1);
  if (UNLIKELY(!begun))
    recorder->shared->began = 0;
  fold_publish(recorder);
  return begun;
}

void roots_start_clock(struct recorder *recorder) {
  recorder->shared->began = recorder->top->node->opened = recorder->folded_at = recorder->now =
      clock_ticks();
}

/* The hook that has closed the gate is under a signal handler, or has been left by one. Nothing
 * tells if it will go on, so its recorder is left to it. */
NOT_INLINED static struct recorder *set_aside(struct recorder *recorder,
                                              const struct event *event) {
  struct walk walk = walk_from(NULL, event->cursor);
  while (!walk.signal_frames && walk_step(&walk))
    continue;
  if (!walk.signal_frames)
    channel_fault(DP_FAULT_HOOK_SET_ASIDE, 0);
  monitor_leave(&recorder->member);
  recorder = recorder_acquire();
  if (!recorder)
    roots_give_up();
  return recorder;
}

void roots_enter(const struct event *event) {
  if (UNLIKELY(process_may_only_count()) && !recording &&
      counting_takes_in_child(event->cursor, event->argument))
    return;
  struct recorder *recorder = roots_recorder();
  while (recorder && UNLIKELY(!recorder_close_gate(recorder)))
    recorder = set_aside(recorder, event);
  if (!recorder)
    return;
  const struct log *log = recorder->log;
  if (UNLIKELY(!frames_empty(recorder) || recorder->suspended || log_end(log) != log->events)) {
    recorder_open_gate(recorder);
    careful_event(recorder, event);
    return;
  }
  if (settings.budget && counting_takes(recorder, event->cursor, event->argument)) {
    recorder_open_gate(recorder);
    return;
  }
  recorder->announced = false;
  bool begun = roots_begin(recorder, event),
       joined = begun && settings.depth && !recorder->top->untraced;
  if (UNLIKELY(!begun)) {
    invocation_leave_if_done(recorder);
    recorder_open_gate(recorder);
    if (recorder->failed)
      roots_give_up();
    return;
  }
  uintptr_t lowest = watch_aim_at_root(recorder);
  roots_start_clock(recorder);
  recorder_open_gate(recorder);
  if (joined && UNLIKELY(!recorder->member.inside) && join(recorder, event))
    lowest = 0; /* it was set aside meanwhile */
  watch_start(recorder, lowest);
}

static bool ends_invocation(const struct recorder *recorder, struct cursor exit) {
  const struct frame *root = recorder->frames + 1;
  return recorder->run == 1 && root->cfa == exit.cfa && root->returns_to == exit.pc &&
         !recorder->suspended && recorder->log->next < recorder->log->limit;
}

bool roots_leave(struct recorder *recorder, const struct registers *registers) {
  struct cursor exit = returns_cursor(registers);
  if (place_of(exit.cfa) != own_log->top || own_log->floor == LOG_CLOSED)
    return false;
  lowest_watched = WATCH_NOTHING;
  SIGNAL_FENCE();
  uint64_t ticks = clock_ticks();
  if (!recorder_close_gate(recorder))
    return false;
  if (UNLIKELY(!ends_invocation(recorder, exit))) {
    recorder_open_gate(recorder);
    return false;
  }
  recorder_stop_watching();
  struct log *log = recorder->log;
  log_close(log);
  uint64_t now = recorder->now = ticks - recorder->paused;
  const struct dp_node *root = recorder->frames[1].node;
  if (log_end(log) != log->events || frames_depth(recorder) > 1) {
    struct dp_event *last = log_slot(log, arch_take(&log->next, sizeof *last));
    last->detail = 0;
    *log_ticks(log, last) = ticks;
    SIGNAL_FENCE();
    last->head = place_of(exit.cfa) | DP_EVENT_EXIT | EVENT_FLAG(TIMED);
    uint64_t taken = now > root->opened ? now - root->opened : 0;
    fold(recorder, tree_is_untraced(root) ? DP_BANDS : invocation_band(recorder, root->root, taken),
         true);
  }
  recorder->at_exit = registers;
  frames_close(recorder, 0, ENDED_SEEN, now);
  recorder->at_exit = NULL;
  fold_publish(recorder);
  invocation_leave_if_done(recorder);
  recorder_open_gate(recorder);
  if (UNLIKELY(recorder->failed))
    roots_give_up();
  return true;
}
