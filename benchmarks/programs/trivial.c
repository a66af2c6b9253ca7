/* Prints what one call of a trivial function costs, in ns: the best of several timings. */
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <x86intrin.h>

#define FN __attribute__((noinline))
#define CALLS 1000000
#define ROUNDS 7

static sem_t inside, leave;
static volatile unsigned long sink;

FN long trivial(long x) {
  __asm__ volatile("");
  return x + 1;
}

FN void calls(void) {
  long x = 0;
  for (int i = 0; i < CALLS; i++)
    x = trivial(x);
  sink = x;
}

FN void clock_pairs(void) {
  unsigned long sum = 0;
  for (int i = 0; i < CALLS; i++)
    sum += __rdtsc() - __rdtsc();
  sink = sum;
}

FN void root(int wait) {
  if (wait) {
    sem_post(&inside);
    sem_wait(&leave);
  } else {
    calls();
  }
  sink = 0;
}

static void calls_in_root(void) { root(0); }

static void *wait_in_root(void *unused) {
  root(1);
  return unused;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e9 + time.tv_nsec;
}

static double best(void (*work)(void)) {
  double least = 1e18;
  for (int round = 0; round < ROUNDS; round++) {
    double start = now();
    work();
    double taken = now() - start;
    least = taken < least ? taken : least;
  }
  return least / CALLS;
}

int main(void) {
  double unpatched = best(calls), clocks = best(clock_pairs), timed = best(calls_in_root);
  pthread_t thread;
  sem_init(&inside, 0, 0);
  sem_init(&leave, 0, 0);
  pthread_create(&thread, NULL, wait_in_root, NULL);
  sem_wait(&inside);
  double bystander = best(calls);
  sem_post(&leave);
  pthread_join(thread, NULL);
  printf("{\"unpatched\": %f, \"clocks\": %f, \"timed\": %f, \"bystander\": %f, \"calls\": %d}\n",
         unpatched, clocks, timed, bystander, CALLS * ROUNDS);
}
