/* What the forms of x86-64 sleds share: a module's stubs, and writing code.
 *
 * A sled that becomes a root's, or gets a point, has to change its stub while it is on. The stubs
 * that one sled can call lie multiples of 256 bytes apart, so that is one store. */
#pragma once

#include "code.h"
#include "offsets.h"
#include "patch/sleds.h"

#define PLT_JUMP_BYTES 6
#define SKIP 0xeb
#define CALL 0xe8
#define JUMP 0xe9
#define RETURN 0xc3
#define TWO_BYTE_NOP 0x9066

#define ROOT_STUB 16
#define ROOT_EXIT_STUB (ROOT_STUB + DP_SLED_EXIT)
#define POINT_STUBS 20 /* one for each kind of entry, exit and tail */
#define ARGUMENT_STUB 28
#define SHORT_LIBRARY_STUB 32
#define PROBE_STUBS 29 /* for any function, a root, and one with points */
#define EXCLUDED_STUB 36
#define WORK_STUBS (FAR_ENTRY_STUB + 1) /* for the kinds from DP_SLED_THREAD on */
#define THUNKS ((WORK_STUBS + 7UL) * STUB_BYTES)
#define THUNK_BYTES 24
_Static_assert(DP_SLED_THREAD <= ROOT_STUB && DP_SLED_ENTRY == 0, "the stubs do not overlap");
_Static_assert(THUNKS + DP_MAX_PLT_SLEDS * THUNK_BYTES <= STUBS_BYTES, "the stubs fit");

extern const struct sled_form xray_form, import_form, short_form, nops_form, probe_form;

/* Where its call goes; for an exit of XRay's, its jump. */
const uint8_t *stubs_for(const struct module *module, const struct dp_sled *sled);
uint8_t *stubs_thunk(uint8_t *stubs, const struct dp_sled *sled);

static inline bool is_event(int kind) {
  return kind == DP_SLED_CUSTOM_EVENT || kind == DP_SLED_TYPED_EVENT;
}

/* Whether another core fetches these two bytes together, so that one store can change both. */
static inline bool pair_is_in_line(const uint8_t *at) { return (uintptr_t)(at + 1) % CACHE_LINE; }

static inline uint8_t *put(uint8_t *at, uint64_t value, int bytes) {
  for (int i = 0; i < bytes; i++)
    *at++ = (uint8_t)(value >> (8 * i));
  return at;
}

static inline uint8_t *put_code(uint8_t *at, const char *code, size_t bytes) {
  for (size_t i = 0; i < bytes; i++)
    *at++ = (uint8_t)code[i];
  return at;
}

#define PUT(at, code) put_code(at, code, sizeof(code) - 1)

/* The displacement that, stored at `field` as the end of an instruction, reaches `target`. */
static inline uint32_t displacement(const uint8_t *field, const void *target) {
  return (uint32_t)((uintptr_t)target - (uintptr_t)(field + 4));
}

static inline uint8_t *put_displacement(uint8_t *at, const void *target) {
  return put(at, displacement(at, target), 4);
}
