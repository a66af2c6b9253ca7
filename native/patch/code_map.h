/* What the hooks have learnt of a module's code, as bytes that they look up in one instruction.
 * All threads share them without ordering: a stale byte only sends a call the slower way. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/format.h"

#define CALLER_SHIFT 2 /* calls from two different frames end at least 4 bytes apart */
#define ALLOWANCE_SHIFT DP_ALLOWANCE_SHIFT /* functions that share a byte are reached together */

enum caller {
  CALLER_UNKNOWN,
  CALLER_SLEDDED,  /* the instruction is in a function with sleds, so the fold can find its frame */
  CALLER_FRAMED,   /* in one with a probe, whose frame only the frame pointer can find */
  CALLER_DOUBTFUL, /* what it called has jumped to code without sleds, which may jump on */
  /* Above that it has no sleds, and its frame has as many more words, or else a frame pointer. */
  CALLER_FRAME_POINTER = 255,
};

#define ALLOWANCE_UNREACHED 0 /* the function's callees may have their sleds off: see reach.h */
#define ALLOWANCE_UNTIMED 1
#define ALLOWANCE_FULL 255

/* Offsets count from `base`, as the plan's do. */
struct code_map {
  uintptr_t base;
  uint64_t code_bytes;
  uint8_t *callers;    /* an `enum caller` for the last byte of each call instruction */
  uint8_t *allowances; /* for each entry sled; see tree/timing.h */
};

/* By the modules' indices. A log may name a module that has been unloaded since, so these last for
 * the whole recording. */
extern struct code_map code_maps[DP_MAX_MODULES];

/* Grows whenever a module is loaded again, at another address. */
extern uint32_t code_maps_moved;

/* `map` is empty, or the module's from an earlier recording. False if there is no memory. */
bool code_map_take(struct code_map *map, uint32_t index, uintptr_t base, uintptr_t code_end);

/* At the end of a recording: empties the map of a module that is still loaded, and whose hooks may
 * still read it; then frees the others. */
void code_map_keep(const struct code_map *map, uint32_t index);
void code_maps_forget(void);

/* NULL once the recording has ended. */
static inline uint8_t *code_map_allowance(uint64_t function) {
  uint8_t *allowances = code_maps[(function >> 32) % DP_MAX_MODULES].allowances;
  return allowances ? allowances + ((uint32_t)function >> ALLOWANCE_SHIFT) : allowances;
}

static inline bool code_map_is_reached(uint64_t function) {
  const uint8_t *allowance = code_map_allowance(function);
  return !allowance || *allowance != ALLOWANCE_UNREACHED;
}

/* Only once the cores have been synchronised with what the function needs. */
static inline void code_map_note_reached(uint64_t function) {
  if (!code_map_is_reached(function))
    *code_map_allowance(function) = ALLOWANCE_FULL;
}
