/* Programs built with -finstrument-functions, which name each function as they enter and leave it.
 *
 * They do so from inside its stack frame, and for inlined calls too. So several frames can share a
 * cfa, and an exit closes only the one that it names. */
#pragma once

#include "hooks/events.h"
#include "patch/sleds.h"

extern const struct sled_form named_form;

/* The registers are those of the call of __cyg_profile_func_enter or __cyg_profile_func_exit. */
void named_fired(const struct registers *registers, bool at_exit);

/* Where an exception or a longjmp lands: closes the calls that were inlined into that function. */
void named_land(struct recorder *recorder, const struct event *landing);

/* At the end of a recording. */
void named_forget(void);
