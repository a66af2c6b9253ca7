/* What a sled can mean, and which of three ways it goes.
 *
 *   in the stubs   an ordinary entry, exit or tail call is appended to the log
 *   logging.c      so is one that needs some unwinding or decoding first
 *   careful.c      all else: the log is folded, and the shadow stack checked against the machine's
 *
 * roots.c begins and ends the usual invocation without the last. */
#pragma once

#include "patch/code_map.h"
#include "tree/recorder.h"
#include "unwind/returns.h"

enum event_kind {
  EVENT_ENTRY,
  EVENT_ROOT_ENTRY,
  EVENT_EXCLUDED_ENTRY,
  EVENT_EXIT,
  EVENT_TAIL,
  EVENT_TAIL_SLEDDED,
  EVENT_NOTICE,
  EVENT_CATCH,
  EVENT_LONGJMP,
  EVENT_FATAL,
  EVENT_LOG_FULL, /* a hook has logged its event past the limit */
  EVENT_END,      /* of the thread or the process */
  EVENT_POINT,
  EVENT_CUSTOM,
  EVENT_TYPED,
  EVENT_NAMED_ENTRY,
  EVENT_NAMED_EXIT,
  EVENT_PROBE,
  EVENT_ROOT_PROBE,
  EVENT_POINT_PROBE,
  EVENT_RETURN,
  EVENT_THREAD, /* these seven are in the order of their dp_sled_kinds */
  EVENT_GOMP,
  EVENT_KMP,
  EVENT_STD_THREAD,
  EVENT_C11_THREAD,
  EVENT_GOMP_TASK,
  EVENT_KMP_TASK,
  EVENT_WORK,
};

struct event {
  enum event_kind kind;
  bool named;  /* see named.h; `entry` and `argument` are set at an exit too */
  bool probed; /* the entry of a function with a probe */
  struct cursor cursor;
  uintptr_t entry;   /* an entry's return address in its sled */
  uint64_t argument; /* an entry's function, what a tail call puts in its frame, or the full log's
                        slot */
  const struct registers *registers; /* NULL if it is named */
};

static inline enum event_kind event_of_entry(unsigned role) {
  return role & DP_ROLE_ROOT       ? EVENT_ROOT_ENTRY
         : role & DP_ROLE_EXCLUDED ? EVENT_EXCLUDED_ENTRY
                                   : EVENT_ENTRY;
}

static inline bool event_is_entry(const struct event *event) {
  return event->kind <= EVENT_EXCLUDED_ENTRY;
}

/* Whether its callees' sleds have to be switched on before it goes on. */
static inline bool event_is_first_call(const struct recorder *recorder, const struct event *event) {
  return event_is_entry(event) && recorder->member.inside && !code_map_is_reached(event->argument);
}

/* Called by hooks.S. */
void hook_fired(const struct registers *registers, enum event_kind kind, uintptr_t in_sled,
                uint64_t argument);

/* For the kinds up to EVENT_END. */
void event_fired(const struct registers *registers, enum event_kind kind, uintptr_t in_sled,
                 uint64_t argument);

void event_dispatch(const struct event *event);
