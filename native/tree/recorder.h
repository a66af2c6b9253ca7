/* A thread's private recording state. */
#pragma once

#include "base/channel.h"
#include "base/clock.h"
#include "patch/monitor.h"
#include "tree/log.h"
#include "unwind/unwind.h"

/* How a frame left, if it did by a tail call. Any other value is the jump's target, with a digest
 * of the saved registers above DIGEST_SHIFT. */
enum tail { TAIL_NONE, TAIL_SLEDDED, TAIL_UNKNOWN };

#define CALL_FIELDS                                                                                \
  uintptr_t cfa;                                                                                   \
  struct dp_node *node;                                                                            \
  uintptr_t entry; /* the return address in its entry sled */                                      \
  uintptr_t returns_to;                                                                            \
  uintptr_t tail;                                                                                  \
  uint64_t key; /* the fold's */                                                                   \
  bool timed

/* The part of a frame that the log can change. */
struct call {
  CALL_FIELDS;
};

/* A call in progress. Consecutive frames on one machine stack form a run, within which the cfa
 * never rises. Frames joined by tail calls share a cfa. */
struct frame {
  union {
    struct call call;
    struct {
      CALL_FIELDS;
    };
  };
  /* In the first frame of a run. The stack's id is 0 in others, and above the top. */
  struct stack stack;
  uintptr_t floor;    /* the lowest place that is known to be on that stack, or 0 */
  uint32_t outer_run; /* the index of the previous run's first frame */
  /* In a root's frame: */
  uint16_t variant;
  bool untraced; /* it is timed at the root alone */
};

/* The gate is closed while C code changes the recorder. Signals are blocked then too, except at the
 * beginning and the end of an invocation; a handler that enters a root there gets another recorder.
 */
enum gate { GATE_OPEN, GATE_CLOSED };

#define STACK_CACHE 8
#define STEPS_SEEN 64
#define MOST_STRETCHES 64

struct stretch {
  uint64_t opened;
  uint64_t ticks;
};

struct span_writer {
  struct dp_spans *ring;
  uint64_t capacity, written;
  /* The pauses of the invocation in progress, as in a dp_span: the latest, and those that took at
   * least `shortest_run` with the run after them. Only those can hold much of a wait. */
  struct stretch last_pause;
  uint64_t last_length, shortest_run;
  uint32_t pause_count;
  struct stretch pauses[MOST_STRETCHES];
  uint64_t runs[MOST_STRETCHES];
  struct stretch covered[MOST_STRETCHES];
};

#define KNOWN_SUBJECTS 4

/* See futures.h. */
struct poll {
  struct future *future; /* NULL in a ramp */
  uintptr_t resume;
  uint64_t suspended_ticks; /* since the one before */
  bool traced;
};

struct recorder {
  uintptr_t gate;
  struct log *log;
  struct frame *top;
  struct frame *frames; /* frame 0 stands for the root's caller */
  struct frame *last_frame;
  uint64_t run;       /* the index of the top run's first frame */
  uint64_t unchanged; /* the frames up to this one have the keys that they should */
  struct dp_node **buckets;
  uint64_t bucket_mask;
  struct dp_node *touched; /* the nodes of this invocation; the list ends at node 0 */
  struct blocks *blocks;
  uint64_t counted; /* all the calls in the tree */
  struct dp_call *calls, *next_call, *calls_end;
  uint64_t shortest;
  uint64_t paused; /* the recorder's time is the clock's less this */
  uint64_t latest; /* when the thread was last seen inside, apart from the top frame's entry */
  uint64_t now;    /* the time of the event being handled, or 0 if not read yet */
  uint64_t folded_at;
  uintptr_t doubt;    /* the log's, which a fold may replace */
  uint64_t unwritten; /* slots, in the fold that is under way */
  struct dp_recorder *shared;
  uint64_t serial;
  uint64_t random;
  uint64_t suspended;
  struct member member;
  uint32_t node_count;
  uint32_t owned;
  bool failed; /* out of memory */
  bool logs_stay_small;
  bool watches_excluded; /* since an excluded call has ended unseen */
  bool
      announced; /* a throw or a switch of stacks is under way, and the next event shows where to */
  bool switched; /* a fiber has just been parked or revived */
  bool nested_stacks; /* a fiber's lies in a recorded frame, and is switched to unannounced */

  /* The invocation in progress. */
  bool inherited;        /* it began in the parent process, which counts it */
  bool resumed;          /* it has been suspended on a fiber */
  uint64_t spent;        /* ticks of overhead that the budget has not been charged yet */
  uint64_t charged;      /* the calls that `spent` has had */
  uint64_t ticks_before; /* what it took before it was suspended */
  uint64_t note_count;   /* with those that there was no room for */
  uintptr_t heir; /* code without sleds was just seen here, in the place of a run's first call */
  struct root_stack {
    struct cursor root;
    struct stack stack;
    uintptr_t floor;
  } *root_stack, stack_cache[STACK_CACHE];
  uint8_t tag[DP_TAG_BYTES];
  struct dp_note *notes;
  const struct dp_subject *subject; /* its root's, or NULL */
  const struct registers *at_exit;  /* while the root's return is being handled, else NULL */
  uint64_t request;                 /* see requests.h */
  uint64_t adoptions;               /* of tokens, that it has only counted */
  struct dp_value *captures;
  struct poll poll;

