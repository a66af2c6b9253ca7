/* Prints what one call of a trivial function costs, in ns: the best of several timings. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define ROUNDS 15

__attribute__((noinline)) long trivial(long x) {
  __asm__ volatile("");
  return x + 1;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(int argc, char **argv) {
  long count = atol(argv[argc - 1]);
  double least = 1e18;
  for (int round = 0; round < ROUNDS; round++) {
    double start = now();
    for (long x = 0; x < count;)
      x = trivial(x);
    double taken = now() - start;
    least = taken < least ? taken : least;
  }
  printf("%f ns %ld calls\n", least / count, count * ROUNDS);
}
