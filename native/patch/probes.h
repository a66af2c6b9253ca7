/* Coverage: a jump at each function's entry, to a stub that deepprof has made.
 *
 * A stub calls one of two hooks with its probe. One counts the call; the stub then runs a copy of
 * the instructions that the jump has replaced. The other notes a hit and puts them back. Neither
 * needs a recorder or a signal. */
#pragma once

#include "patch/modules.h"

/* On, once, when the module turns up; off at the end. Callers hold the monitor's lock. */
bool probes_switch(struct module *module, bool on);

/* At the end of a recording. The stubs stay for the next: a thread may be paused in one. */
void probes_disown(struct module *module);

/* Frees the stubs of a module that has been unloaded. */
void probes_forget(struct module *module);

void probes_after_fork(void);

/* Called by the hooks. */
void probes_first_hit(const struct dp_probe *probe);
void probes_abandoned(const struct dp_probe *probe);
