#include "hooks/logging.h"

#include "hooks/careful.h"
#include "hooks/code_facts.h"
#include "patch/code_map.h"
#include "patch/memo.h"
#include "patch/sleds.h"

/* What follows a record's first slot. */
struct trail {
  uint64_t count;
  uintptr_t after; /* unless 0, the steps hold only straight after an exit at this place */
  struct {
    uint64_t head, detail;
  } slots[LONGEST_RECORD - 1];
};

static inline void add_step(struct trail *trail, uintptr_t cfa, uintptr_t pc) {
  trail->slots[trail->count].head = place_of(cfa) | DP_EVENT_STEP;
  trail->slots[trail->count++].detail = pc;
}

/* Calls that have ended unseen can lie anywhere under the caller's own frame. */
NOT_INLINED static void add_callers_place(struct walk walk, struct trail *trail) {
  if (walk_step(&walk))
    add_step(trail, place_of(walk.at.cfa), 0);
}

static struct walk walk_in_log(const struct log *log, struct cursor at) {
  return walk_from(&(struct known_stack){log->floor, log->top + sizeof at.pc}, at);
}

NOT_INLINED static void report_full(struct recorder *recorder, const struct event *event,
                                    struct dp_event *slot) {
  struct event full = *event;
  full.kind = EVENT_LOG_FULL;
  full.argument = (uintptr_t)slot;
  careful_event(recorder, &full);
}

static inline bool append(struct recorder *recorder, struct log *log, const struct event *event,
                          uint64_t head, uint64_t detail, const struct trail *trail) {
  uint64_t count = trail ? trail->count : 0;
  if (log->next >= log->limit)
    return false;
  uintptr_t offset = arch_take(&log->next, (1 + count) * sizeof(struct dp_event));
  if (log_is_inherited(log))
    return false;
  struct dp_event *slot = log_slot(log, offset);
  if (trail && trail->after && (slot[-1].head & ~EVENT_FLAG(TIMED)) != trail->after) {
    for (uint64_t i = 0; i <= count; i++)
      slot[i] = (struct dp_event){NO_EVENT, 0};
    log->callback.cfa = 0;
    return false;
  }
  for (uint64_t i = 0; i < count; i++) {
    slot[1 + i].head = trail->slots[i].head;
    slot[1 + i].detail = trail->slots[i].detail;
  }
  slot->detail = detail;
  if (head & EVENT_FLAG(TIMED))
    *log_ticks(log, slot) = clock_ticks();
  SIGNAL_FENCE();
  slot->head = head | place_of(event->cursor.cfa) | (event->named ? EVENT_FLAG(NAMED) : 0);
  /* After an inlined call, the function that holds it is still open at the same place. */
  bool gone = event->probed || (event->kind == EVENT_EXIT && !event->named);
  if ((head & EVENT_FLAG(TIMED)) && !(event->probed && place_of(event->cursor.cfa) >= log->ceiling))
    log->timed_from = place_of(event->cursor.cfa) + gone * sizeof(uintptr_t);
  SIGNAL_FENCE();
  if (UNLIKELY(offset >= log->limit))
    report_full(recorder, event, slot);
  return true;
}

static uint64_t module_bits(uint64_t function) { return function >> 32 << DP_EVENT_MODULE_SHIFT; }

static uint64_t *step_seen(struct recorder *recorder, struct cursor at) {
  return &recorder->steps_seen[at.cfa / (2 * sizeof at.cfa) % STEPS_SEEN];
}

static uint64_t step_digest(const struct recorder *recorder, struct cursor at) {
  return (at.cfa + (recorder->way_out << DIGEST_SHIFT)) * HASH_FACTOR ^ at.pc;
}

/* Code that calls back many times does so from under the same calls. If the last callback has just
 * returned, a walk that meets one of its steps would go on as that did. */
static bool meets_last_callback(struct recorder *recorder, const struct callback *last,
                                struct cursor at) {
  bool same = at.cfa == last->cfa
                  ? at.pc == last->pc
                  : at.cfa > last->cfa && *step_seen(recorder, at) == step_digest(recorder, at);
  return same && last->guard >= at.cfa && *(uintptr_t *)last->guard == last->guarded;
}

/* Steps out to a caller with one of the `wanted` facts. A frame that has jumped to code without
 * sleds can lie on the way, so the steps that could meet one are logged too. */
