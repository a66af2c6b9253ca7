#include "offsets.h"

#include <sched.h>

#include "arch.h"
#include "base/format.h"

#define SAME(ours, theirs) _Static_assert((ours) == (theirs), #ours)
#define AT(offset, type, field) SAME(offset, offsetof(struct type, field))

SAME(ASM_LIBRARY_DESCRIPTOR, DP_LIBRARY_DESCRIPTOR);
AT(HEADER_OWNER, dp_header, owner);
AT(PROBE_COUNTER, dp_probe, counter);
SAME(ASM_SHARD_BITS, DP_SHARD_BITS);

SAME(ASM_VECTOR_STATE_BYTES, ARCH_VECTOR_STATE_BYTES);
SAME(ASM_THREAD_FLAGS, CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD |
                           CLONE_SYSVSEM | CLONE_CHILD_CLEARTID);
