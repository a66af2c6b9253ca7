/* The sleds may be off and a thread still be in a hook, or about to close the gate. Hooks take no
 * lock and announce nothing, so their memory is freed only after a grace period: once each thread
 * with a recorder has been seen asleep, or has run for far longer than a hook does, with its gate
 * open. There are two: one after which no invocation begins, so that the threads can be made to
 * forget their recorders, and one after which none still has its recorder in a register. A hook
 * that a signal has paused may go on at any later time: see log_abandon. */
#include "session/session.h"

#include "base/memory.h"
#include "base/system.h"
#include "base/threads.h"
#include "hooks/forks.h"
#include "hooks/named.h"
#include "hooks/points.h"
#include "patch/keeper.h"
#include "patch/link_map.h"
#include "patch/plans.h"
#include "patch/watcher.h"
#include "session/runtime.h"
#include "tree/recorder.h"

#define PATIENCE_NS (2 * NS_PER_SECOND)

static uint64_t deadline;

static bool wait_a_little(void) {
  sleep_ns(NS_PER_MS / 2);
  return monotonic_ns() < deadline;
}

static bool grace_period(void) {
  for (struct recorder *recorder = recorders_all(); recorder; recorder = recorder->next_of_all)
    recorder->cpu_at_grace = thread_cpu_ns(recorder->tid);
  for (struct recorder *recorder = recorders_all(); recorder; recorder = recorder->next_of_all)
    while (thread_cpu_ns(recorder->tid)) {
      bool moved_on = thread_has_moved_on(recorder->tid, recorder->cpu_at_grace);
      /* Relaxed: the system calls before and after it order it. */
      if (moved_on && __atomic_load_n(&recorder->gate, __ATOMIC_RELAXED) == GATE_OPEN)
        break;
      if (!wait_a_little())
        return false;
    }
  return true;
}

/* A keeper calls it too, so it must touch no thread-local variable of its own. */
static long end(void) {
  if (!runtime_has_recorded())
    return 0;
  monitor_retire();
  deadline = monotonic_ns() + PATIENCE_NS;
  while (watcher_is_running() || recorders_being_acquired() || points_running() ||
         !modules_all_off())
    if (!wait_a_little())
      return -EAGAIN;
  if (!grace_period())
    return -EAGAIN;
  recorders_disown();
  if (!grace_period())
    return -EAGAIN;
  bool paused = false;
  for (struct recorder *recorder = recorders_all(); recorder; recorder = recorder->next_of_all)
    paused |= log_abandon(recorder);
  recorders_forget();
  modules_forget_plans();
  plans_forget();
  points_forget();
  named_forget();
  runtime_forget();
  channel_forget();
  memory_release_all(paused);
  return 0;
}

long session_end(void) {
  if (runtime_has_recorded()) {
    process_is_recorded(); /* a forked child has to know that it is one */
    if ((!channel_attached || keeper_has_process()) && !channel_abandoned())
      return -EBUSY;
  }
  keeper_dismiss();
  return end();
}

long session_start(long file) {
  if (runtime_has_recorded() || !channel_use(file))
    return -EINVAL;
  channel_attached = true;
  settings.follow_children &= settings.coverage;
  keeper_end_with(end);
  return runtime_start() ? 0 : -ENOMEM;
}

long session_follow_children(void) {
  settings.follow_children = true;
  return 0;
}

long session_repatch(void) {
  if (!runtime_has_recorded())
    return -EINVAL;
  deadline = monotonic_ns() + PATIENCE_NS;
  long result = modules_repatch();
  while (result == -EAGAIN && wait_a_little())
    result = modules_repatch();
  return result == -EAGAIN ? -ETIMEDOUT : result;
}
