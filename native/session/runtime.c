#include "session/runtime.h"

#include <pthread.h>
#include <sys/auxv.h>

#include "session/control.h"
#include "hooks/deferred.h"
#include "patch/jumps.h"
#include "patch/modules.h"
#include "patch/patcher.h"
#include "hooks/points.h"
#include "patch/probes.h"
#include "base/system.h"
#include "unwind/unwind.h"
#include "session/watcher.h"

#define CHANNEL_VARIABLE "DEEPPROF_CHANNEL="

/* NOLINTNEXTLINE(bugprone-reserved-identifier): the C++ ABI's name */
int __cxa_atexit(void (*function)(void *), void *argument, void *module);

/* 0 in a forked child until it has a record of its own. The kernel wipes it, so this holds also
 * after a fork that runs no pthread_atfork handlers. */
static uintptr_t *same_process;
static bool has_recorded;
bool runtime_attached;

void runtime_retired(void) {
  if (channel_process)
    channel_process->stopped = clock_ticks();
}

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

bool runtime_active(void) {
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

void runtime_loader_event(void) {
  uint64_t began = clock_ticks(), mask = signals_block();
  runtime_active();
  modules_changed();
  if (recording && *recording->gate == GATE_OPEN)
    recorder_discount(recording, began);
  signals_restore(mask);
}

static void end_invocation(void *unused) {
  (void)unused;
  if (recording)
    event_dispatch(recording, &(struct event){.kind = EVENT_END, .cursor = ARCH_OWN_CURSOR()});
}

static void end_thread(void *unused) {
  uint64_t mask = signals_block();
  end_invocation(unused);
  struct recorder *recorder = own_recorder;
  /* One that still belongs to the parent process is in none of this process's lists. */
  if (recorder && *recorder->gate != GATE_FORKED) {
    monitor_leave(&recorder->member);
    recorder_release(recorder);
  }
  signals_restore(mask);
}

/* What outlasts a recording. */
static bool start_once(void) {
  if (same_process)
    return true;
  uintptr_t *page = map_private(DP_PAGE);
  if (!page || !recorders_start(end_thread))
    return false;
  SYSTEM(SYS_madvise, page, DP_PAGE, MADV_WIPEONFORK);
  same_process = page;
  *same_process = 1;
  arch_start();
  pthread_atfork(before_fork, in_forking_parent, in_forked_child);
  /* Registered first and for no module, it runs after every other handler and destructor. */
  __cxa_atexit(end_invocation, NULL, NULL);
  unwind_start();
  return true;
}

bool runtime_start(void) {
  clock_start();
  has_recorded = start_once();
  if (has_recorded)
    runtime_active(); /* in the child of a process that was recorded before */
  if (!has_recorded || !channel_add_process())
    return false;
  patcher_start();
  if (settings.coverage)
    jumps_start();
  monitor_restart();
  modules_start();
  return true;
}

bool runtime_has_recorded(void) { return has_recorded; }

void runtime_forget(void) { has_recorded = false; }

/* What follows `prefix` in the text, or NULL. */
static const char *after(const char *text, const char *prefix) {
  while (*prefix && *prefix == *text)
    prefix++, text++;
  return *prefix ? NULL : text;
}

static const char *variable(char **environment, const char *prefix) {
  for (; environment && *environment; environment++)
    if (after(*environment, prefix))
      return after(*environment, prefix);
  return NULL;
}

static bool is_preloaded(char **environment) {
  for (const char *text = variable(environment, "LD_PRELOAD="); text && *text; text++)
    if (after(text, "libdeepprof.so"))
      return true;
  return false;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the sanitizers' names */
__attribute__((weak, visibility("default"))) void __asan_init(void), __tsan_init(void);
/* NOLINTEND(bugprone-reserved-identifier) */

/* They stand in for libc functions that are called here, before the program would start them. */
static void start_sanitizers(void) {
  if (__asan_init)
    __asan_init();
  if (__tsan_init)
    __tsan_init();
}

static void start(int count, char **arguments, char **environment) {
  (void)count, (void)arguments;
  /* A thread that deepprof has started is loading it, and will go on to serve. */
  if (SYSTEM(SYS_gettid) != SYSTEM(SYS_getpid))
    return;
  /* Into a program that has a loader, the shared runtime can come as well. */
  if (getauxval(AT_PAGESZ) != DP_PAGE || (LINKED_STATICALLY && getauxval(AT_BASE)))
    return;
  const char *path = variable(environment, CHANNEL_VARIABLE);
  start_sanitizers();
  /* TSan ends the child of a program with two threads as soon as that child starts one. */
  if (!path && !__tsan_init && (LINKED_STATICALLY || is_preloaded(environment)))
    control_lie_dormant();
  if (!path || !channel_open(path))
    return;
  if (settings.follow_children || SYSTEM(SYS_getppid) == settings.deepprof_pid)
    runtime_start();
  else
    channel_forget();
}

/* The library is linked with -z initfirst. So either way this runs before any constructor, which
 * may call a root, and before libc's, which is what sets `environ`. */
#if LINKED_STATICALLY
__attribute__((section(".preinit_array"), used))
#else
__attribute__((section(".init_array"), used))
#endif
static void (*starter)(int, char **, char **) = start;
