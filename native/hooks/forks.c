#include "hooks/forks.h"

#include <pthread.h>

#include "base/system.h"
#include "hooks/deferred.h"
#include "hooks/points.h"
#include "patch/modules.h"
#include "patch/probes.h"
#include "patch/watcher.h"

/* 0 in a forked child until it has a record of its own. The kernel wipes it, so this holds also
 * after a fork that runs no pthread_atfork handlers. */
static uintptr_t *same_process;

static void become_child(void) {
  uint64_t mask = signals_block();
  /* Relaxed: it elects one thread, and the others find the runtime consistent either way. */
  if (!__atomic_exchange_n(same_process, 1, __ATOMIC_RELAXED)) {
    channel_process = NULL;
    monitor_after_fork();
    watcher_after_fork();
    recorders_after_fork();
    points_after_fork();
    if (settings.follow_children && !monitor_retired() && !channel_abandoned() &&
        channel_add_process())
      modules_describe_process();
    else
      monitor_retire();
  }
  signals_restore(mask);
}

bool process_is_recorded(void) {
  if (!*same_process)
    become_child();
  if (channel_abandoned())
    monitor_retire();
  return !monitor_retired();
}

/* If a signal handler forks in the middle of a hook, both processes go on with that hook. */
static THREAD_LOCAL struct dp_slab *copies_for_child;
static THREAD_LOCAL uintptr_t gate_at_fork;

static void in_forking_parent(void) {
  channel_dispose_of_copies(copies_for_child, false);
  copies_for_child = NULL;
}

/* Relaxed: deepprof only compares the two counts, to wait for a child that is on its way. */
static void before_fork(void) {
  gate_at_fork = own_recorder ? *own_recorder->gate : GATE_OPEN;
  if (gate_at_fork > GATE_OPEN)
    copies_for_child = channel_copy_slabs();
  __atomic_fetch_add(&channel_header->forks_begun, 1, __ATOMIC_RELAXED);
}

static void in_forked_child(void) {
  *same_process = 0; /* for kernels without MADV_WIPEONFORK */
  probes_after_fork();
  struct recorder *recorder = own_recorder;
  if (recorder && gate_at_fork > GATE_OPEN) {
    channel_dispose_of_copies(copies_for_child, true);
    copies_for_child = NULL;
    deferred_discard(recorder); /* the parent plays those back */
    recorder->forked_in_hook = true;
    *recorder->gate = gate_at_fork;
  } else if (recorder) {
    *recorder->gate = GATE_FORKED;
  }
  /* A child that is not followed is left as it is until it meets a hook: most only exec. */
  if (settings.follow_children)
    become_child();
  __atomic_fetch_add(&channel_header->forks_arrived, 1, __ATOMIC_RELAXED);
}

bool forks_start(void) {
  same_process = map_private(DP_PAGE);
  if (!same_process)
    return false;
  SYSTEM(SYS_madvise, same_process, DP_PAGE, MADV_WIPEONFORK);
  *same_process = 1;
  pthread_atfork(before_fork, in_forking_parent, in_forked_child);
  return true;
}
