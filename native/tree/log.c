#include "tree/log.h"

#include "base/memory.h"
#include "tree/recorder.h"

/* A log grows each time that it fills, to a size that leaves most of the first-level cache alone.
 */
#define FEWEST_EVENTS 64
#define MOST_EVENTS 1024
/* A hook that a signal handler jumps away from keeps its log for good. After so many, logs stay
 * small. */
#define MOST_LARGE_LOGS_LOST 4

_Static_assert(sizeof(struct log) <= WIPED_BYTES, "a log's head fits");

THREAD_LOCAL struct log *own_log;

static uintptr_t offset_of(const struct log *log, const struct dp_event *slot) {
  return (uintptr_t)slot - (uintptr_t)log->spill;
}

static bool is_free(const struct log *log) {
  return (uint64_t)(log_end(log) - log->events) == log->settled;
}

static struct log *create(uint64_t capacity) {
  struct log *log = memory_take_wiped();
  uint64_t at = 0, bytes = (capacity + LOG_SLACK) * sizeof(struct dp_event);
  struct dp_event *events = log ? channel_take(2 * bytes, &at) : NULL;
  if (events)
    *log = (struct log){
        .floor = LOG_CLOSED, .to_ticks = bytes, .events = events, .at = at, .capacity = capacity};
  return events ? log : NULL;
}

static struct log *reuse_or_create(struct recorder *recorder, uint64_t capacity) {
  uint32_t lost = 0;
  for (const struct log *log = recorder->old_logs; log && lost < MOST_LARGE_LOGS_LOST;
       log = log->older)
    lost += !is_free(log);
  capacity = lost < MOST_LARGE_LOGS_LOST ? capacity : FEWEST_EVENTS;
  for (struct log **link = &recorder->old_logs, *log = NULL; (log = *link); link = &log->older)
    if (log->capacity == capacity && is_free(log)) {
      *link = log->older;
      return log;
    }
  return recorder_needs(recorder, create(capacity));
}

static void install(struct recorder *recorder, struct log *log) {
  log->next = offset_of(log, log->events);
  log->limit = offset_of(log, log->events + log->capacity);
  recorder->log = log;
  recorder->shared->log_events = 0;
  SIGNAL_FENCE();
  recorder->shared->log_at = log->at;
  SIGNAL_FENCE();
  recorder->shared->log_events = log->capacity + LOG_SLACK;
}

bool log_start(struct recorder *recorder) {
  struct log *log = create(FEWEST_EVENTS);
  recorder->old_logs = NULL;
  if (log)
    install(recorder, log);
  return log;
}

/* The new one is closed, so the next event takes the careful path, which opens it. */
NOT_INLINED static void replace(struct recorder *recorder, uint64_t capacity, uint64_t settled) {
  struct log *old = recorder->log, *log = reuse_or_create(recorder, capacity);
  log_close(old);
  old->limit = 0;
  old->settled = settled;
  if (!log)
    return;
  old->older = recorder->old_logs;
  recorder->old_logs = old;
  install(recorder, log);
  if (own_log == old)
    own_log = log;
}

void log_empty(struct recorder *recorder, struct dp_event *first, const struct dp_event *end,
               uint64_t unwritten) {
  struct log *log = recorder->log;
#pragma GCC unroll 4
  for (volatile struct dp_event *event = first; event < end; event++)
    event->head = 0;
  uint64_t count = (uint64_t)(end - first), capacity = log->capacity;
  bool grows = count >= capacity && capacity < MOST_EVENTS && !recorder->logs_stay_small;
  if (LIKELY(!unwritten && !grows &&
             arch_replace(&log->next, offset_of(log, end), offset_of(log, first))) ||
      log_is_inherited(log))
    return;
  replace(recorder, capacity * (grows ? 4 : 1), count - unwritten);
  recorder->logs_stay_small |= grows && recorder->log->capacity == FEWEST_EVENTS;
}

bool log_reclaim(struct recorder *recorder, struct dp_event *slot, struct dp_event *first) {
  struct log *log = recorder->old_logs;
  while (log && (slot < log->events || slot >= log_end(log)))
    log = log->older;
  if (!log || !slot->head)
    return false;
  *first = *slot;
  for (uint64_t i = 0; i < log_record_length(first); i++, log->settled++)
    slot[i].head = 0;
  return true;
}

bool log_has_paused_hook(const struct recorder *recorder) {
  for (const struct log *log = recorder->old_logs; log; log = log->older)
    if (!log_is_inherited(log) && !is_free(log))
      return true;
  const struct log *log = recorder->log;
  for (const struct dp_event *event = log->events; event && event < log_end(log); event++)
    if (!event->head)
      return true;
  return false;
}

bool log_abandon(struct recorder *recorder) {
  bool paused = log_has_paused_hook(recorder);
  recorder->log->older = recorder->old_logs;
  for (struct log *log = recorder->log; log; log = log->older)
    log->next = log->limit = log->to_ticks = log->timed_from = log->ceiling = log->top = 0;
  return paused;
}

void log_forget_paused_hooks(struct recorder *recorder) {
  recorder->logs_stay_small = false;
  for (struct log *log = recorder->old_logs; log; log = log->older) {
    log->settled = (uint64_t)(log_end(log) - log->events);
    for (uint64_t i = 0; i < log->settled; i++)
      log->events[i].head = 0;
  }
}
