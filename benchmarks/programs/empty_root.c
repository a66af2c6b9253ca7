/* Prints what an invocation of an empty root costs, and two readings of the clock, in ns: the best
 * of several timings. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <x86intrin.h>

#define ROUNDS 15
#define KEYS 8

static volatile unsigned long sink;

__attribute__((noinline)) void root(int key) { __asm__ volatile("" : : "r"(key)); }

static void clock_pair(int key) { (void)key, sink = __rdtsc() - __rdtsc(); }

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e9 + time.tv_nsec;
}

static inline __attribute__((always_inline)) double best(void (*work)(int), int count) {
  double least = 1e18;
  for (int round = 0; round < ROUNDS; round++) {
    double start = now();
    for (int i = 0; i < count; i++)
      work(i % KEYS);
    double taken = now() - start;
    least = taken < least ? taken : least;
  }
  return least / count;
}

int main(int argc, char **argv) {
  int count = atoi(argv[argc - 1]);
  double clocks = best(clock_pair, count);
  fprintf(stderr, "{\"clocks\": %f, \"invocation\": %f}\n", clocks, best(root, count));
}
