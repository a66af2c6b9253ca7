#include "hooks/forks.h"

#include <pthread.h>

#include "base/system.h"
#include "hooks/careful.h"
#include "hooks/points.h"
#include "hooks/reconcile.h"
#include "patch/jumps.h"
#include "patch/keeper.h"
#include "patch/probes.h"
#include "patch/switching.h"
#include "patch/watcher.h"
#include "tree/budget.h"
#include "tree/invocation.h"

#define MOST_CALLS_REOPENED 1024
#define FEW_CHILDREN 16

/* 0 in a forked child until it has a record of its own. The kernel wipes it, so this holds also
 * after a fork that runs no pthread_atfork handlers. */
static uintptr_t *same_process;
static THREAD_LOCAL bool folded_for_fork;
static uint32_t forks_made;
static bool is_one_of_many;
static uint32_t children_traced; /* the header's, as last seen */

NOT_INLINED static void become_child(void) {
  uint64_t mask = signals_block();
  /* Relaxed: it elects one thread, and the others find the runtime consistent either way. */
  if (!__atomic_exchange_n(same_process, 1, __ATOMIC_RELAXED)) {
    uint64_t began = budget_begin_chore();
    channel_process = NULL;
    monitor_after_fork();
    watcher_after_fork();
    recorders_after_fork();
    points_after_fork();
    if (settings.follow_children && !monitor_retired() && !channel_abandoned() &&
        channel_add_process()) {
      modules_describe_process();
      if (channel_attached && !settings.coverage)
        keeper_adopt_process();
    } else {
      monitor_retire();
    }
    budget_charge(budget_chore_ticks(began));
  }
  signals_restore(mask);
}

bool process_may_only_count(void) { return is_one_of_many && !*same_process; }

bool process_is_recorded(void) {
  if (!*same_process)
    become_child();
  if (channel_abandoned())
    monitor_retire();
  return !monitor_retired();
}

/* A fork that runs no handlers leaves the calls that were only in the log. The outermost of them
 * that is still on the machine's stack is opened; false if there is none. */
static bool reopen_missing_call(struct recorder *recorder, struct cursor cursor) {
  struct frame call = {0};
  struct walk walk = walk_from(&recorder->own_stack, cursor);
  while (walk_step(&walk) && walk.at.cfa < recorder->top->cfa && !walk.signal_frames) {
    const struct module *module = module_at(walk.inner_pc - 1);
    const struct dp_sled *entry = module_entry_before(module, walk.inner_pc - 1);
    if (entry && !(entry->role & DP_ROLE_POINT_ONLY) &&
        walk.inner_pc - module->base - entry->offset <= entry->extent)
      call = (struct frame){.cfa = walk.at.cfa,
                            .entry = module->base + entry->offset + SLED_RETURN_OFFSET,
                            .returns_to = walk.at.pc};
  }
  return call.cfa && walk.at.cfa == recorder->top->cfa && frames_reopen(recorder, &call);
}

NOT_INLINED bool forks_continue_in_child(struct recorder *recorder) {
  uint64_t depth = frames_depth(recorder);
  bool joined = recorder->member.inside,
       adopted = process_is_recorded() && recorder_adopt(recorder);
  recorder->top = recorder->frames;
  recorder->run = recorder->now = recorder->paused = recorder->spans.last_pause.ticks = 0;
  if (adopted && depth && (!joined || monitor_join(&recorder->member))) {
    invocation_begin(recorder, false);
    recorder->inherited = true;
    for (uint64_t i = 1; i <= depth; i++) {
      struct frame call = recorder->frames[i];
      if (!frames_reopen(recorder, &call))
        break;
    }
  }
  for (uint64_t i = frames_depth(recorder) + 1; i <= depth; i++)
    recorder->frames[i].stack.id = 0;
  if (!frames_empty(recorder) && !folded_for_fork) {
    struct cursor cursor = ARCH_OWN_CURSOR();
    reconcile(recorder, cursor, AT_ANY_EVENT);
    for (int i = 0; i < MOST_CALLS_REOPENED && reopen_missing_call(recorder, cursor); i++)
      continue;
  }
  folded_for_fork = false;
  return adopted;
}

/* If a signal handler forks in the middle of a hook, both processes go on with that hook.
 * The child does so on a copy. */
static THREAD_LOCAL struct dp_slab *copies_for_child;

static const struct recorder *next_sibling(const struct recorder *recorder) {
  return recorder->sibling == own_recorder ? NULL : recorder->sibling;
}

static void in_forking_parent(void) {
  folded_for_fork = false;
  channel_dispose_of_copies(copies_for_child, false);
  copies_for_child = NULL;
}

/* A server may leave all its work to children, and each would patch the same pages. So while they
 * enter roots, it keeps what they have reached switched on for the next. Under a budget most of
 * them run with the sleds off. */
static void patch_for_children(void) {
  /* Relaxed: it only has to be seen to change. */
  uint32_t traced = __atomic_load_n(&channel_header->children_traced, __ATOMIC_RELAXED);
  if (traced != children_traced && !settings.budget && settings.linger_ns &&
      settings.follow_children && process_is_recorded() && channel_process->has_roots)
    monitor_switch_on();
  children_traced = traced;
}

/* Relaxed: deepprof only compares the two counts, to wait for a child that is on its way. */
static void before_fork(void) {
  uint64_t mask = signals_block();
  careful_end(careful_begin(recording)); /* the child goes on from the shadow stack */
  folded_for_fork = true;
  forks_made++;
  if (process_may_only_count())
    process_is_recorded();
  if (settings.budget)
    budget_note_fork();
  if (!recording)
    patch_for_children();
  bool paused = false;
  for (const struct recorder *recorder = own_recorder; recorder; recorder = next_sibling(recorder))
    paused |= recorder->gate != GATE_OPEN || log_has_paused_hook(recorder);
  copies_for_child = paused ? channel_copy_slabs() : NULL;
  signals_restore(mask);
  __atomic_fetch_add(&channel_header->forks_begun, 1, __ATOMIC_RELAXED);
}

static void in_forked_child(void) {
  *same_process = 0; /* for kernels without MADV_WIPEONFORK */
  jumps_after_fork();
  probes_after_fork();
  modules_after_fork();
  channel_dispose_of_copies(copies_for_child, true);
  copies_for_child = NULL;
  for (const struct recorder *recorder = own_recorder; recorder; recorder = next_sibling(recorder))
    *recorder->log = (struct log){0};
  /* A child that is not followed is left as it is until it meets a hook: most only exec. */
  is_one_of_many = channel_process && channel_process->has_roots && settings.budget &&
                   settings.follow_children && forks_made > FEW_CHILDREN;
  forks_made = 0;
  if (is_one_of_many)
    budget_note_plain_child();
  else if (settings.follow_children)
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
