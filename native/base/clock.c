#include "base/clock.h"

#include <dlfcn.h>

#include "base/system.h"

/* Looked up past the executable, whose own clock_gettime may have sleds. libc's goes straight to
 * the vDSO, which leaves the vector registers alone. */
static int (*library_clock)(clockid_t, struct timespec *);

/* NOLINTNEXTLINE(bugprone-reserved-identifier): its name inside libc.a */
int __clock_gettime(clockid_t clock, struct timespec *time);

void clock_start(void) {
#if LINKED_STATICALLY
  library_clock = __clock_gettime;
#else
  if (!settings.use_counter)
    library_clock = (int (*)(clockid_t, struct timespec *))dlsym(RTLD_NEXT, "clock_gettime");
#endif
}

uint64_t clock_monotonic(void) {
  struct timespec now;
  if (!library_clock || library_clock(CLOCK_MONOTONIC, &now))
    return monotonic_ns();
  return (uint64_t)(now.tv_sec * NS_PER_SECOND + now.tv_nsec);
}

__attribute__((visibility("default"))) uint64_t deepprof_counter(void) { return arch_counter(); }
