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

static long status(const char *key) {
  char line[256];
  long bytes = 0;
  FILE *file = fopen("/proc/self/status", "r");
  while (fgets(line, sizeof line, file))
    if (!strncmp(line, key, strlen(key)))
      bytes = atol(line + strlen(key)) * 1024;
  fclose(file);
  return bytes;
}

int main(void) {
  long before = status("RssAnon:");
  double reached = now(), least = 1e9;
  root();
  double first = now() - reached;
  long copied = status("RssAnon:") - before;
  for (int i = 1; i < INVOCATIONS; i++) {
    double start = now();
    root();
    double taken = now() - start;
    least = taken < least ? taken : least;
  }
  fprintf(stderr,
          "{\"reached\": %f, \"first\": %.9f, \"later\": %.9f, \"copied\": %ld, \"peak\": %ld}\n",
          reached, first, least, copied, status("VmHWM:"));
}
