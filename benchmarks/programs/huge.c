/* The main of a generated program with very many functions. Prints when it was reached, what its
 * invocations took, and its peak memory. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define INVOCATIONS 21

void function_0(void);

__attribute__((noinline)) void root(void) {
  function_0();
  __asm__ volatile("");
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

int main(void) {
  double reached = now(), least = 1e9;
  root();
  double first = now() - reached;
  for (int i = 1; i < INVOCATIONS; i++) {
    double start = now();
    root();
    double taken = now() - start;
    least = taken < least ? taken : least;
  }
  char line[256];
  long peak = 0;
  for (FILE *status = fopen("/proc/self/status", "r"); fgets(line, sizeof line, status);)
    if (!strncmp(line, "VmHWM:", 6))
      peak = atol(line + 6) * 1024;
  fprintf(stderr, "{\"reached\": %f, \"first\": %.9f, \"later\": %.9f, \"peak\": %ld}\n", reached,
          first, least, peak);
}
