/* Times each invocation of a root from within the program, if STOPWATCH is in the environment.
 * In a build without sleds, these are the true times that a profile is compared with. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* So that the stopwatch adds no calls, and no sleds, to the program. */
#define STOPWATCH_INLINE static inline __attribute__((always_inline))

static struct {
  long *laps; /* null if the stopwatch is off */
  long count, capacity, started, empty_lap;
} stopwatch;

STOPWATCH_INLINE long stopwatch_now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000L + time.tv_nsec;
}

STOPWATCH_INLINE void stopwatch_start(void) {
  if (stopwatch.laps)
    stopwatch.started = stopwatch_now();
}

STOPWATCH_INLINE void stopwatch_stop(void) {
  if (stopwatch.count < stopwatch.capacity) {
    long lap = stopwatch_now() - stopwatch.started;
    stopwatch.laps[stopwatch.count++] = lap;
  }
}

static int stopwatch_order(const void *left, const void *right) {
  long a = *(const long *)left, b = *(const long *)right;
  return (a > b) - (a < b);
}

static long stopwatch_median(void) {
  qsort(stopwatch.laps, stopwatch.count, sizeof(long), stopwatch_order);
  return stopwatch.laps[stopwatch.count / 2];
}

static void stopwatch_open(long capacity) {
  if (!getenv("STOPWATCH"))
    return;
  stopwatch.laps = (long *)calloc(capacity, sizeof(long));
  stopwatch.capacity = capacity;
  for (int i = 0; i < 1000; i++) {
    stopwatch_start();
    stopwatch_stop();
  }
  stopwatch.empty_lap = stopwatch_median();
  stopwatch.count = 0;
}

/* Prints the mean and the median, less what reading the clock adds to a lap. */
static void stopwatch_print(void) {
  if (!stopwatch.laps)
    return;
  double sum = 0;
  for (long i = 0; i < stopwatch.count; i++)
    sum += stopwatch.laps[i];
  fprintf(stderr, "{\"mean_ns\": %f, \"p50_ns\": %ld}\n",
          sum / stopwatch.count - stopwatch.empty_lap, stopwatch_median() - stopwatch.empty_lap);
}
