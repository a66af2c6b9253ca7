/* Keeping the modules in step with the dynamic loader, and giving each its plan. */
#pragma once

#include <stdbool.h>

/* `changed` is called after a module is added, before any of its sleds is on, and after one goes.
 */
void modules_start(void (*changed)(void));

/* Called from the loader's hook, before and after it maps or unmaps anything. */
void modules_changed(void);

/* Makes the changes that deepprof has listed. Gives 0 or a negative errno: EAGAIN while a module is
 * being unloaded. */
long modules_repatch(void);

/* For the end of a recording. The modules stay known, and keep their stubs. */
bool modules_all_off(void);
void modules_forget_plans(void);
