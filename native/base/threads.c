#include "base/threads.h"

#include <sys/stat.h>

#include "base/system.h"

#define LONGER_THAN_A_HOOK_NS (2 * NS_PER_MS)
#define CPU_CLOCK_OF(tid) ((int)(~(unsigned)(tid) << 3 | 6))

uint64_t thread_cpu_ns(uint32_t tid) {
  struct timespec used = {0};
  bool known = SYSTEM(SYS_clock_gettime, CPU_CLOCK_OF(tid), &used) == 0;
  return known ? (uint64_t)(used.tv_sec * NS_PER_SECOND + used.tv_nsec) + 1 : 0;
}

bool thread_has_moved_on(uint32_t tid, uint64_t cpu_ns) {
  if (thread_cpu_ns(tid) > cpu_ns + LONGER_THAN_A_HOOK_NS)
    return true;
  char state = process_state("/proc/self/task/", tid);
  return state == 'S' || state == 'Z';
}

/* The folder has two links of its own, and one for each thread. */
bool thread_is_alone(void) {
  struct stat folder = {0};
  return SYSTEM(SYS_newfstatat, AT_FDCWD, "/proc/self/task", &folder) == 0 && folder.st_nlink == 3;
}
