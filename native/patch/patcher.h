/* Writing to a module's code. Callers hold the monitor's lock. */
#pragma once

#include "patch/modules.h"

void patcher_start(void);

/* False if the system does not let us patch. A module whose sleds are not as its plan says, or
 * that has no room for stubs nearby, is given up alone. Either way the fault is noted. */
bool patcher_switch(struct module *module, enum sleds wanted);

/* Frees what an unloaded module needed. */
void patcher_forget(struct module *module);

/* Diverts the empty function that the loader calls for debuggers to loader_event. */
bool patcher_hook_loader(const struct module *loader, uintptr_t function);

/* Gives sleds other roles while other threads run them. False if the code could not be patched. */
bool patcher_change(struct module *module, enum sleds wanted, const struct dp_change *first,
                    const struct dp_change *end);

/* The steps of patching. Those that can fail note the fault. */
uint8_t *patcher_map_near(const struct module *module, size_t bytes, uintptr_t reach);
bool patcher_protect(uintptr_t start, uintptr_t end, int protection);
bool patcher_protect_code(const struct module *module, bool writable);
bool patcher_synchronise_cores(void);
void patcher_publish(uint8_t *code, size_t bytes); /* before anything leads to it */
