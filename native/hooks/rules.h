/* WHERE and EVERY: which calls a point's handler is for. */
#pragma once

#include "arch.h"
#include "base/format.h"

/* `registers` is NULL at an exit where the result is not known. `has_exit` says that the point has
 * a handler there, and `cfa` is the call's. */
bool rules_allow(struct dp_rule *rule, const struct registers *registers, uintptr_t cfa,
                 bool at_exit, bool has_exit);
