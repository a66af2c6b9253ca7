/* A thread's private recording state. hooks.S knows the first fields of both structs. */
#pragma once

#include "arch.h"
#include "base/channel.h"
#include "base/clock.h"
#include "base/system.h"
#include "patch/monitor.h"
#include "unwind/unwind.h"

/* How a frame left, if it did by a tail call. Any other value is the jump's target. */
enum tail { TAIL_NONE, TAIL_SLEDDED, TAIL_LIBRARY, TAIL_UNKNOWN };

/* A call in progress. Consecutive frames on one machine stack form a run, within which the cfa
 * never rises. Frames joined by tail calls share a cfa. */
struct frame {
  uintptr_t cfa;
  struct dp_node *node;
  uintptr_t entry; /* the return address in its entry sled */
  uintptr_t returns_to;
  uintptr_t tail;
  struct stack stack; /* in the first frame of a run; the id is 0 in others, and above the top */
  uint32_t outer_run : 31;  /* in the first frame of a run: the index of the previous run's */
  uint32_t alone : 1;       /* in a root's frame: its node is the twin */
  uint32_t saved_registers; /* at a tail call with a target */
};

/* The gate is closed while a hook works, and then holds that hook's stack pointer. It is tested and
 * closed in one step, or a signal handler that switches fibers could let two hooks in. */
enum gate { GATE_FORKED, GATE_OPEN };

#define STACK_CACHE 8
#define MOST_STRETCHES 64

struct stretch {
  uint64_t opened;
  uint64_t ticks;
};

struct span_writer {
  struct dp_spans *ring;
  uint64_t capacity, written;
  uint32_t pause_count;
  struct stretch pauses[MOST_STRETCHES]; /* of the invocation in progress, as in a dp_span */
  struct stretch covered[MOST_STRETCHES];
};

struct recorder {
  uintptr_t *gate;
  struct frame *top;
  struct frame *last_frame;
  struct dp_node **buckets;
  uint64_t bucket_mask;
  struct dp_node *touched; /* the nodes of this invocation; the list ends at node 0 */
  struct dp_call *next_call;
  struct dp_call *calls_end;
  uint64_t shortest;
  uint64_t paused; /* the recorder's time is the clock's less this */
  uint64_t latest; /* when the thread was last seen inside, apart from the top frame's entry */
  uint32_t deferred_count;
  uint32_t owned;
  struct dp_node *entered;  /* the last that the fast path opened */
  struct dp_node *expected; /* its successor */

  struct member member;
  uint64_t now;         /* the time of the event being handled, or 0 if not read yet */
  struct frame *frames; /* frame 0 stands for the root's caller */
  uint64_t run;         /* the index of the top run's first frame */
  bool
      forked_in_hook; /* by a signal handler: the hook finishes on a copy of the parent's records */
  bool failed;        /* out of memory */

  struct dp_recorder *shared;
  struct list nodes, cells, bands, timelines;
  uint32_t node_count;
  struct dp_cells **newest_cell_table;
  struct dp_call *calls;
  uint64_t serial;
  uint64_t random;
  struct spare_calls *spare_calls;

  /* The invocation in progress. */
  bool inherited;        /* it began in the parent process, which counts it */
  bool resumed;          /* it has been suspended on a fiber */
  uint64_t spent;        /* ticks of overhead that the budget has not been charged yet */
  uint64_t ticks_before; /* what it took before that */
  uint64_t note_count;   /* with those that there was no room for */
  struct dp_note *notes;
  uint8_t tag[DP_TAG_BYTES];

  struct parked_fibers *parked;
  uint64_t suspended;
  uint64_t first_replayed; /* while the queue is played back, the depth of its first frame */
  struct event *deferred;
  struct known_stack own_stack;
  struct {
    struct cursor root;
    struct stack stack;
  } stack_cache[STACK_CACHE];

  void *vector_state;
  struct recorder *next;
  struct recorder *next_of_all;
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
 * For an invocation that is timed at the root alone, it lies just under the root's return address.
 */
extern THREAD_LOCAL uintptr_t lowest_watched;
#define WATCH_NOTHING UINTPTR_MAX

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

/* NULL if there is no memory, or the recording has ended. */
struct recorder *recorder_acquire(void);
void recorder_release(struct recorder *recorder);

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

/* Takes the time since `began`, a reading of the clock, out of every function's. */
static inline void recorder_discount(struct recorder *recorder, uint64_t began) {
  if (recorder->deferred_count)
    return; /* a signal handler has run meanwhile, and that time is the program's */
  uint64_t when = began - recorder->paused;
  recorder->paused += clock_ticks() - began;
  recorder->shared->paused = recorder->paused;

  /* The kernel's clock does not pause, so deepprof is told when this one has fallen well behind. */
  struct span_writer *spans = &recorder->spans;
  uint64_t told = spans->pause_count ? spans->pauses[spans->pause_count - 1].ticks : 0;
  if (spans->pause_count < MOST_STRETCHES &&
      recorder->paused > told + told / 8 + settings.long_ticks / 2)
    spans->pauses[spans->pause_count++] = (struct stretch){when, recorder->paused};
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
