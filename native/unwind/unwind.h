/* Walking the machine's stack. It takes no lock, allocates nothing and never faults. */
#pragma once

#include "arch.h"

enum stack_kind {
  STACK_OWN,     /* the thread's */
  STACK_FOREIGN, /* a fiber's, or the part below code that cannot be unwound */
  STACK_BLIND,   /* the part below a function that has sleds but no unwind information */
  STACK_SIGNAL,  /* a handler's frames, wherever they lie */
};

struct stack {
  uintptr_t id; /* the cfa of its outermost frame; never 0 */
  enum stack_kind kind;
};

/* A part of a thread's own stack that is known to be mapped. */
struct known_stack {
  uintptr_t low, high;
};

struct walk {
  struct cursor at;
  uintptr_t inner_pc; /* where the call that `at` describes is executing; 0 before the first step */
  uintptr_t inner_cfa;   /* of the call that it is making there */
  uintptr_t return_slot; /* where `at.pc` was read from */
  uintptr_t mapped_low, mapped_high;
  uintptr_t start;        /* the first cfa, or the first after a signal's frame */
  bool interrupted;       /* `at.pc` is where a signal struck, not a return address */
  bool inner_interrupted; /* the same for `inner_pc` */
  uint8_t signal_frames;  /* how many signal handlers the walk has left */
  bool complete;          /* it ended at a frame that says it is the outermost */
};

void unwind_start(void);

/* `own` may be NULL, which makes the walk slower. */
struct walk walk_from(const struct known_stack *own, struct cursor cursor);

/* Moves out by one call; false at the end, with `at` unchanged. */
bool walk_step(struct walk *walk);

/* The cfa of the function that has made a call, or 0 unless its frame has a fixed size. */
uintptr_t unwind_callers_cfa(uintptr_t cfa, uintptr_t returns_to);

/* Goes on to the end, and says which stack that is. */
struct stack walk_finish(struct known_stack *own, struct walk *walk);

/* Whether it has stopped where a context made by makecontext begins. */
bool walk_ended_on_fiber(const struct walk *walk);

/* If the walk has come up into the known part of the thread's stack, its start is part of it too.
 */
void walk_learn_own_stack(struct known_stack *own, const struct walk *walk);

/* Whether a call's return address is still where it was pushed. */
bool walk_finds_intact(struct walk *walk, uintptr_t cfa, uintptr_t returns_to);
