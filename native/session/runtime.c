#include "session/runtime.h"

#include <sys/auxv.h>
#include <unistd.h>

#include "base/system.h"
#include "hooks/careful.h"
#include "hooks/forks.h"
#include "patch/jumps.h"
#include "patch/link_map.h"
#include "patch/patcher.h"
#include "session/control.h"
#include "tree/frames.h"
#include "tree/tags.h"
#include "unwind/unwind.h"

#define CHANNEL_VARIABLE "DEEPPROF_CHANNEL="

/* NOLINTNEXTLINE(bugprone-reserved-identifier): the C++ ABI's name */
int __cxa_atexit(void (*function)(void *), void *argument, void *module);

static bool started, has_recorded;

static void end_invocations(void *unused) {
  (void)unused;
  uint64_t mask = signals_block();
  struct recorder *first = own_recorder, *recorder = first;
  for (; recorder; recorder = recorder->sibling == first ? NULL : recorder->sibling)
    if (!frames_empty(recorder) || recorder->suspended)
      careful_event(recorder, &(struct event){.kind = EVENT_END, .cursor = ARCH_OWN_CURSOR()});
  signals_restore(mask);
}

static void end_thread(void *unused) {
  uint64_t mask = signals_block();
  end_invocations(unused);
  struct recorder *first = own_recorder, *next = NULL;
  for (struct recorder *recorder = first; recorder; recorder = next) {
    next = recorder->sibling == first ? NULL : recorder->sibling;
    /* One that still belongs to the parent process is in none of this process's lists. */
    if (!log_is_inherited(recorder->log))
      recorder_release(recorder);
  }
  signals_restore(mask);
}

/* What outlasts a recording. */
static bool start_once(void) {
  if (started)
    return true;
  if (!recorders_start(end_thread) || !forks_start())
    return false;
  started = true;
  arch_start();
  /* Registered first and for no module, it runs after every other handler and destructor. */
  __cxa_atexit(end_invocations, NULL, NULL);
  unwind_start();
  return true;
}

bool runtime_start(void) {
  /* Library tail calls and probes return where no call was made. For that reason the runtime is not
   * marked as fit for a shadow stack, so glibc leaves that off unless it is forced on. */
  if (arch_checks_returns()) {
    channel_fault(DP_FAULT_SHADOW_STACK, 0);
    return false;
  }
  clock_start();
  timing_start();
  has_recorded = start_once();
  if (has_recorded)
    process_is_recorded(); /* in the child of a process that was recorded before */
  if (!has_recorded || !channel_add_process())
    return false;
  patcher_start();
  if (settings.coverage)
    jumps_start();
  monitor_restart(settings.linger_ns && !settings.budget ? patcher_synchronise_cores : NULL);
  modules_start(tags_look_again);
  return true;
}

bool runtime_has_recorded(void) { return has_recorded; }

void runtime_forget(void) { has_recorded = false; }

static const char *variable(char **environment, const char *prefix) {
  for (; environment && *environment; environment++)
    if (text_after(*environment, prefix))
      return text_after(*environment, prefix);
  return NULL;
}

static bool is_preloaded(char **environment) {
  for (const char *text = variable(environment, "LD_PRELOAD="); text && *text; text++)
    if (text_after(text, "libdeepprof.so"))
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
  static bool tried;
  if (tried)
    return;
  tried = true;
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

#if !LINKED_STATICALLY
/* The loader grants -z initfirst to one library only, and before glibc 2.34 that is libpthread. But
 * a library calls this function, if there is one, ahead of its constructors. */
/* NOLINTNEXTLINE(bugprone-reserved-identifier): the name that crti.o calls */
__attribute__((visibility("default"))) void __gmon_start__(void) {
  if (__environ)
    start(0, NULL, __environ);
}
#endif
