/* What can be told of the process's threads without stopping them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* 0 if it is no thread of this process. */
uint64_t thread_cpu_ns(uint32_t tid);

/* Whether it is asleep, or has run for far longer than a hook does since it had used `cpu_ns`. */
bool thread_has_moved_on(uint32_t tid, uint64_t cpu_ns);

/* Whether the process has no other. */
bool thread_is_alone(void);

/* Those that it is permitted; 0 is the caller. */
uint64_t thread_capabilities(long tid);
uint64_t thread_capabilities_in_effect(long tid);

/* Each thread of the runtime's gives 1 as it begins, and -1 as it ends. */
void threads_count_ours(int change);

/* A program whose last thread has ended by a bare exit call lives on in the runtime's threads. They
 * call this now and then, and it ends the process with the status of its first thread. */
void threads_end_if_only_ours(void);
