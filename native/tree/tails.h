/* What became of a frame that jumped to code without sleds.
 *
 * That code returns unseen. If something then turns up at the frame's place on the stack, with the
 * frame's return address, either the code has jumped on to it, or it has returned and the same call
 * site has run again. The stack looks the same both ways, so the machine code has to tell. */
#pragma once

#include "tree/recorder.h"

enum jump {
  JUMP_TO_SLEDS,
  JUMP_TO_DEAD_END, /* code without sleds, which cannot jump on to any */
  JUMP_MAY_GO_ON,
};

enum jump tails_classify(uintptr_t target);

/* An entry. The last two are known only where a jump that may go on has been seen. */
struct arrival {
  uintptr_t cfa, entry, returns_to;
  uintptr_t
      would_call;  /* what its call site would call with these registers, if that is indirect */
  uint16_t digest; /* of the saved registers */
};

/* Given an entry with the top frame's cfa: is it that frame's tail callee? */
bool tails_continue_into(struct recorder *recorder, const struct arrival *entry);

/* Whether the function without sleds that is running at `pc`, in the place of this frame, is what
 * the frame's tail call has led to. */
bool tails_led_to(struct recorder *recorder, const struct frame *frame, uintptr_t pc);
