#include "offsets.h"

#include <sched.h>

#include "hooks/events.h"
#include "tree/timing.h"
#include "tree/tree.h"
#include "unwind/cfi.h"

#define SAME(ours, theirs) _Static_assert((ours) == (theirs), #ours)
#define AT(offset, type, field) SAME(offset, offsetof(struct type, field))

AT(RECORDER_GATE, recorder, gate);
AT(RECORDER_TOP, recorder, top);
AT(RECORDER_LAST_FRAME, recorder, last_frame);
AT(RECORDER_BUCKETS, recorder, buckets);
AT(RECORDER_BUCKET_MASK, recorder, bucket_mask);
AT(RECORDER_TOUCHED, recorder, touched);
AT(RECORDER_NEXT_CALL, recorder, next_call);
AT(RECORDER_CALLS_END, recorder, calls_end);
AT(RECORDER_SHORTEST, recorder, shortest);
AT(RECORDER_PAUSED, recorder, paused);
AT(RECORDER_LATEST, recorder, latest);
AT(RECORDER_DEFERRED_COUNT, recorder, deferred_count);
AT(RECORDER_ENTERED, recorder, entered);
AT(RECORDER_EXPECTED, recorder, expected);

AT(FRAME_CFA, frame, cfa);
AT(FRAME_NODE, frame, node);
AT(FRAME_ENTRY, frame, entry);
AT(FRAME_RETURNS_TO, frame, returns_to);
AT(FRAME_TAIL, frame, tail);
AT(FRAME_STACK, frame, stack);
SAME(FRAME_BYTES, sizeof(struct frame));

AT(NODE_FUNCTION, dp_node, function);
AT(NODE_PARENT, dp_node, parent);
AT(NODE_SCOPE, dp_node, scope);
AT(NODE_FRAME_BYTES, dp_node, frame_bytes);
AT(NODE_EXTENT, dp_node, extent);
AT(NODE_CALLS, dp_node, calls);
AT(NODE_TICKS, dp_node, ticks);
AT(NODE_OPENED, dp_node, opened);
AT(NODE_NEXT_TOUCHED, dp_node, next_touched);
AT(NODE_SUCCESSOR, dp_node, successor);
AT(NODE_INDEX, dp_node, index);
AT(NODE_COUNTDOWN, dp_node, countdown);
AT(NODE_TIMED_CALLS, dp_node, timed_calls);
AT(NODE_TYPICAL_TICKS, dp_node, typical_ticks);
AT(NODE_SAMPLE_MASK, dp_node, sample_mask);
AT(NODE_NEXT_IN_BUCKET, dp_node, next_in_bucket);

SAME(ASM_LIBRARY_DESCRIPTOR, DP_LIBRARY_DESCRIPTOR);

AT(CALL_OPENED, dp_call, opened);
AT(CALL_TICKS, dp_call, ticks);
AT(CALL_NODE, dp_call, node);
SAME(CALL_BYTES, sizeof(struct dp_call));

AT(MEMO_CHECK, memo_entry, check);
AT(MEMO_VALUE, memo_entry, value);
AT(RULE_KIND, rule, kind);
AT(SETTINGS_USE_COUNTER, dp_settings, use_counter);
AT(HEADER_OWNER, dp_header, owner);
AT(PROBE_COUNTER, dp_probe, counter);
SAME(ASM_SHARD_BITS, DP_SHARD_BITS);

SAME(ASM_VECTOR_STATE_BYTES, ARCH_VECTOR_STATE_BYTES);
SAME(ASM_THREAD_FLAGS, CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD |
                           CLONE_SYSVSEM | CLONE_CHILD_CLEARTID);
SAME(ASM_OPEN_UNTIMED, DP_OPEN_UNTIMED);
SAME(ASM_LONGEST_TYPICAL, DP_LONGEST_TYPICAL);
SAME(ASM_REVIEW_EVERY, TIMING_REVIEW_EVERY);
SAME(ASM_MEMO_FACTOR, HASH_FACTOR);
SAME(ASM_MEMO_BITS, MEMO_BITS);
SAME(ASM_MEMO_GENERATION_SHIFT, MEMO_GENERATION_SHIFT);
SAME(ASM_RULE_STACK_POINTER, RULE_STACK_POINTER);
SAME(ASM_GATE_OPEN, GATE_OPEN);
SAME(ASM_TAIL_SLEDDED, TAIL_SLEDDED);
SAME(ASM_TAIL_LIBRARY, TAIL_LIBRARY);
SAME(ASM_HASH_FACTOR, TREE_HASH_FACTOR);
SAME(ASM_HASH_SHIFT, TREE_HASH_SHIFT);

SAME(ASM_EVENT_ENTRY, EVENT_ENTRY);
SAME(ASM_EVENT_ROOT_ENTRY, EVENT_ROOT_ENTRY);
SAME(ASM_EVENT_EXIT, EVENT_EXIT);
SAME(ASM_EVENT_TAIL, EVENT_TAIL);
SAME(ASM_EVENT_TAIL_SLEDDED, EVENT_TAIL_SLEDDED);
SAME(ASM_EVENT_TAIL_LIBRARY, EVENT_TAIL_LIBRARY);
SAME(ASM_EVENT_NOTICE, EVENT_NOTICE);
SAME(ASM_EVENT_CATCH, EVENT_CATCH);
SAME(ASM_EVENT_LONGJMP, EVENT_LONGJMP);
SAME(ASM_EVENT_FATAL, EVENT_FATAL);
SAME(ASM_EVENT_CATCH_UP, EVENT_CATCH_UP);
SAME(ASM_EVENT_POINT, EVENT_POINT);
SAME(ASM_EVENT_CUSTOM, EVENT_CUSTOM);
SAME(ASM_EVENT_TYPED, EVENT_TYPED);
SAME(ASM_EVENT_NAMED_ENTRY, EVENT_NAMED_ENTRY);
SAME(ASM_EVENT_NAMED_EXIT, EVENT_NAMED_EXIT);
