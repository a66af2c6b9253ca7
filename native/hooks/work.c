#include "hooks/work.h"

#include "hooks/careful.h"
#include "hooks/code_facts.h"
#include "hooks/reconcile.h"
#include "hooks/roots.h"
#include "patch/switching.h"
#include "tree/frames.h"
#include "tree/requests.h"
#include "tree/tags.h"

#define MOST_TRIES 64
#define REGION_DOORS (DOORS / 2)
#define FOR_ONE_THREAD 1
#define FOR_TASKS 2 /* added to the thread that makes them */

enum action { HAND_OVER, ADOPT, RELEASE }; /* as deepprof.h numbers them */

/* `check` tells one from an earlier recording. */
union token {
  uint64_t bits;
  struct {
    uint16_t link, check;
    uint32_t request;
  };
};

/* A new thread's is free again once that has started. That of a parallel region or a task serves
 * one function of one thread for good, since nothing tells when the last has come through. */
static struct door {
  uintptr_t owner, function;
  uint64_t token;
  uint16_t root; /* the link of a task that hangs under its root: each root has its own doors */
} doors[DOORS];

extern const uint8_t door_code[DOORS][DOOR_BYTES];

/* The latest parallel region that this thread has begun. */
static THREAD_LOCAL struct {
  union token token;
  uintptr_t cfa;
} region;

/* That of the door by which this thread came to its work. */
static THREAD_LOCAL uint16_t root_of_work;

/* Gives its place plus 1, or 0. Relaxed: threads go by the hash alone. */
static uint16_t link_to(uint16_t caller, uint64_t function) {
  uint64_t hash = hash_stir(hash_stir(caller, 0), function) | 1;
  for (uint64_t i = 0; i < MOST_TRIES; i++) {
    uint64_t place = ((hash >> 32) + i) % DP_LINK_PLACES;
    struct dp_link *link = &channel_header->links[place];
    uint64_t seen = __atomic_load_n(&link->hash, __ATOMIC_RELAXED);
    if (!seen)
      __atomic_compare_exchange_n(&link->hash, &seen, hash, false, __ATOMIC_RELAXED,
                                  __ATOMIC_RELAXED);
    if (seen && seen != hash)
      continue;
    if (link->function != function || link->caller != caller)
      *link = (struct dp_link){hash, function, caller};
    return (uint16_t)(place + 1);
  }
  return 0;
}

static uint16_t check_of(uint16_t link) {
  return (uint16_t)channel_header->links[(link - 1U) % DP_LINK_PLACES].hash;
}

/* For work under `last`, which is one of its frames. */
static union token token_for(struct recorder *recorder, const struct frame *last) {
  const struct dp_node *top = recorder->top->node;
  if (frames_empty(recorder) || top->scope != top->index)
    return (union token){0}; /* what it calls is in no tree */
  uint16_t link = 0;
  for (const struct frame *frame = recorder->frames + 1; frame <= last; frame++)
    if (!(link = link_to(link, frame->node->function))) {
      channel_fault(DP_FAULT_WORK_LOST, 0);
      return (union token){0};
    }
  if (!recorder->request && !tree_is_work(recorder->frames[1].node))
    recorder->request = requests_make();
  return (union token){
      .link = link, .check = check_of(link), .request = (uint32_t)recorder->request};
}

static bool is_at_work(const struct recorder *recorder) {
  return !frames_empty(recorder) && tree_is_work(recorder->frames[1].node);
}

/* Many tasks wait behind one door, so all get the same token: that of their parallel region, or
 * that of their root if the region began outside it. `root` is for the door. */
static union token token_for_task(struct recorder *recorder, struct cursor cursor, uint16_t *root) {
  if (recorder->request && region.token.request == (uint32_t)recorder->request &&
      cursor.cfa < region.cfa)
    return region.token;
  if (!is_at_work(recorder)) {
    union token token = token_for(recorder, recorder->frames + 1);
    *root = token.link;
    return token;
  }
  *root = root_of_work;
  uint16_t link = (uint16_t)(recorder->frames[1].node->function >> DP_VARIANT_SHIFT);
  return (union token){
      .link = link, .check = check_of(link), .request = (uint32_t)recorder->request};
}

/* `cursor` is the call that hands it over. `task_root` is NULL but for a task. */
static union token hand_over(struct cursor cursor, uint16_t *task_root) {
  union token token = {0};
  if (!recording || !recording->member.inside)
    return token;
  if (!settings.follow_threads) {
    channel_fault(DP_FAULT_WORK_UNFOLLOWED, 0);
    return token;
  }
  uint64_t mask = signals_block();
  struct recorder *recorder = careful_begin(recording);
  if (recorder) {
    reconcile(recorder, cursor, AT_ANY_EVENT);
    token = task_root ? token_for_task(recorder, cursor, task_root)
                      : token_for(recorder, recorder->top);
  }
  careful_end(recorder);
  signals_restore(mask);
  return token;
}

/* Gives its number, or DOORS. The library orders these stores before the other thread's loads. */
static uint64_t open_door(uintptr_t function, uintptr_t owner, union token token, uint16_t root) {
  uint64_t first = owner == FOR_ONE_THREAD ? REGION_DOORS : 0;
  uint64_t start = owner == FOR_ONE_THREAD ? arch_counter() : function ^ owner ^ root;
  for (uint64_t i = 0; i < REGION_DOORS; i++) {
    struct door *door = &doors[first + ((start * HASH_FACTOR >> 32) + i) % REGION_DOORS];
    uintptr_t seen = __atomic_load_n(&door->owner, __ATOMIC_RELAXED);
    /* Acquire: pairs with the release in work_arrives. */
    if (seen ? !first && seen == owner && door->function == function && door->root == root
             : __atomic_compare_exchange_n(&door->owner, &seen, owner, false, __ATOMIC_ACQUIRE,
                                           __ATOMIC_RELAXED)) {
      door->function = function;
      door->token = token.bits;
      door->root = root;
      return (uint64_t)(door - doors);
    }
  }
  channel_fault(DP_FAULT_WORK_LOST, 0);
  return DOORS;
}

