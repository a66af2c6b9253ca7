/* Bringing the shadow stack back in line with the machine's.
 *
 * Exceptions, longjmp, fibers and tail calls into code without sleds all leave frames without an
 * exit. Stack pointers alone cannot tell which: a dead frame may lie above the current one with its
 * return address intact, and a live one below it, on another stack. So the real stack is unwound
 * until it meets a recorded frame. That is usually one or two steps. */
#pragma once

#include "tree/recorder.h"

enum occasion {
  AT_ANY_EVENT,
  AT_ROOT_ENTRY,
  AT_LANDING, /* a catch or a longjmp: what is dead died just now */
};

/* Makes the top frame the call at `cursor` itself, if it is recorded, else the innermost recorded
 * call that it runs under. Gives the stack of a frame pushed now; the id is 0 for the top run's. */
struct stack reconcile(struct recorder *recorder, struct cursor cursor, enum occasion occasion);

/* Closes all frames but `keep`, whose ends were not seen. */
void reconcile_drop(struct recorder *recorder, uint64_t keep, enum occasion occasion);

/* The stack that a root has just been entered on. */
struct root_stack *reconcile_root_stack(struct recorder *recorder, struct cursor cursor);
