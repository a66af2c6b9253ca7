/* The trampolines that a module's probes jump to. deepprof has made their code; see dp_trampolines.
 * Callers hold the monitor's lock, unless it says otherwise. */
#pragma once

#include "patch/modules.h"

/* Ends a mapping near the module. It stays after the recording, since a thread may be paused in it,
 * and serves again if a later plan has the same code. */
struct trampolines {
  struct trampolines *older;
  uint8_t *code;
  uint64_t code_bytes, digest;
};

/* Once in a recording, with the module's stubs written. It puts the wide probes in too, or leaves
 * that to deepprof if threads may be in the module already. False if it cannot. */
bool trampolines_install(struct module *module);

/* Takes the wide probes out. */
void trampolines_withdraw(struct module *module);

/* Frees those of a module that has been unloaded. */
void trampolines_forget(struct module *module);

/* The instruction of the program's that one in a trampoline or a pad stands for, or 0. It needs no
 * lock. */
uintptr_t trampolines_origin(uintptr_t pc);

static inline const struct dp_trampolines *trampolines_planned(const struct dp_plan *plan) {
  return (const struct dp_trampolines *)((const uint8_t *)plan + plan->trampolines_at);
}

static inline const struct dp_jump *trampolines_jump(const struct module *module,
                                                     const struct dp_sled *sled) {
  return (const struct dp_jump *)(trampolines_planned(module->plan) + 1) +
         (sled - module_sleds(module));
}