/* Which of the library's arguments is the function to run. */
static int argument_of(enum event_kind kind) {
  if (kind == EVENT_GOMP || kind == EVENT_GOMP_TASK)
    return 0;
  return kind == EVENT_C11_THREAD ? 1 : kind == EVENT_KMP_TASK ? 5 : 2;
}

NOT_INLINED void work_leaves(struct registers *registers, enum event_kind kind) {
  if (kind == EVENT_STD_THREAD && settings.follow_threads)
    return;
  struct cursor cursor = returns_cursor(registers);
  bool is_task = kind == EVENT_GOMP_TASK || kind == EVENT_KMP_TASK;
  uint16_t root = 0;
  union token token = hand_over(cursor, is_task ? &root : NULL);
  if (kind == EVENT_GOMP || kind == EVENT_KMP) {
    region.token = token;
    region.cfa = cursor.cfa;
  }
  uintptr_t *function = arch_argument_place(registers, argument_of(kind));
  uintptr_t owner = kind == EVENT_THREAD || kind == EVENT_C11_THREAD
                        ? FOR_ONE_THREAD
                        : (uintptr_t)arch_thread_pointer() + (is_task ? FOR_TASKS : 0);
  uint64_t door = token.bits ? open_door(*function, owner, token, root) : DOORS;
  if (door < DOORS)
    *function = (uintptr_t)door_code[door];
  /* A root that ends in a parallel region jumps to it, and would not be seen to return. */
  const struct recorder *recorder = recording;
  if (recorder && !frames_empty(recorder) && recorder->frames[1].cfa == cursor.cfa)
    returns_divert(registers, DIVERTED_ROOT);
}

/* The function that adopts a token has not been entered under a root. */
static void reach_callees_of(uintptr_t pc) {
  unsigned facts = code_facts_of_caller(pc);
  if (facts & CODE_UNREACHED)
    modules_reach(pc - 1);
  else if (!(facts & CODE_SLEDDED) && !reach_is_everything)
    modules_reach(0);
}

/* `call` lasts as long as the work. `inner` is the adopting call that it makes; a door has none. */
static bool begin(union token token, struct cursor call, const struct cursor *inner) {
  if (!token.link || token.check != check_of(token.link))
    return false;
  uint64_t mask = signals_block();
  struct recorder *recorder = careful_begin(roots_recorder());
  bool begun = false;
  if (recorder && !frames_empty(recorder)) {
    reconcile(recorder, inner ? *inner : call, AT_ANY_EVENT);
    /* A pool's thread may have been started under a root. From now on its tokens speak for it. */
    if (inner && is_at_work(recorder) && recorder->frames[1].tail)
      frames_close(recorder, 0, ENDED_SEEN, recorder->now);
    recorder->adoptions += inner != NULL;
  }
  if (recorder && frames_empty(recorder) && !recorder->suspended) {
    uint64_t function = DP_WORK_FUNCTION | (uint64_t)token.link << DP_VARIANT_SHIFT;
    begun = roots_begin(recorder,
                        &(struct event){.kind = EVENT_WORK, .cursor = call, .argument = function});
  }
  if (begun) {
    recorder->request = token.request;
    recorder->top->tail = inner ? TAIL_NONE : TAIL_SLEDDED;
    if (inner)
      reach_callees_of(inner->pc);
    roots_start_clock(recorder);
  }
  careful_end(recorder);
  signals_restore(mask);
  return begun;
}

NOT_INLINED void work_arrives(struct registers *registers) {
  struct door *door = &doors[registers->general[ARCH_DOOR_REGISTER] % DOORS];
  union token token = {door->token};
  uint16_t root = door->root;
  registers->general[ARCH_DOOR_REGISTER] = door->function;
  if (door->owner == FOR_ONE_THREAD)
    __atomic_store_n(&door->owner, 0, __ATOMIC_RELEASE);
  else if (door->owner == (uintptr_t)arch_thread_pointer())
    return; /* its own share is in its tree as it is */
  if (begin(token, returns_cursor(registers), NULL)) {
    root_of_work = root;
    returns_divert(registers, DIVERTED_ROOT);
  }
}

static void release(void) {
  uint64_t mask = signals_block();
  struct recorder *recorder = careful_begin(recording);
  if (recorder && recorder->adoptions)
    recorder->adoptions--;
  else if (recorder && is_at_work(recorder) && !recorder->frames[1].tail)
    frames_close(recorder, 0, ENDED_SEEN, recorder->now);
  careful_end(recorder);
  signals_restore(mask);
}

NOT_INLINED unsigned long tags_work_hook(int action, unsigned long token) {
  touch_stack();
  struct cursor own = ARCH_OWN_CURSOR();
  if (action == HAND_OVER)
    return hand_over(own, NULL).bits;
  if (action == RELEASE && recording)
    release();
  struct walk walk = walk_from(NULL, own);
  if (action == ADOPT && walk_step(&walk))
    begin((union token){token}, walk.at, &own);
  else if (action == ADOPT)
    channel_fault(DP_FAULT_WORK_LOST, 0);
  return 0;
}
