#include "threads.h"

#include <dirent.h>

#include "system.h"

#define LONGER_THAN_A_HOOK_NS (2 * NS_PER_MS)
#define PATIENCE_NS (10 * NS_PER_SECOND)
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

void threads_await_progress(void) {
  static _Alignas(struct dirent64) char entries[1024];
  long folder = SYSTEM(SYS_openat, AT_FDCWD, "/proc/self/task", O_RDONLY | O_CLOEXEC), bytes = 0;
  uint64_t deadline = monotonic_ns() + PATIENCE_NS;
  while ((bytes = SYSTEM(SYS_getdents64, folder, entries, sizeof entries)) > 0)
    for (const struct dirent64 *entry = (void *)entries; (const char *)entry < entries + bytes;
         entry = (const void *)((const char *)entry + entry->d_reclen)) {
      uint32_t tid = 0;
      for (const char *digit = entry->d_name; *digit >= '0'; digit++)
        tid = 10 * tid + (uint32_t)(*digit - '0');
      uint64_t before = tid && tid != SYSTEM(SYS_gettid) ? thread_cpu_ns(tid) : 0;
      while (before && thread_cpu_ns(tid) && !thread_has_moved_on(tid, before) &&
             monotonic_ns() < deadline)
        SYSTEM(SYS_nanosleep, &(struct timespec){.tv_nsec = NS_PER_MS / 2});
    }
  SYSTEM(SYS_close, folder);
}
