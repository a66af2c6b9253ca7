#include "hooks/points.h"

#include "base/system.h"
#include "hooks/careful.h"
#include "hooks/forks.h"
#include "hooks/hits.h"
#include "hooks/probed.h"
#include "hooks/rules.h"
#include "patch/modules.h"
#include "tree/tags.h"

/* A sleep looks this often whether its point, and deepprof, are still there. */
#define LONGEST_NAP_NS (20 * NS_PER_MS)

static uint32_t running;
static uint32_t recordings_ended;

/* Sequentially consistent, with the monitor's state: whoever retires it sees this, or is seen. */
bool points_running(void) { return __atomic_load_n(&running, __ATOMIC_SEQ_CST); }

void points_forget(void) { recordings_ended++; }

void points_after_fork(void) { running = 0; }

/* A thread needs no recorder to get here, so it announces that it is using the recording's memory.
 * Signals are blocked meanwhile: a handler might never return. */
struct firing {
  uint64_t mask;
  uint32_t recording_number;
  struct dp_sled sled;
  uintptr_t entry_sled;
  uint64_t function;
  struct cursor cursor;
  struct registers *registers;
  bool skips_call;
};

static void leave(const struct firing *firing) {
  __atomic_fetch_sub(&running, 1, __ATOMIC_SEQ_CST);
  signals_restore(firing->mask);
}

static bool enter(struct firing *firing, bool first) {
  if (!process_is_recorded() || recorder_refuses_thread())
    return false;
  firing->mask = signals_block();
  __atomic_fetch_add(&running, 1, __ATOMIC_SEQ_CST);
  bool going_on = !monitor_retired() && (first || firing->recording_number == recordings_ended);
  firing->recording_number = recordings_ended;
  if (!going_on)
    leave(firing);
  return going_on;
}

/* Places only rise along a chain, so it ends whatever the shared memory holds. */
static uint16_t following(uint16_t place) {
  uint16_t next = __atomic_load_n(&channel_points->points[place].next, __ATOMIC_RELAXED);
  return next > place ? next : 0;
}

static bool is_under(const struct recorder *recorder, uint16_t scope) {
  if (!recorder)
    return false;
  for (const struct frame *frame = recorder->frames + 1; frame <= recorder->top; frame++) {
    const struct dp_sled *entry = module_entry_before(module_at(frame->entry), frame->entry);
    for (uint16_t place = entry ? entry->ordinal : 0; place; place = following(place))
      if (channel_points->points[place].handler == DP_HANDLER_SCOPE &&
          channel_points->points[place].scope == scope)
        return true;
  }
  return false;
}

static bool has_both_ends(const struct dp_point *point) {
  return point->handler == DP_HANDLER_PROFILE || point->handler == DP_HANDLER_DESCENDANTS;
}

static bool applies(const struct recorder *recorder, const struct dp_point *point) {
  return point->live && point->handler != DP_HANDLER_SCOPE &&
         (!point->has_query || tags_equal(point->query, tags_current())) &&
         (!point->scope || is_under(recorder, point->scope));
}

static struct dp_rule *rule_of(const struct dp_point *point) {
  return point->rule ? &channel_points->rules[point->rule % DP_MAX_RULES] : NULL;
}

/* Before a tail call the result is not known yet. */
static const struct registers *values_of(const struct firing *firing) {
  return firing->sled.kind <= DP_SLED_EXIT ? firing->registers : NULL;
}

/* Asking counts towards EVERY. */
static bool fires(const struct recorder *recorder, const struct firing *firing,
                  const struct dp_point *point) {
  bool at_exit = firing->sled.kind != DP_SLED_ENTRY, both = has_both_ends(point);
  struct dp_rule *rule = rule_of(point);
  return applies(recorder, point) && (both || point->at_exit >= at_exit) &&
         (!rule || rules_allow(rule, values_of(firing), firing->cursor.cfa, at_exit,
                               both || point->at_exit)) &&
         (both || point->at_exit == at_exit);
}

/* These are decided before the call is recorded. Gives a bit for each, in the order of the chain.
 */
static uint64_t wanting_descendants(const struct firing *firing) {
  struct recorder *recorder = NULL;
  uint64_t wanted = 0, number = 0;
  for (uint16_t place = channel_points ? firing->sled.ordinal : 0; place;
       place = following(place)) {
    const struct dp_point *point = &channel_points->points[place];
    if (point->handler != DP_HANDLER_DESCENDANTS)
      continue;
    recorder = recorder ? recorder : careful_begin(recording);
    wanted |= (uint64_t)fires(recorder, firing, point) << number++ % 64;
  }
  careful_end(recorder);
  return wanted;
}

static void skip_call(struct firing *firing, const struct dp_rule *rule) {
  if (arch_checks_returns()) {
    channel_fault(DP_FAULT_CALL_NOT_SKIPPED, 0);
    return;
  }
  if (rule->error >= 0)
    errno = rule->error;
  if (rule->result_in == DP_RESULT_GENERAL)
    arch_set_result(firing->registers, rule->result);
  else if (rule->result_in == DP_RESULT_FLOAT)
    arch_set_float_result(rule->result);
  arch_skip_call(firing->registers);
  firing->skips_call = true;
}

