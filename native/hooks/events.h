/* The slow path: everything that a sled can mean. */
#pragma once

#include "tree/recorder.h"

enum event_kind {
  EVENT_ENTRY,
  EVENT_ROOT_ENTRY,
  EVENT_EXIT,
  EVENT_TAIL,
  EVENT_TAIL_SLEDDED,
  EVENT_TAIL_LIBRARY,
  EVENT_NOTICE,
  EVENT_CATCH,
  EVENT_LONGJMP,
  EVENT_FATAL,
  EVENT_CATCH_UP, /* a signal handler has left events behind */
  EVENT_END,      /* of the thread or the process */
  EVENT_POINT,
  EVENT_CUSTOM,
  EVENT_TYPED,
  EVENT_NAMED_ENTRY,
  EVENT_NAMED_EXIT,
};

struct event {
  enum event_kind kind;
  uint32_t saved_registers;
  struct cursor cursor;
  uintptr_t entry;   /* an entry's return address in its sled */
  uint64_t argument; /* an entry's function, or what a tail call puts in its frame */
  const struct registers *registers; /* NULL once deferred */
  uint64_t ticks;                    /* of a deferred event */
  bool named;                        /* see named.h; `entry` is set at an exit too */
};

/* Called by hooks.S. */
void hook_fired(const struct registers *registers, enum event_kind kind, uintptr_t in_sled,
                uint64_t function);

/* For the kinds up to EVENT_END. */
void event_fired(const struct registers *registers, enum event_kind kind, uintptr_t in_sled,
                 uint64_t function);

/* The thread's recorder, for an event of this kind; NULL if it is not to be recorded. */
struct recorder *event_recorder(enum event_kind kind);

void event_dispatch(struct recorder *recorder, const struct event *event);

/* Pushes the frame for an entry. */
void event_open(struct recorder *recorder, const struct event *event, struct stack stack);

/* Notes in the top frame where its tail call goes. */
static inline void event_note_tail(const struct recorder *recorder, const struct event *event) {
  recorder->top->tail = event->argument;
  recorder->top->saved_registers = event->saved_registers;
}
