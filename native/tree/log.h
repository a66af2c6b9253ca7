/* A thread's log: the hooks append events to it, and the fold empties it.
 *
 * A hook takes its slots in one instruction, so a signal handler cannot take the same ones. But the
 * handler may need a fold while the hook beneath it has yet to write. The thread then gets a fresh
 * log, and the old one is left alone until that hook has come back, which may be never. */
#pragma once

#include "base/format.h"
#include "base/system.h"

#define LONGEST_RECORD 20 /* slots of one entry, with its steps */
#define LOG_SLACK (LONGEST_RECORD + 4)
#define LOG_CLOSED UINTPTR_MAX

#define EVENT_FLAG(name) ((uint64_t)1 << DP_EVENT_##name##_BIT)
#define PLACE_MASK (((uint64_t)1 << DP_EVENT_MODULE_SHIFT) - DP_EVENT_KIND_MASK - 1)
#define NO_EVENT DP_EVENT_TAIL /* of a call at no place */
#define DIGEST_SHIFT 48
#define ADDRESS_MASK (((uint64_t)1 << DIGEST_SHIFT) - 1)

/* An event's place on the stack. On x86-64 it is the stack pointer at an exit sled. */
static inline uintptr_t place_of(uintptr_t cfa) { return cfa - sizeof(uintptr_t); }
static inline uintptr_t cfa_of(const struct dp_event *event) {
  return (event->head & PLACE_MASK) + sizeof(uintptr_t);
}

/* It reads as zeros in a forked child, which sends every hook to the careful path. Slots count in
 * bytes from `spill`, so a hook that was paused over the fork writes there. */
struct log {
  uintptr_t next;
  uintptr_t limit; /* a hook whose slot is here or above says so; 0 once the log is replaced */
  /* Places from `floor` up to `ceiling` are on the stack of the top run, inside its first call.
   * Only events there are logged. Those from `timed_from` up may end a timed call, and read the
   * clock. */
  uintptr_t floor;
  uintptr_t timed_from;
  uintptr_t ceiling;  /* lower than `top` while an excluded call is open */
  uintptr_t to_ticks; /* bytes from an event to its ticks */
  struct dp_event spill[4];

  /* For hooks/logging.c. */
  uintptr_t top;       /* the place of the top run's first call */
  uintptr_t doubt;     /* no call above this place has jumped to code without sleds */
  uint64_t last_jump;  /* the latest such call's place, and the digest of its registers */
  uintptr_t continues; /* `top`, if the call there has just jumped to a function with sleds */
  struct callback {
    uintptr_t cfa, pc, outer_cfa, outer_pc, guard, guarded;
  } callback; /* the latest entry from code without sleds, and the call that led into that code */
  uintptr_t top_entry, top_returns_to;
  uintptr_t heir_start,
      heir_end; /* code without sleds that runs in the place of the call at `top` */

  struct dp_event *events;
  uint64_t at;       /* in the shared file */
  uint64_t capacity; /* without the slack */
  uint64_t settled;  /* once replaced: the slots that no hook will write any more */
  struct log *older;
};

/* Valid whenever `recording` is, and never freed. */
extern THREAD_LOCAL struct log *own_log;

struct recorder;

bool log_start(struct recorder *recorder);

/* After a fold from `first` to `end`, which found `unwritten` slots that hooks have only taken. */
void log_empty(struct recorder *recorder, struct dp_event *first, const struct dp_event *end,
               uint64_t unwritten);

/* For a hook that has written at `slot` and found that past the limit. If no fold has seen that
 * event, it is moved to `first`, without its steps, and the result is true. */
bool log_reclaim(struct recorder *recorder, struct dp_event *slot, struct dp_event *first);

/* Whether a hook is paused between taking a slot and writing it, in any of the thread's logs. */
bool log_has_paused_hook(const struct recorder *recorder);

/* At the end of a recording: makes a hook that has yet to take its slot write to `spill`. True if
 * one may have taken it, and so will write to the log's addresses. */
bool log_abandon(struct recorder *recorder);

/* The thread has ended, and so no hook will go on. */
void log_forget_paused_hooks(struct recorder *recorder);

static inline struct dp_event *log_slot(const struct log *log, uintptr_t offset) {
  return (struct dp_event *)((uintptr_t)log->spill + offset);
}

static inline struct dp_event *log_end(const struct log *log) { return log_slot(log, log->next); }

static inline uint64_t *log_ticks(const struct log *log, const struct dp_event *event) {
  return (uint64_t *)((uintptr_t)event + log->to_ticks);
}

static inline void log_close(struct log *log) { log->floor = LOG_CLOSED; }
static inline bool log_is_inherited(const struct log *log) { return !log->events; }

static inline uint64_t log_record_length(const struct dp_event *event) {
  bool far = (event->head & DP_EVENT_KIND_MASK) == DP_EVENT_FAR_ENTRY;
  return 1 + (far ? event->detail >> 32 : 0);
}

static inline uint64_t log_function(const struct dp_event *event) {
  return (event->head >> DP_EVENT_MODULE_SHIFT) % DP_MAX_MODULES << 32 | (uint32_t)event->detail;
}
