/* A root with three branches of similar length: tiny hot calls, a sort with a callback, and long
 * calls. Prints the time that each branch took in all, in ns. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define FN __attribute__((noinline))
#define INLINE static inline __attribute__((always_inline))
#define STEPS 40000
#define LONG_CALLS 4
#define SORTED 6000

static volatile unsigned long sink = 1;
static long in_tiny_calls, in_sort, in_long_calls;

/* Each step waits for the last, so a loop around it takes no time of its own. */
INLINE unsigned long mix(unsigned long x) {
  for (int i = 0; i < 8; i++)
    x = (x ^ x >> 29) * 0xbf58476d1ce4e5b9;
  return x;
}

FN unsigned long tiny(unsigned long x) { return mix(x); }

FN void tiny_calls(void) {
  unsigned long x = sink;
  for (int i = 0; i < STEPS; i++)
    x = tiny(x);
  sink = x;
}

FN int compare(const void *left, const void *right) {
  return *(const int *)left - *(const int *)right;
}

FN void sort(void) {
  static int values[SORTED];
  unsigned random = sink;
  for (int i = 0; i < SORTED; i++)
    values[i] = (random = random * 1664525 + 1013904223) >> 8;
  qsort(values, SORTED, sizeof *values, compare);
  sink += values[0];
}

FN unsigned long lengthy(unsigned long x) {
  for (int i = 0; i < STEPS / LONG_CALLS; i++)
    x = mix(x);
  return x;
}

FN void long_calls(void) {
  for (int i = 0; i < LONG_CALLS; i++)
    sink = lengthy(sink);
}

INLINE long time_of(void (*branch)(void)) {
  struct timespec start, end;
  clock_gettime(CLOCK_MONOTONIC, &start);
  branch();
  clock_gettime(CLOCK_MONOTONIC, &end);
  return (end.tv_sec - start.tv_sec) * 1000000000L + end.tv_nsec - start.tv_nsec;
}

FN void root(void) {
  in_tiny_calls += time_of(tiny_calls);
  in_sort += time_of(sort);
  in_long_calls += time_of(long_calls);
}

int main(int argc, char **argv) {
  for (int left = atoi(argv[argc - 1]); left > 0; left--)
    root();
  printf("{\"tiny_calls\": %ld, \"sort\": %ld, \"long_calls\": %ld}\n", in_tiny_calls, in_sort,
         in_long_calls);
}
