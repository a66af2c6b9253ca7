/* It is a bare thread, as the watcher is: after a fork, pthread_create could wait forever for a
 * lock of the program's allocator. */
#include "patch/keeper.h"

#include <linux/close_range.h>
#include <sys/prctl.h>

#include "base/channel.h"
#include "base/system.h"
#include "base/threads.h"

/* A child that drops privileges mostly does so at once. */
#define FIRST_NAP_NS NS_PER_MS
#define LONGEST_NAP_NS (100 * NS_PER_MS)

static _Alignas(16) char stack[32 * 1024];
/* Both hold a pid, and so mean nothing in a forked child. The kernel clears the second, and wakes
 * us, when the thread has ended. */
static uint32_t adopted, stack_in_use;
static uint64_t privileges;
static long (*end_recording)(void);

void keeper_end_with(long (*end)(void)) { end_recording = end; }

/* Relaxed: a flag that guards no data. */
bool keeper_has_process(void) {
  return __atomic_load_n(&adopted, __ATOMIC_RELAXED) == SYSTEM(SYS_getpid);
}

static void await_end(void) {
  uint32_t process = (uint32_t)SYSTEM(SYS_getpid);
  for (long nap = FIRST_NAP_NS;; nap = 2 * nap < LONGEST_NAP_NS ? 2 * nap : LONGEST_NAP_NS) {
    futex_wait(&adopted, process, nap);
    threads_end_if_only_ours();
    if (!keeper_has_process() || (privileges & ~thread_capabilities(process)))
      return;
    if (!channel_abandoned())
      continue;
    /* Ending reads /proc, which must not take a descriptor of the program's. */
    SYSTEM(SYS_close_range, 0, UINT32_MAX, CLOSE_RANGE_UNSHARE);
    if (end_recording() == 0)
      return;
  }
}

static void keep(void) {
  SYSTEM(SYS_prctl, PR_SET_NAME, "deepprof");
  threads_count_ours(1);
  await_end();
  threads_count_ours(-1);
}

void keeper_revive(void) {
  uint32_t process = (uint32_t)SYSTEM(SYS_getpid);
  /* Acquire: pairs with the kernel's store as the last one ends. */
  if (!keeper_has_process() || !channel_process->has_roots ||
      __atomic_exchange_n(&stack_in_use, process, __ATOMIC_ACQUIRE) == process)
    return;
  privileges = thread_capabilities(0);
  if (arch_start_thread(keep, stack + sizeof stack, &stack_in_use) < 0)
    stack_in_use = 0;
}

void keeper_adopt_process(void) {
  adopted = (uint32_t)SYSTEM(SYS_getpid);
  keeper_revive();
}

void keeper_dismiss(void) {
  uint32_t process = (uint32_t)SYSTEM(SYS_getpid);
  __atomic_store_n(&adopted, 0, __ATOMIC_RELAXED);
  futex_wake(&adopted);
  /* Acquire: pairs with the kernel's store as it ends. */
  while (__atomic_load_n(&stack_in_use, __ATOMIC_ACQUIRE) == process)
    futex_wait(&stack_in_use, process, NS_PER_MS);
}
