#include "patch/monitor.h"

#include "base/system.h"

/* OFF -> ON       a member joins          ON -> CLOSING    the set looks empty
 * CLOSING -> ON   it was not, after all   CLOSING -> OFF   it was
 * UNWATCHED is ON without a watcher; the next to join starts one. RETIRED ends a recording. */
enum state { OFF, ON, CLOSING, UNWATCHED, RETIRED };
enum lock { FREE, HELD, WANTED };

static _Alignas(64) uint32_t state;
static _Alignas(64) uint32_t lock_word;
static struct member *members;
static bool (*fence_all)(void);
static uint32_t other_visits; /* by monitor_switch_on */
static bool watched;          /* under the lock */

/* Signals stay blocked while the lock is held: a handler that entered a root would wait forever. */
NOT_INLINED static uint64_t lock(void) {
  uint64_t mask = signals_block();
  uint32_t seen = FREE;
  /* Acquire: pairs with the release in unlock. */
  if (!__atomic_compare_exchange_n(&lock_word, &seen, HELD, false, __ATOMIC_ACQUIRE,
                                   __ATOMIC_RELAXED))
    while (__atomic_exchange_n(&lock_word, WANTED, __ATOMIC_ACQUIRE) != FREE)
      futex_wait(&lock_word, WANTED, 100 * NS_PER_MS);
  return mask;
}

NOT_INLINED static void unlock(uint64_t mask) {
  if (__atomic_exchange_n(&lock_word, FREE, __ATOMIC_RELEASE) == WANTED)
    futex_wake(&lock_word);
  signals_restore(mask);
}

/* A joiner stores `inside` and then loads `state`; a closer stores `state` and then loads `inside`.
 * All four are sequentially consistent, so at least one of the two sees the other. */
static uint32_t get_state(void) { return __atomic_load_n(&state, __ATOMIC_SEQ_CST); }

static void set_state(uint32_t next) { __atomic_store_n(&state, next, __ATOMIC_SEQ_CST); }

/* Such a store waits for all earlier ones, at each end of each invocation. Where closing is rare,
 * the closer has the kernel fence all the threads instead. */
static void set_inside(struct member *member, uint32_t inside) {
  if (fence_all)
    __atomic_store_n(&member->inside, inside, __ATOMIC_RELEASE);
  else
    __atomic_store_n(&member->inside, inside, __ATOMIC_SEQ_CST);
  SIGNAL_FENCE();
}

NOT_INLINED static void retire_locked(void) {
  if (get_state() == RETIRED)
    return;
  set_state(RETIRED);
  sleds_switch(SLEDS_NONE);
  sleds_retired();
}

void monitor_add(struct member *member) {
  member->next = __atomic_load_n(&members, __ATOMIC_RELAXED);
  /* Sequentially consistent, with the load in monitor_empty: a closer must find a new joiner. */
  while (!__atomic_compare_exchange_n(&members, &member->next, member, true, __ATOMIC_SEQ_CST,
                                      __ATOMIC_RELAXED))
    continue;
}

NOT_INLINED static bool switch_on(bool afresh) {
  uint64_t mask = lock();
  /* Relaxed: as a member's. */
  __atomic_store_n(&other_visits, other_visits + afresh, __ATOMIC_RELAXED);
  if ((afresh || get_state() != ON) && get_state() != RETIRED && !sleds_switch(SLEDS_ALL))
    retire_locked();
  bool joined = get_state() != RETIRED;
  if (joined) {
    watched = watched || watcher_start();
    set_state(watched ? ON : UNWATCHED);
  }
  unlock(mask);
  return joined;
}

bool monitor_join(struct member *member) {
  /* Relaxed: the watcher only wants to see it change. */
  __atomic_store_n(&member->visits, member->visits + 1, __ATOMIC_RELAXED);
  set_inside(member, 1);
  return get_state() == ON || switch_on(false);
}

void monitor_switch_on(void) { switch_on(true); }

void monitor_leave(struct member *member) {
  /* With --linger 0, one of two that leave together must then find the set empty. */
  set_inside(member, 0);
}

bool monitor_empty(uint64_t *visits) {
  *visits = __atomic_load_n(&other_visits, __ATOMIC_RELAXED);
  for (struct member *member = __atomic_load_n(&members, __ATOMIC_SEQ_CST); member;
       member = member->next) {
    if (__atomic_load_n(&member->inside, __ATOMIC_SEQ_CST))
      return false;
    *visits += __atomic_load_n(&member->visits, __ATOMIC_RELAXED);
  }
  return true;
}

NOT_INLINED bool monitor_switch_off(void) {
  uint64_t visits = 0;
  if (!monitor_empty(&visits))
    return false;
  uint64_t mask = lock();
  uint32_t before = get_state();
  if (before == ON || before == UNWATCHED) {
    set_state(CLOSING);
    if ((fence_all && !fence_all()) || !monitor_empty(&visits))
      set_state(before);
    else if (sleds_switch(SLEDS_ROOTS))
      set_state(OFF);
    else
      retire_locked();
  }
  bool switched = before != get_state();
  unlock(mask);
  return switched;
}

NOT_INLINED void monitor_retire(void) {
  if (monitor_retired())
    return;
  uint64_t mask = lock();
  retire_locked();
  unlock(mask);
}

void monitor_restart(bool (*fence)(void)) {
  uint64_t mask = lock();
  fence_all = fence && fence() ? fence : NULL;
  members = NULL;
  watched = false;
  set_state(OFF);
  unlock(mask);
}

bool monitor_retired(void) { return get_state() == RETIRED; }

bool monitor_release_watcher(bool insist) {
  uint64_t mask = lock();
  if (insist && get_state() == ON)
    set_state(UNWATCHED);
  watched = get_state() == ON;
  bool released = !watched;
  unlock(mask);
  return released;
}

void monitor_exclusively(bool (*change)(enum sleds, void *), void *argument) {
  uint64_t mask = lock();
  uint32_t now = get_state();
  if (!change(now == RETIRED ? SLEDS_NONE : now == OFF ? SLEDS_ROOTS : SLEDS_ALL, argument))
    retire_locked();
  unlock(mask);
}

void monitor_after_fork(void) {
  if (state != RETIRED && (state != OFF || lock_word != FREE))
    state = UNWATCHED;
  lock_word = FREE;
  members = NULL;
  watched = false;
}
