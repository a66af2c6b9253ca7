/* Loads for benchmarks/stress.py. Each counts its own invocations of the root in a shared file. */
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define FN __attribute__((noinline))
#define ADD(counter) __atomic_fetch_add(&(counter), 1, __ATOMIC_RELAXED)

static long *invocations, amount, found_off;
static volatile int done;

FN long leaf(long x) {
  __asm__ volatile("");
  return 3 * x + 1;
}

FN long tail(long x) { return leaf(x + 1); }

/* Makes three calls a lap. */
FN long root(long laps) {
  long sum = 0;
  for (long i = 0; i < laps; i++)
    sum += leaf(i) - tail(i);
  return sum;
}

static int is_on(void *function) { return *(volatile unsigned char *)function != 0xeb; }

static void invoke(long laps) {
  if (root(laps) != -3 * laps)
    abort();
  ADD(*invocations);
}

static void *stand_by(void *unused) {
  for (long i = 0; !done; i++) {
    if (tail(i) != 3 * i + 4)
      abort();
    if (i % 1024 == 0)
      sched_yield();
  }
  return unused;
}

static void *come_and_go(void *unused) {
  while (!done) {
    if (!is_on(leaf))
      ADD(found_off);
    invoke(1);
    sched_yield();
  }
  return unused;
}

static void *once(void *unused) {
  invoke(1);
  return unused;
}

static void run(int count, void *(*body)(void *), pthread_t *threads) {
  for (int i = 0; i < count; i++)
    if (pthread_create(&threads[i], NULL, body, NULL))
      abort();
}

static void join(int count, pthread_t *threads) {
  for (int i = 0; i < count; i++)
    pthread_join(threads[i], NULL);
}

/* Goes on until its stdin ends, and then says whether the sleds have gone off. */
static void serve(int workers) {
  pthread_t threads[66];
  run(2, stand_by, threads);
  run(workers, come_and_go, threads + 2);
  printf("%d\n", getpid());
  fflush(stdout);
  if (amount)
    while (__atomic_load_n(&found_off, __ATOMIC_RELAXED) < amount)
      usleep(10000);
  else
    for (getchar(); is_on(root) || is_on(leaf);)
      usleep(1000);
  done = 1;
  join(2 + workers, threads);
}

int main(int argc, char **argv) {
  if (argc != 3)
    return 2;
  amount = atol(argv[2]);
  int file = open("invocations", O_RDWR | O_CREAT | O_TRUNC, 0600);
  if (ftruncate(file, sizeof *invocations))
    return 2;
  invocations = mmap(NULL, sizeof *invocations, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);

  pthread_t threads[10];
  if (!strcmp(argv[1], "switch"))
    serve(64);
  if (!strcmp(argv[1], "serve"))
    serve(4);
  for (long i = 0; !strcmp(argv[1], "threads") && i < amount; i += 10)
    run(10, once, threads), join(10, threads);
  for (long i = 0; !strcmp(argv[1], "calls") && i < amount; i += 1000)
    invoke(333);
  puts("finished");
  fflush(stdout);
  getchar();
}
