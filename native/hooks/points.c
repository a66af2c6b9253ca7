#include "hooks/points.h"

#include "base/system.h"
#include "hooks/careful.h"
#include "hooks/forks.h"
#include "hooks/hits.h"
#include "hooks/probed.h"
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
};

static void leave(const struct firing *firing) {
  __atomic_fetch_sub(&running, 1, __ATOMIC_SEQ_CST);
  signals_restore(firing->mask);
}

static bool enter(struct firing *firing, bool first) {
  if (!process_is_recorded())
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

static bool applies(const struct recorder *recorder, const struct dp_point *point, bool at_exit) {
  return point->live && point->handler != DP_HANDLER_SCOPE &&
         (has_both_ends(point) || point->at_exit == at_exit) &&
         (!point->has_query || tags_equal(point->query, tags_current())) &&
         (!point->scope || is_under(recorder, point->scope));
}

static bool wants_descendants(const struct dp_sled *entry) {
  struct recorder *recorder = careful_begin(recording);
  bool wanted = false;
  for (uint16_t place = channel_points ? entry->ordinal : 0; place; place = following(place))
    wanted |= channel_points->points[place].handler == DP_HANDLER_DESCENDANTS &&
              applies(recorder, &channel_points->points[place], false);
  careful_end(recorder);
  return wanted;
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
    struct timespec nap = {0, until - now < LONGEST_NAP_NS ? (long)(until - now) : LONGEST_NAP_NS};
    leave(firing);
    SYSTEM(SYS_nanosleep, &nap);
    if (!enter(firing, false))
      return false;
  }
  return true;
}

static void run_handlers(struct firing *firing) {
  bool at_exit = firing->sled.kind != DP_SLED_ENTRY;
  if (!enter(firing, false))
    return;
  for (uint16_t place = channel_points ? firing->sled.ordinal : 0; place;
       place = following(place)) {
    const struct dp_point *point = &channel_points->points[place];
    struct recorder *recorder = careful_begin(recording);
    bool fires = applies(recorder, point, at_exit);
    if (fires)
      hits_add(channel_points, place, at_exit, firing->entry_sled, firing->cursor);
    else if (has_both_ends(point))
      hits_skip(place);
    careful_end(recorder);
    if (fires && point->handler == DP_HANDLER_SLEEP && !sleep_for(firing, place))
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
      (!root && arch_stub_stack(firing->cursor.cfa) < lowest_watched))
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
  struct firing firing = {.cursor = returns_cursor(registers)};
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
    if (firing.sled.kind == DP_SLED_ENTRY && (sled->role & DP_ROLE_CONDITIONAL) &&
        !wants_descendants(sled))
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
    careful_note(DP_NOTE_ARGUMENT, arch_argument(registers, 0), 0, 0);
  if (firing.sled.role & DP_ROLE_POINT)
    run_handlers(&firing);
  if (!at_entry)
    record(&firing, registers, in_sled);
}

NOT_INLINED void points_fired(const struct registers *registers, uintptr_t in_sled) {
  fire(registers, in_sled, 0, false);
}

NOT_INLINED void points_probe_fired(const struct registers *registers, uintptr_t entry,
                                    bool at_exit) {
  fire(registers, entry + SLED_RETURN_OFFSET, entry, at_exit);
}