/* False if the recording has ended meanwhile, in which case the thread has left. */
static bool sleep_for(struct firing *firing, uint16_t place) {
  const struct dp_point *point = &channel_points->points[place];
  uint64_t random = arch_counter() * 0x9e3779b97f4a7c15;
  random = (random ^ random >> 32) * 0xbf58476d1ce4e5b9;
  uint64_t left =
      point->least_ns + (uint64_t)((__uint128_t)random * (point->most_ns - point->least_ns) >> 64);
  for (uint64_t now = monotonic_ns(), until = now + left; now < until && point->live;
       now = monotonic_ns()) {
    leave(firing);
    sleep_ns(until - now < LONGEST_NAP_NS ? (long)(until - now) : LONGEST_NAP_NS);
    if (!enter(firing, false))
      return false;
  }
  return true;
}

static void run_handlers(struct firing *firing, uint64_t descendants) {
  uint64_t number = 0;
  bool at_exit = firing->sled.kind != DP_SLED_ENTRY;
  if (!enter(firing, false))
    return;
  for (uint16_t place = channel_points ? firing->sled.ordinal : 0; place;
       place = following(place)) {
    const struct dp_point *point = &channel_points->points[place];
    struct recorder *recorder = careful_begin(recording);
    bool returns = point->handler == DP_HANDLER_RETURN;
    bool hit = !at_exit && point->handler == DP_HANDLER_DESCENDANTS
                   ? descendants >> number++ % 64 & 1
                   : !(returns && firing->skips_call) && fires(recorder, firing, point);
    if (hit)
      hits_add(channel_points, place, at_exit, firing->entry_sled, firing->cursor,
               values_of(firing));
    else if (has_both_ends(point))
      hits_skip(place);
    careful_end(recorder);
    if (hit && returns && point->rule)
      skip_call(firing, rule_of(point));
    if (hit && point->handler == DP_HANDLER_SLEEP && !sleep_for(firing, place))
      return;
  }
  leave(firing);
}

/* As the sled's usual stub and hook would. The tail call stays a jump. */
static void record(const struct firing *firing, const struct registers *registers,
                   uintptr_t in_sled) {
  enum dp_sled_kind kind = firing->sled.kind;
  bool root = firing->sled.role & DP_ROLE_ROOT;
  if ((firing->sled.role & DP_ROLE_POINT_ONLY) ||
      (!root && arch_stub_stack(firing->cursor.cfa) < watched_from()))
    return;
  enum event_kind event = kind == DP_SLED_EXIT           ? EVENT_EXIT
                          : kind == DP_SLED_TAIL_SLEDDED ? EVENT_TAIL_SLEDDED
                          : kind != DP_SLED_ENTRY        ? EVENT_TAIL
                                                         : event_of_entry(firing->sled.role);
  if (event == EVENT_EXCLUDED_ENTRY && firing->sled.form == DP_FORM_PROBE)
    event = EVENT_ENTRY; /* nothing would tell the hooks to stop skipping */
  event_fired(registers, event, in_sled, firing->function);
}

static bool wants_exit(const struct dp_sled *entry) {
  for (uint16_t place = channel_points ? entry->ordinal : 0; place; place = following(place)) {
    const struct dp_point *point = &channel_points->points[place];
    if (point->live && (point->at_exit || has_both_ends(point)))
      return true;
  }
  return false;
}

/* `probe` is 0 for a sled. */
static void fire(const struct registers *registers, uintptr_t in_sled, uintptr_t probe,
                 bool returned) {
  struct firing firing = {.cursor = returns_cursor(registers),
                          .registers = (struct registers *)registers};
  uint64_t descendants = 0;
  if (!enter(&firing, true))
    return;
  const struct module *module = module_at(probe ? probe : in_sled);
  /* A short sled's call returns past its end, where the next sled may begin. */
  const struct dp_sled *sled =
      probe ? module_entry_before(module, probe) : module_sled_before(module, in_sled - 1);
  if (sled) {
    firing.sled = *sled;
    firing.sled.kind = returned ? DP_SLED_EXIT : sled->kind;
    firing.entry_sled = module->base + (sled->kind == DP_SLED_ENTRY ? sled->offset : sled->extent);
    descendants = firing.sled.kind == DP_SLED_ENTRY ? wanting_descendants(&firing) : 0;
    if (firing.sled.kind == DP_SLED_ENTRY && (sled->role & DP_ROLE_CONDITIONAL) && !descendants)
      firing.sled.role &= ~(unsigned)DP_ROLE_ROOT;
    if (probe && !returned && wants_exit(sled))
      probed_follow(registers, sled, probe);
    firing.function = module_function(module, firing.entry_sled);
  }
  leave(&firing);
  if (!sled)
    return;

  /* Either way the handlers run inside the call. */
  bool at_entry = firing.sled.kind == DP_SLED_ENTRY;
  if (at_entry)
    record(&firing, registers, in_sled);
  if (firing.sled.role & DP_ROLE_ARGUMENT)
    careful_note(DP_NOTE_ARGUMENT, *arch_argument_place(registers, 0), 0, 0);
  if (firing.sled.role & DP_ROLE_POINT)
    run_handlers(&firing, descendants);
  if (firing.skips_call) { /* it gets to no exit, though a probe's landing is come to */
    firing.sled.kind = DP_SLED_EXIT;
    if (!probe)
      run_handlers(&firing, 0);
  }
  if (!at_entry || firing.skips_call)
    record(&firing, registers, in_sled);
}

NOT_INLINED void points_fired(const struct registers *registers, uintptr_t in_sled) {
  fire(registers, in_sled, 0, false);
}

NOT_INLINED void points_probe_fired(const struct registers *registers, uintptr_t entry,
                                    bool at_exit) {
  fire(registers, entry + SLED_RETURN_OFFSET, entry, at_exit);
}