NOT_INLINED static bool step_out(struct recorder *recorder, struct log *log, struct cursor at,
                                 unsigned facts, unsigned wanted, struct trail *trail) {
  struct walk walk = walk_in_log(log, at);
  struct callback last = log->callback, found = {at.cfa, at.pc, at.cfa, 0, 0, 0};
  bool may_meet =
      last.cfa && last.guard <= log->top && place_of(at.cfa) > log->doubt && wanted == CODE_SLEDDED;
  /* Under a traced root every function is reached. So one that is not shows that the root is over.
   */
  unsigned unsure = CODE_UNSURE | (wanted == CODE_SLEDDED ? CODE_UNREACHED : 0);
  while (!(facts & (wanted | CODE_IN_HOOK))) {
    if (may_meet && meets_last_callback(recorder, &last, walk.at)) {
      found =
          (struct callback){at.cfa, at.pc, last.outer_cfa, last.outer_pc, last.guard, last.guarded};
      trail->after = place_of(last.cfa);
      break;
    }
    *step_seen(recorder, walk.at) = step_digest(recorder, walk.at);
    if (walk.inner_pc && place_of(walk.at.cfa) <= log->doubt)
      add_step(trail, walk.at.cfa, walk.at.pc);
    if ((facts & unsure) || trail->count > LONGEST_RECORD - 5 || !walk_step(&walk) ||
        walk.signal_frames)
      return false;
    found.guard = walk.return_slot;
    found.guarded = *(uintptr_t *)found.guard;
    if (place_of(walk.at.cfa) >= log->top) {
      if (place_of(walk.at.cfa) > log->top || walk.at.pc != log->top_returns_to ||
          walk.inner_pc <= log->heir_start || walk.inner_pc > log->heir_end)
        return false;
      break;
    }
    facts = code_facts_of_caller(walk.at.pc);
    found.outer_cfa = walk.at.cfa;
    found.outer_pc = facts & wanted ? walk.at.pc : 0;
  }
  add_step(trail, found.outer_cfa, found.outer_pc);
  if ((facts & wanted) && (facts & CODE_FRAMED))
    add_callers_place(walk, trail);
  recorder->way_out += !last.cfa || found.guard != last.guard || found.guarded != last.guarded;
  log->callback =
      (struct callback){0, at.pc, found.outer_cfa, found.outer_pc, found.guard, found.guarded};
  SIGNAL_FENCE();
  log->callback.cfa = found.guard && wanted == CODE_SLEDDED ? at.cfa : 0;
  return true;
}

NOT_INLINED static void add_registers(const struct log *log, const struct event *event,
                                      struct trail *trail) {
  uint64_t digest = (uint64_t)arch_saved_registers(event->registers) << DIGEST_SHIFT;
  uintptr_t site = event->cursor.pc, place = place_of(event->cursor.cfa);
  bool other_call = (log->last_jump & ADDRESS_MASK) == place && log->last_jump != (place | digest);
  trail->slots[trail->count].head = DP_EVENT_REGISTERS;
  trail->slots[trail->count++].detail =
      digest |
      (other_call || branch_called_before(site) ? 0 : branch_would_call(site, event->registers));
}

/* For an event at the place of the run's first call: whether it is of a function inlined there. */
static bool is_inlined_at_top(const struct log *log, const struct event *event) {
  return event->named && event->cursor.pc == log->top_returns_to && event->entry != log->top_entry;
}

static bool find_way_out(struct recorder *recorder, struct log *log, const struct event *event,
                         struct trail *trail) {
  struct cursor at = event->cursor;
  add_step(trail, at.cfa, at.pc);
  if (place_of(at.cfa) == log->top) {
    bool continues = log->continues == log->top && at.pc == log->top_returns_to;
    log->continues = 0;
    return continues || is_inlined_at_top(log, event);
  }
  /* A root is seen even where its callers are not. */
  unsigned wanted = arch_stub_stack(at.cfa) < watched_from() ? CODE_ALWAYS_SEEN : CODE_SLEDDED;
  unsigned facts = code_facts_of_caller(at.pc);
  if (!(facts & wanted) && !step_out(recorder, log, at, facts, wanted, trail))
    return false;
  if ((facts & wanted) && (facts & CODE_FRAMED))
    add_callers_place(walk_in_log(log, at), trail);
  if (event->probed)
    log->callback.cfa = 0; /* its return will not be seen */
  if (place_of(at.cfa) <= log->doubt && event->registers && code_facts_is_doubtful(at.pc))
    add_registers(log, event, trail);
  return true;
}

