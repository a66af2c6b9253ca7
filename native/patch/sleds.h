/* What an architecture provides for reading and writing machine code. See arch/. */
#pragma once

#include "arch.h"
#include "patch/modules.h"

/* Fills the STUBS_BYTES that the module's sleds call. */
void sleds_write_stubs(const struct module *module, uint8_t *page);

/* Each step but `is_off` needs the code writable. */
struct sled_form {
  /* Whether it is code, and as compiled or as an earlier recording has left it. */
  bool (*is_off)(const struct module *module, const struct dp_sled *sled);
  /* Optional. One step towards a shape that can be switched, which changes nothing that it does.
   * False if none was needed. The next may follow once the cores are synchronised. */
  bool (*adapt)(const struct module *module, const struct dp_sled *sled);
  /* Optional. Once, while it is off. Nothing that runs changes. */
  void (*write_body)(const struct module *module, const struct dp_sled *sled);
  /* Optional. After its role has changed. False if it has to be switched off for that first. */
  bool (*retarget)(const struct module *module, const struct dp_sled *sled);
  /* One atomic store, safe while other threads run the sled. */
  void (*turn)(const struct module *module, const struct dp_sled *sled, bool on);
};

/* An architecture lacks those that deepprof never plans for it. */
extern const struct sled_form *const sled_forms[DP_FORMS];
extern const struct sled_form loop_form;

static inline uint8_t *sled_address(const struct module *module, const struct dp_sled *sled) {
  return (uint8_t *)(module->base + sled->offset);
}

enum wide {
  WIDE_OUT,
  WIDE_READY, /* it stays out, but its page is copied now and not while the threads are stopped */
  WIDE_IN,
};

/* For the probes. The first needs the trampolines writable, and the second the code. */
void probe_aim(const struct module *module, const struct dp_sled *sled);
void probe_turn_wide(const struct module *module, const struct dp_sled *sled, enum wide turn);
uintptr_t probe_pad_leads_to(const struct module *module, uintptr_t pc); /* or any jump; else 0 */

/* How to step out of a stub: by its offset among a module's, or by an address that may be in none.
 */
struct rule sleds_rule_in_stubs(uintptr_t offset);

static inline struct rule sleds_stub_rule(uintptr_t pc) {
  for (const struct module *module = modules_first(); module < modules_end(); module++)
    if (module->end && module->stubs && pc - (uintptr_t)module->stubs < STUBS_BYTES)
      return sleds_rule_in_stubs(pc - (uintptr_t)module->stubs);
  return (struct rule){.kind = RULE_UNKNOWN};
}

/* Whether the address is in a hook, which stands in for the function whose sled has fired. */
static inline bool sleds_in_hook(uintptr_t pc) {
  extern const char hooks_start[], hooks_end[];
  return (pc >= (uintptr_t)hooks_start && pc < (uintptr_t)hooks_end) ||
         (int)sleds_stub_rule(pc).kind != RULE_UNKNOWN;
}

/* For an empty function with padding after it. Aiming changes nothing that runs. */
bool sleds_can_divert(uintptr_t function);
void sleds_write_loader_stub(uint8_t *page);
void sleds_aim(uintptr_t function, const uint8_t *stub);
void sleds_divert(uintptr_t function, const uint8_t *stub);

/* Where the jump after a tail sled is about to go, or 0 if it cannot be decoded. `in_sled` is the
 * return address of the sled's call. */
uintptr_t branch_target(uintptr_t in_sled, const struct registers *registers);

/* Whether that "tail call" stays in its function: the compiler's padding can look like a sled. */
bool branch_is_local(uintptr_t in_sled, uintptr_t target);

/* Where a jump or call to `target` arrives, after any PLT entry: at the function's entry sled, if
 * it has one. 0 if that is not a module's code. */
uintptr_t branch_destination(uintptr_t target);

/* The destination of the call before a return address, or 0 if that call is not a direct one. */
uintptr_t branch_called_before(uintptr_t return_address);

/* The destination that the indirect call before a return address would have, given the registers
 * at a function's entry; 0 if they give it none. */
uintptr_t branch_would_call(uintptr_t return_address, const struct registers *registers);

/* Whether the bytes at `pc`, in the function from `start` to `end`, read as a jump that could be a
 * tail call. Its target is 0 if that is known only when it runs. */
bool branch_at(uintptr_t pc, uintptr_t start, uintptr_t end, uintptr_t *target);
