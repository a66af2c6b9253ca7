/* Prints what one call of a trivial function costs, in ns: the best of several timings. */
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <x86intrin.h>

#define FN __attribute__((noinline))
#define ROUNDS 15
#define CALLS_IN_INVOCATION 50

static sem_t inside, leave;
static _Thread_local volatile unsigned long sink;
static int count;

enum work { CALLS, FEW_CALLS, WAIT };

FN long trivial(long x) {
  __asm__ volatile("");
  return x + 1;
}

FN void calls(int times) {
  long x = 0;
  for (int i = 0; i < times; i++)
    x = trivial(x);
  sink = x;
}

FN void clock_pairs(void) {
  unsigned long sum = 0;
  for (int i = 0; i < count; i++)
    sum += __rdtsc() - __rdtsc();
  sink = sum;
}

FN void root(enum work work) {
  if (work == WAIT) {
    sem_post(&inside);
    sem_wait(&leave);
  } else {
    calls(work == CALLS ? count : CALLS_IN_INVOCATION);
  }
  sink = 0;
}

static void calls_outside(void) { calls(count); }

static void calls_in_root(void) { root(CALLS); }

static void short_invocations(void) {
  for (int i = 0; i < count; i += CALLS_IN_INVOCATION)
    root(FEW_CALLS);
}

static void *wait_in_root(void *unused) {
  root(WAIT);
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
  return least / count;
}

static void *invoke(void *result) {
  *(double *)result = best(short_invocations);
  return NULL;
}

int main(int argc, char **argv) {
  count = atoi(argv[argc - 1]);
  double unpatched = best(calls_outside), clocks = best(clock_pairs), timed = best(calls_in_root);
  pthread_t thread;
  sem_init(&inside, 0, 0);
  sem_init(&leave, 0, 0);
  pthread_create(&thread, NULL, wait_in_root, NULL);
  sem_wait(&inside);
  double bystander = best(calls_outside);
  sem_post(&leave);
  pthread_join(thread, NULL);

  double one = 0, first = 0, second = 0;
  invoke(&one);
  pthread_create(&thread, NULL, invoke, &first);
  invoke(&second);
  pthread_join(thread, NULL);
  fprintf(stderr,
          "{\"unpatched\": %f, \"clocks\": %f, \"inside\": %f, \"outside\": %f, \"one\": %f, "
          "\"two\": %f}\n",
          unpatched, clocks, timed, bystander, one, first > second ? first : second);
}
