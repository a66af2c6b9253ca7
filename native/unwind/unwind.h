/* Walking the machine's stack. It takes no lock, allocates nothing and never faults. */
#pragma once

#include "tree/recorder.h"

struct walk {
  struct cursor at;
  uintptr_t inner_pc; /* where the call that `at` describes is executing; 0 before the first step */
  uintptr_t inner_cfa; /* of the call that it is making there */
  uintptr_t mapped_low, mapped_high;
  uintptr_t start;        /* the first cfa, or the first after a signal's frame */
  bool interrupted;       /* `at.pc` is where a signal struck, not a return address */
  bool inner_interrupted; /* the same for `inner_pc` */
  uint8_t signal_frames;  /* how many signal handlers the walk has left */
  bool complete;          /* it ended at a frame that says it is the outermost */
};

void unwind_start(void);

/* Without a recorder it is slower, since nothing is known of the stack. */
struct walk walk_from(const struct recorder *recorder, struct cursor cursor);

/* Moves out by one call; false at the end, with `at` unchanged. */
bool walk_step(struct walk *walk);

/* Goes on to the end, and says which stack that is. */
struct stack walk_finish(struct recorder *recorder, struct walk *walk);

/* Whether it has stopped where a context made by makecontext begins. */
bool walk_ended_on_fiber(const struct walk *walk);

/* If the walk has come up into the known part of the thread's stack, its start is part of it too.
 */
void walk_learn_own_stack(struct recorder *recorder, const struct walk *walk);

/* Whether the frame's return address is still where it was pushed. */
bool walk_finds_intact(struct walk *walk, const struct frame *frame);
