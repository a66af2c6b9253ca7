#include "tree/recorder.h"

#include <pthread.h>
#include <sys/prctl.h>

#include "base/memory.h"
#include "base/system.h"
#include "tree/blocks.h"
#include "tree/fibers.h"
#include "tree/frames.h"
#include "tree/timeline.h"
#include "tree/tree.h"

THREAD_LOCAL struct recorder *recording;
THREAD_LOCAL uintptr_t lowest_watched = WATCH_NOTHING;
THREAD_LOCAL struct recorder *own_recorder;

static struct recorder *recorders, *all_recorders;
static uint32_t acquiring;
static uint32_t owners_lock; /* a thread's variables last as long as it owns its recorder */
static pthread_key_t thread_end_key;

bool recorders_start(void (*on_thread_end)(void *)) {
  return pthread_key_create(&thread_end_key, on_thread_end) == 0;
}

void recorders_after_fork(void) {
  recorders = NULL;
  acquiring = 0;
}

/* Gives the recorder an empty record in this process's part of the shared file. */
static bool enlist(struct recorder *recorder) {
  uint64_t at = 0;
  recorder->shared = channel_take(sizeof *recorder->shared, &at);
  recorder->nodes = recorder->cells = recorder->bands = recorder->timelines = (struct list){0};
  recorder->spans.ring = NULL;
  recorder->spans.capacity = recorder->spans.written = 0;
  recorder->counted = recorder->charged = recorder->unchanged = 0;
  if (!recorder->shared || !tree_start(recorder) || !timeline_start(recorder) ||
      !blocks_start(recorder) || !log_start(recorder))
    return false;
  recorder->random = arch_counter() ^ at << 20;
  channel_link(&channel_process->newest_recorder, &recorder->shared->older, at);

  recorder->member = (struct member){0};
  monitor_add(&recorder->member);
  recorder->next = __atomic_load_n(&recorders, __ATOMIC_RELAXED);
  /* Release: pairs with the load in reuse. */
  while (!__atomic_compare_exchange_n(&recorders, &recorder->next, recorder, true, __ATOMIC_RELEASE,
                                      __ATOMIC_RELAXED))
    continue;
  return true;
}

static void take_over(struct recorder *recorder) {
  recorder->shared->tid = recorder->tid = (uint32_t)SYSTEM(SYS_gettid);
  recorder->recording = &recording;
  recorder->lowest_watched = &lowest_watched;
  recorder->own_recorder = &own_recorder;
  SYSTEM(SYS_prctl, PR_GET_NAME, recorder->thread_name);
}

static struct recorder *reuse(void) {
  struct recorder *recorder = __atomic_load_n(&recorders, __ATOMIC_ACQUIRE);
  /* Acquire: pairs with recorder_release. The plain look first spares busy recorders' cache lines.
   */
  while (recorder && (__atomic_load_n(&recorder->owned, __ATOMIC_RELAXED) ||
                      __atomic_exchange_n(&recorder->owned, 1, __ATOMIC_ACQUIRE)))
    recorder = recorder->next;
  return recorder;
}

static struct recorder *create(void) {
  struct recorder *recorder = memory_take(sizeof *recorder);
  if (!recorder)
    return NULL;
  recorder->owned = 1;
  recorder->vector_state = memory_take(ARCH_VECTOR_STATE_BYTES);
  if (!recorder->vector_state || !frames_start(recorder) || !enlist(recorder))
    return NULL;
  /* Relaxed: the list is read only after `acquiring` has been seen at 0. */
  recorder->next_of_all = __atomic_exchange_n(&all_recorders, recorder, __ATOMIC_RELAXED);
  return recorder;
}

static struct recorder *add_to_thread(struct recorder *before) {
  struct recorder *recorder = reuse();
  recorder = recorder ? recorder : create();
  if (!recorder)
    return NULL;
  take_over(recorder);
  recorder->shared->threads += !before;
  recorder->sibling = before ? before->sibling : recorder;
  if (before)
    before->sibling = recorder;
  else
    arch_call_library((uintptr_t)pthread_setspecific, thread_end_key, (uintptr_t)recorder,
                      recorder->vector_state);
  return recorder;
}

NOT_INLINED struct recorder *recorder_acquire(void) {
  uint64_t mask = signals_block();
  /* Sequentially consistent, with the monitor's state: whoever retires it sees this, or is seen. */
  __atomic_fetch_add(&acquiring, 1, __ATOMIC_SEQ_CST);
  struct recorder *own = monitor_retired() ? NULL : own_recorder, *recorder = own;
  while (recorder && recorder->gate != GATE_OPEN)
    recorder = recorder->sibling == own ? NULL : recorder->sibling;
  if (!recorder && !monitor_retired())
    recorder = add_to_thread(own);
  if (recorder)
    own_recorder = recorder;
  __atomic_fetch_sub(&acquiring, 1, __ATOMIC_SEQ_CST);
  signals_restore(mask);
  return recorder;
}

bool recorders_being_acquired(void) { return __atomic_load_n(&acquiring, __ATOMIC_SEQ_CST); }

struct recorder *recorders_all(void) { return all_recorders; }

void recorders_disown(void) {
  slow_lock(&owners_lock);
  for (struct recorder *recorder = all_recorders; recorder; recorder = recorder->next_of_all)
    /* A thread may have ended without telling us, and its variables' memory be in other use. */
    if (!unreadable((uintptr_t)recorder->own_recorder) && *recorder->own_recorder == recorder) {
      *recorder->lowest_watched = WATCH_NOTHING;
      *recorder->recording = NULL;
      *recorder->own_recorder = NULL;
    }
  slow_unlock(&owners_lock);
}

void recorders_forget(void) { recorders = all_recorders = NULL; }

void recorder_release(struct recorder *recorder) {
  bool whole = recorder->gate == GATE_OPEN;
  monitor_leave(&recorder->member);
  if (whole) {
    fibers_forget(recorder);
    log_forget_paused_hooks(recorder);
  }
  recorder->nested_stacks = recorder->announced = false;
  recorder->own_stack.low = recorder->own_stack.high = 0;
  for (int i = 0; i < STACK_CACHE; i++)
    recorder->stack_cache[i].root.cfa = 0;
  recorder_stop_watching();
  slow_lock(&owners_lock);
  own_recorder = NULL;
  recorder->own_recorder = NULL;
  slow_unlock(&owners_lock);
  __atomic_store_n(&recorder->owned, !whole, __ATOMIC_RELEASE);
}

bool recorder_adopt(struct recorder *recorder) {
  fibers_forget(recorder);
  if (!enlist(recorder))
    return false;
  take_over(recorder);
  recorder->shared->threads++;
  recorder->sibling = recorder;
  return true;
}
