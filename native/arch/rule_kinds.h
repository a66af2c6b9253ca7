/* The ways of stepping out of a function. Each architecture's struct rule holds one. */
#pragma once

enum rule_kind {
  RULE_UNKNOWN,
  RULE_STACK_POINTER, /* the caller's cfa is the stack pointer plus `cfa_offset` */
  RULE_FRAME_POINTER, /* ... or the frame pointer plus it */
  RULE_REALIGNED,     /* ... or is stored there, as gcc has it in a frame that it has realigned */
  RULE_SIGNAL,        /* the kernel's frame: the interrupted registers lie on the stack */
  RULE_OUTERMOST,
};
