/* What an architecture provides for probes. See arch/. */
#pragma once

#include "arch.h"

typedef void probe_hook(void);
extern probe_hook hook_first_hit, hook_count;

/* Before the first probe is in. */
void jumps_start(void);

/* Gives JUMP_BYTES bytes. */
void jump_encode(uint8_t *bytes, uintptr_t site, uintptr_t target);

/* Replaces a few bytes of writable code that other threads may be about to run. None may be past
 * the first of them. */
void jump_write(uintptr_t site, const uint8_t *bytes, size_t count);

/* In a forked child: finishes a write that another thread had begun. */
void jumps_after_fork(void);

/* Adds to the displacement at one of a plan's fixups. */
void jump_move(uint8_t *field, intptr_t distance);
