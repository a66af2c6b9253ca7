/* Drives monitor.c alone, for ThreadSanitizer. The sleds are a plain variable, so a member that
 * could see them change while it is inside is a data race, as well as a failed check. */
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "patch/monitor.h"

#define THREADS 6
#define VISITS 5000
#define CHECK(condition) ((condition) ? 0 : (puts("failed: " #condition), exit(1), 0))

static enum sleds sleds = SLEDS_ROOTS;
static long switchings, watchers, retirements;
static int done;

bool sleds_switch(enum sleds wanted) {
  if (sleds != wanted) {
    sleds = wanted;
    switchings++;
  }
  return true;
}

bool watcher_start(void) { return ++watchers % 5; }

void sleds_retired(void) { retirements++; }

static bool load_module(enum sleds wanted, void *unused) {
  CHECK(wanted == sleds && !unused);
  return true;
}

static void *visit(void *member) {
  monitor_add(member);
  for (int i = 0; i < VISITS; i++) {
    CHECK(monitor_join(member));
    CHECK(sleds == SLEDS_ALL);
    monitor_leave(member);
    monitor_switch_off();
    if (i % 16 == 0)
      sched_yield();
  }
  return NULL;
}

static void *watch(void *unused) {
  for (int i = 0; !__atomic_load_n(&done, __ATOMIC_RELAXED); i++) {
    monitor_switch_off();
    monitor_release_watcher(i % 7 == 0);
    monitor_exclusively(load_module, unused);
    sched_yield();
  }
  return NULL;
}

int main(void) {
  static struct member members[THREADS];
  pthread_t threads[THREADS], watcher;
  pthread_create(&watcher, NULL, watch, NULL);
  for (int i = 0; i < THREADS; i++)
    pthread_create(&threads[i], NULL, visit, &members[i]);
  for (int i = 0; i < THREADS; i++)
    pthread_join(threads[i], NULL);
  __atomic_store_n(&done, 1, __ATOMIC_RELAXED);
  pthread_join(watcher, NULL);

  uint64_t visits = 0;
  CHECK(monitor_empty(&visits) && visits == THREADS * VISITS);
  CHECK(sleds == SLEDS_ROOTS && switchings >= 2 && watchers >= 1);
  monitor_retire();
  CHECK(!monitor_join(&members[0]) && sleds == SLEDS_NONE && retirements == 1);
  puts("passed");
}
