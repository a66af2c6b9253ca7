/* Two branches that do the same work: one in a few long calls, the other in millions of tiny ones.
 * Prints the share of the time that the tiny ones took. */
#include <stdio.h>
#include <time.h>

#define FN __attribute__((noinline))
#define STEPS 40000
#define ROUNDS 400

static volatile unsigned long sink;
static double in_few, in_many;

static inline __attribute__((always_inline)) unsigned long mix(unsigned long x) {
  for (int i = 0; i < 8; i++)
    x = (x ^ x >> 29) * 0xbf58476d1ce4e5b9;
  return x;
}

FN unsigned long tiny(unsigned long x) { return mix(x); }

FN void many(void) {
  unsigned long x = sink;
  for (int i = 0; i < STEPS; i++)
    x = tiny(x);
  sink = x;
}

FN void few(void) {
  unsigned long x = sink;
  for (int i = 0; i < STEPS; i++)
    x = mix(x);
  sink = x;
}

static inline __attribute__((always_inline)) double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

FN void root(void) {
  double start = now();
  few();
  double middle = now();
  many();
  in_few += middle - start;
  in_many += now() - middle;
}

int main(void) {
  sink = 1;
  for (int i = 0; i < ROUNDS; i++)
    root();
  printf("%f\n", in_many / (in_few + in_many));
}
