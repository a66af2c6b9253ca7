/* What is known of the code at an address, kept so that asking again is quick. */
#pragma once

#include "hooks/events.h"

/* Bits, of the code that a call returns to. With none, it has no sleds and can be unwound through.
 */
enum code_fact {
  CODE_SLEDDED = 1,
  CODE_ALWAYS_SEEN =
      2, /* a root or an excluded function, whose frame is recorded while others are not */
  CODE_IN_HOOK = 4,
  CODE_UNSURE = 8,     /* it may be a part of a function with sleds, such as its cold one */
  CODE_UNREACHED = 16, /* it has sleds, but has not been entered under a root */
  CODE_FRAMED = 32,    /* it has a probe, and the size of its frame is not fixed */
};

unsigned code_facts_of_caller(uintptr_t return_address);

/* What a tail call to `target` puts in its frame; TAIL_NONE if it is no tail call after all. */
uintptr_t code_facts_tail(const struct event *event, uintptr_t target);

/* Whether a call that returns here may have jumped to code without sleds that jumps on. */
bool code_facts_is_doubtful(uintptr_t return_address);