  struct known_subject {
    uint64_t function; /* plus 1 */
    const struct dp_subject *subject;
  } subjects[KNOWN_SUBJECTS];

  /* Steps that have led out to the same caller as the log's `callback`, while `way_out` stays. */
  uint64_t way_out, steps_seen[STEPS_SEEN];

  struct counting {
    uint64_t to_skip, skipped;
    uint64_t timed_at;
    uint64_t ticks, invocations; /* moving sums; the second is times DP_FIXED */
  } counting;
  uint64_t unreported; /* ticks times DP_FIXED, for the budget */

  struct list nodes, cells, bands, timelines;
  struct dp_cells **newest_cell_table;
  struct spare_calls *spare_calls;
  struct keeper *parts;
  struct log *old_logs;
  struct parked_fibers *parked;
  struct known_stack own_stack;
  void *vector_state;
  struct recorder *next;
  struct recorder *next_of_all;
  struct recorder *sibling; /* its thread's recorders form a ring */
  /* Its thread, and that thread's variables. */
  uint32_t tid;
  struct recorder **own_recorder, **recording;
  uintptr_t *lowest_watched;
  uint64_t cpu_at_grace;
  uint8_t thread_name[16];
  struct span_writer spans;
};

/* The thread's recorder while an invocation is open or suspended on it, else NULL. */
extern THREAD_LOCAL struct recorder *recording;

/* A sled that fires with the stack pointer below this does nothing: the one test of a bystander.
 * For an invocation that is timed at the root alone, and inside an excluded call, it lies just
 * under that call's return address.
 *
 * It is kept with its top bit flipped, and the test takes the sign of a difference. So the 0 in a
 * thread block that libc did not set up, as a bare clone's may be, also makes a bystander. */
extern THREAD_LOCAL uintptr_t lowest_watched;
#define WATCH_FROM(address) ((uintptr_t)(address) ^ 1UL << 63)
#define WATCH_NOTHING WATCH_FROM(1UL << 62)

static inline uintptr_t watched_from(void) { return WATCH_FROM(lowest_watched); }

/* True, with the fault noted, on such a thread: its variables' places are the program's memory. */
static inline bool recorder_refuses_thread(void) {
  if (UNLIKELY(!lowest_watched))
    channel_fault(DP_FAULT_FOREIGN_THREAD, 0);
  return !lowest_watched;
}

static inline void recorder_stop_watching(void) {
  lowest_watched = WATCH_NOTHING;
  __atomic_signal_fence(__ATOMIC_SEQ_CST);
  recording = NULL;
}

/* The thread's recorder, or NULL if it has never entered a root. */
extern THREAD_LOCAL struct recorder *own_recorder;

/* `on_thread_end` is given the recorder of each thread that ends. */
bool recorders_start(void (*on_thread_end)(void *));
void recorders_after_fork(void);

/* Makes one whose gate is open the thread's own. NULL if there is no memory, or the recording has
 * ended. */
struct recorder *recorder_acquire(void);

/* As its thread ends. One that a hook was paused in is never used again. */
void recorder_release(struct recorder *recorder);

static inline bool recorder_close_gate(struct recorder *recorder) {
  return arch_replace(&recorder->gate, GATE_OPEN, GATE_CLOSED);
}

static inline void recorder_open_gate(struct recorder *recorder) {
  SIGNAL_FENCE();
  recorder->gate = GATE_OPEN;
  SIGNAL_FENCE();
}

/* The steps of ending a recording, which session.c orders. */
bool recorders_being_acquired(void);
struct recorder *recorders_all(void); /* those of a parent process too */
void recorders_disown(void);
void recorders_forget(void);

/* In a forked child: starts a new tree, with the inherited frames open but not counted again. */
bool recorder_adopt(struct recorder *recorder);

static inline uint64_t recorder_now(struct recorder *recorder) {
  if (!recorder->now)
    recorder->now = clock_ticks() - recorder->paused;
  return recorder->now;
}

/* SplitMix64. */
static inline uint64_t recorder_random(struct recorder *recorder) {
  uint64_t value = recorder->random += 0x9e3779b97f4a7c15;
  value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
  value = (value ^ value >> 27) * 0x94d049bb133111eb;
  return value ^ value >> 31;
}

/* Passes an allocation through, and remembers if it failed. */
static inline void *recorder_needs(struct recorder *recorder, void *memory) {
  recorder->failed |= !memory;
  return memory;
}
