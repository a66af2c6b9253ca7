/* Prints what a trivial call that no root can reach costs while a thread is in a root, against what
 * it costs while the sleds are off. Run it with --linger 0, so that the two can take turns. */
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>

#include "stopwatch.h"

#define FN __attribute__((noinline))
#define ROUNDS 201

static sem_t enter, inside, leave, outside;
static volatile long sink;

FN long trivial(long x) {
  __asm__ volatile("");
  return x + 1;
}

FN long time_calls(long count) {
  long began = stopwatch_now(), x = 0;
  for (long i = 0; i < count; i++)
    x = trivial(x);
  sink = x;
  return stopwatch_now() - began;
}

FN void root(void) {
  sem_post(&inside);
  sem_wait(&leave);
  sink = 0;
}

static void *serve(void *unused) {
  while (!sem_wait(&enter)) {
    root();
    sem_post(&outside);
  }
  return unused;
}

static int order(const void *left, const void *right) {
  return (*(const double *)left > *(const double *)right) -
         (*(const double *)left < *(const double *)right);
}

FN double measure(long count) {
  static double ratios[ROUNDS];
  for (int round = 0; round < ROUNDS; round++) {
    long alone = time_calls(count);
    sem_post(&enter);
    sem_wait(&inside);
    ratios[round] = (double)time_calls(count) / alone;
    sem_post(&leave);
    sem_wait(&outside);
  }
  qsort(ratios, ROUNDS, sizeof *ratios, order);
  return ratios[ROUNDS / 2];
}

int main(int argc, char **argv) {
  pthread_t thread;
  sem_t *all[] = {&enter, &inside, &leave, &outside};
  for (int i = 0; i < 4; i++)
    sem_init(all[i], 0, 0);
  pthread_create(&thread, NULL, serve, NULL);
  fprintf(stderr, "{\"ratio\": %f}\n", measure(atol(argv[argc - 1])));
}
