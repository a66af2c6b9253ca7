#include "clock.h"

#include <dlfcn.h>

#include "system.h"

/* Looked up past the executable, whose own clock_gettime may have sleds. libc's goes straight to
 * the vDSO, which leaves the vector registers alone. */
static int (*library_clock)(clockid_t, struct timespec *);

void clock_start(void) {
  if (!settings.use_counter)
    library_clock = (int (*)(clockid_t, struct timespec *))dlsym(RTLD_NEXT, "clock_gettime");
}

uint64_t clock_monotonic(void) {
  struct timespec now;
  if (!library_clock || library_clock(CLOCK_MONOTONIC, &now))
    return monotonic_ns();
  return (uint64_t)(now.tv_sec * NS_PER_SECOND + now.tv_nsec);
}

__attribute__((visibility("default"))) uint64_t deepprof_counter(void) { return arch_counter(); }
