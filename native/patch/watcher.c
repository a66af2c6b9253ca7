/* The thread that switches the sleds off: after --linger, and when deepprof has gone.
 *
 * It lives only while the sleds are on, and is a bare kernel thread that libc knows nothing of. So
 * it allocates nothing, takes no signal, does not keep the program alive, and leaves a program with
 * one thread on libc's single-threaded paths. It shares its creator's thread pointer, and must
 * touch no thread-local variable. */
#include "patch/watcher.h"

#include <sys/prctl.h>

#include "base/channel.h"
#include "base/system.h"
#include "base/threads.h"
#include "patch/keeper.h"
#include "patch/monitor.h"

#define SHORTEST_NAP_NS NS_PER_MS
#define LONGEST_NAP_NS (25 * NS_PER_MS)
/* With --linger 0 the sleds go on and off all the time; one watcher outlasts that. */
#define SHORTEST_LIFE_NS (50 * NS_PER_MS)

static _Alignas(16) char stack[32 * 1024];
static uint32_t stack_in_use; /* the kernel clears it, and wakes us, when the thread has ended */
static bool inherited;

static long nap_ns(void) {
  uint64_t nap = settings.linger_ns / 8;
  if (!settings.linger_ns || nap > LONGEST_NAP_NS)
    return LONGEST_NAP_NS;
  return nap < SHORTEST_NAP_NS ? SHORTEST_NAP_NS : (long)nap;
}

static void watch(void) {
  SYSTEM(SYS_prctl, PR_SET_NAME, "deepprof");
  threads_count_ours(1);
  long process = SYSTEM(SYS_getpid);
  /* libc's setuid does not reach this thread, which must not keep what the program gave up. */
  uint64_t privileges = thread_capabilities(0);
  uint64_t busy_at = monotonic_ns(), visits_before = 0;
  for (;;) {
    sleep_ns(nap_ns());
    threads_end_if_only_ours();
    if (channel_abandoned())
      monitor_retire();
    bool must_end = monitor_retired() || (privileges & ~thread_capabilities(process));

    uint64_t now = monotonic_ns(), visits = 0;
    if (!monitor_empty(&visits) || visits != visits_before)
      busy_at = now;
    else if (must_end || now - busy_at >= settings.linger_ns)
      monitor_switch_off();
    visits_before = visits;

    bool idle = now - busy_at >= settings.linger_ns && now - busy_at >= SHORTEST_LIFE_NS;
    if ((must_end || idle) && monitor_release_watcher(must_end))
      break;
  }
  __atomic_fetch_sub(&channel_header->watchers, 1, __ATOMIC_RELAXED);
  threads_count_ours(-1);
}

NOT_INLINED bool watcher_start(void) {
  if (SYSTEM(SYS_getpid) != channel_process->pid)
    return false; /* a vfork child, whose threads end at its exec */
  if (inherited && channel_is_emulated())
    return false; /* qemu 7 aborts if a child starts a thread, after its parent had one */
  keeper_revive();
  /* Acquire: pairs with the kernel's store as the last watcher ends. */
  while (__atomic_load_n(&stack_in_use, __ATOMIC_ACQUIRE))
    futex_wait(&stack_in_use, 1, NS_PER_MS);
  stack_in_use = 1;
  /* Relaxed: the doorbell publishes it. */
  __atomic_fetch_add(&channel_header->watchers, 1, __ATOMIC_RELAXED);
  channel_ring();
  long thread = arch_start_thread(watch, stack + sizeof stack, &stack_in_use);
  if (thread < 0) {
    stack_in_use = 0;
    channel_fault(DP_FAULT_NO_WATCHER, -thread);
  }
  return true;
}

/* Acquire: pairs with the kernel's store as it ends. */
bool watcher_is_running(void) { return __atomic_load_n(&stack_in_use, __ATOMIC_ACQUIRE); }

void watcher_after_fork(void) {
  stack_in_use = 0;
  inherited = true;
}
