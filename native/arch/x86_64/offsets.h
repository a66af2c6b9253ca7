/* The offsets and values that the assembly uses. offsets.c fails to compile if one is wrong. */
#pragma once

#include "arch/log_offsets.h"

#define HEADER_OWNER 8
#define PROBE_COUNTER 16

#define ASM_VECTOR_STATE_BYTES 4096
#define ASM_LIBRARY_DESCRIPTOR 200
#define ASM_THREAD_FLAGS 0x250f00
#define ASM_HASH_FACTOR 0x61c88647
#define ASM_SHARD_BITS 5

#define STUB_BYTES 384
#define FAR_ENTRY_STUB 37
#define CALLBACK_STUB 35

/* stubs.S leaves blanks, each these 32 bits plus its number, which stubs.c fills in. */
#define BLANK 0x5afe0000
#define BLANK_LOWEST_WATCHED 0 /* the first three are offsets from the thread pointer */
#define BLANK_RECORDING 1
#define BLANK_OWN_LOG 2
#define BLANK_CODE_BYTES 3
#define BLANK_FIRST_ENTRY                                                                          \
  4                        /* the low half of where a sled at the module's base would return to    \
                            */
#define BLANK_ALLOWANCES 5 /* from the map of callers */
#define BLANK_USE_COUNTER 6
#define BLANK_PAST_BASE 8 /* from here on each has 64 bits, and two numbers */
#define BLANK_CALLERS 10
#define BLANK_HEAD 12     /* an entry's, less the stack pointer */
#define BLANK_FUNCTION 14 /* a function's identity, less where its sled returns to */
#define BLANK_HOOK 16
#define BLANK_FULL_HOOK 18
#define BLANK_MODULE 20 /* the identity of a function at its base */
#define BLANKS 22