NOT_INLINED static bool enter(struct recorder *recorder, struct log *log,
                              const struct event *event) {
  struct trail trail;
  trail.count = trail.after = 0;
  if (!find_way_out(recorder, log, event, &trail))
    return false;
  uintptr_t place = place_of(event->cursor.cfa);
  const uint8_t *allowance = code_map_allowance(event->argument);
  bool excluded = event->kind == EVENT_EXCLUDED_ENTRY;
  bool timed = (!event->probed && (!allowance || *allowance != ALLOWANCE_UNTIMED)) ||
               place >= log->timed_from ||
               (log->doubt >= log->timed_from &&
                (trail.slots[trail.count - 1].head & PLACE_MASK) >= log->timed_from);
  uint64_t head = DP_EVENT_FAR_ENTRY | module_bits(event->argument) |
                  (timed ? EVENT_FLAG(TIMED) : 0) | (excluded ? EVENT_FLAG(EXCLUDED) : 0);
  return append(recorder, log, event, head, trail.count << 32 | (uint32_t)event->argument, &trail);
}

static bool leave(struct recorder *recorder, struct log *log, const struct event *event) {
  uintptr_t place = place_of(event->cursor.cfa);
  if (place == log->top && !is_inlined_at_top(log, event))
    return false;
  bool timed = place >= log->timed_from;
  uint64_t function = event->named ? event->argument : 0;
  return append(recorder, log, event,
                DP_EVENT_EXIT | module_bits(function) | (timed ? EVENT_FLAG(TIMED) : 0),
                (uint32_t)function, NULL);
}

static bool jump_away(struct recorder *recorder, struct log *log, const struct event *event) {
  uintptr_t place = place_of(event->cursor.cfa);
  bool sledded = event->argument == TAIL_SLEDDED;
  if (place == log->top &&
      !(sledded && (event->kind == EVENT_TAIL_SLEDDED || recorder->member.inside)))
    return false;
  if (!sledded) {
    log->doubt = place > log->doubt ? place : log->doubt;
    log->last_jump = place | (event->argument & ~ADDRESS_MASK);
  }
  bool logged = append(recorder, log, event, DP_EVENT_TAIL, event->argument, NULL);
  if (logged && place == log->top)
    log->continues = place;
  return logged;
}

/* The hooks skip what lies deeper than an excluded call, until they see anything that does not.
 * This comes after the event is logged, so that a signal handler's careful path agrees with it. */
static void follow_exclusion(const struct recorder *recorder, struct log *log,
                             const struct event *event) {
  uintptr_t place = place_of(event->cursor.cfa);
  if (place >= log->ceiling && log->ceiling < log->top) {
    lowest_watched = WATCH_FROM(0);
    SIGNAL_FENCE();
    log->ceiling = log->top;
  }
  if (event->kind == EVENT_EXCLUDED_ENTRY && !event->named && place < log->ceiling &&
      !recorder->watches_excluded) {
    log->timed_from = place < log->timed_from ? place : log->timed_from;
    log->ceiling = place;
    SIGNAL_FENCE();
    lowest_watched = WATCH_FROM(arch_stub_stack(event->cursor.cfa));
  }
}

bool logging_try(struct recorder *recorder, const struct event *event) {
  struct log *log = own_log;
  uintptr_t place = place_of(event->cursor.cfa);
  if (event->kind > EVENT_TAIL_SLEDDED || place < log->floor || place > log->top ||
      event_is_first_call(recorder, event))
    return false;
  /* An entry fails once if the last callback turns out not to have just returned. */
  bool logged = event_is_entry(event) ? enter(recorder, log, event) || enter(recorder, log, event)
                : event->kind == EVENT_EXIT ? leave(recorder, log, event)
                                            : jump_away(recorder, log, event);
  if (logged && UNLIKELY(log->ceiling < log->top || event->kind == EVENT_EXCLUDED_ENTRY) &&
      log == own_log)
    follow_exclusion(recorder, log, event);
  return logged;
}
