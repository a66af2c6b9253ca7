#include "tree/timeline.h"

#include <sys/prctl.h>

#include "base/memory.h"
#include "base/system.h"
#include "tree/requests.h"
#include "tree/tags.h"

#define FIRST_CALLS 64
#define FEWEST_KEPT_CALLS 8
#define SIZE_CLASSES 32
#define MOST_PARTS_TRIED 64

/* The `wanted` invocations of highest rank so far, as a heap with the lowest first. Ranking by a
 * random number gives a uniform sample, and one that merges exactly with other threads'. */
struct keeper {
  struct dp_timeline **kept;
  uint32_t count;
  uint32_t capacity;
  uint64_t lowest; /* the rank to beat; 0 while there is room */
};

/* Outgrown arrays of calls, a chain for each power of two. The link lies in the array itself. */
struct spare {
  struct spare *next;
  uint64_t at;
};

struct spare_calls {
  struct spare *by_size[SIZE_CLASSES];
};

static bool any_kept(void) {
  return settings.keep_slowest | settings.keep_sample | settings.keep_last | settings.keep_all;
}

bool timeline_start(struct recorder *recorder) {
  uint32_t count = settings.timeline_calls < FIRST_CALLS ? settings.timeline_calls : FIRST_CALLS;
  recorder->spare_calls = memory_take(sizeof *recorder->spare_calls);
  recorder->parts = NULL;
  recorder->next_call = recorder->calls = memory_take(count * sizeof(struct dp_call));
  recorder->calls_end = recorder->calls + count;
  return recorder->spare_calls && recorder->calls;
}

void timeline_clear(struct recorder *recorder, bool wanted) {
  recorder->next_call = recorder->calls;
  recorder->shortest = !wanted ? UINT64_MAX : any_kept() ? 0 : settings.long_ticks;
}

static size_t call_count(const struct recorder *recorder) {
  return (size_t)(recorder->next_call - recorder->calls);
}

/* Copies out the longest calls, at most `room`, and gives their number. A call lasts at least as
 * long as any inside it, so what remains is still a tree. `to` may be the timeline itself. */
static size_t thin(const struct recorder *recorder, struct dp_call *to, size_t room,
                   uint64_t *shortest) {
  size_t count = call_count(recorder);
  while (count > room) {
    *shortest += *shortest / 2 + 16;
    count = 0;
    for (const struct dp_call *call = recorder->calls; call < recorder->next_call; call++)
      count += call->ticks >= *shortest;
  }
  count = 0;
  for (const struct dp_call *call = recorder->calls; call < recorder->next_call; call++)
    if (call->ticks >= *shortest && count < room)
      to[count++] = *call;
  return count;
}

NOT_INLINED void timeline_make_room(struct recorder *recorder) {
  size_t count = call_count(recorder), room = count / 2;
  struct dp_call *old = recorder->calls, *to = NULL;
  if (2 * count <= settings.timeline_calls && (to = memory_take(2 * count * sizeof *to)))
    room = 2 * count;
  else
    to = old;
  recorder->next_call = to + thin(recorder, to, room, &recorder->shortest);
  if (to != old) {
    recorder->calls = to;
    recorder->calls_end = to + room;
    memory_give_back(old, count * sizeof *old);
  }
}

static bool within_limit(enum dp_keep keep, uint64_t bytes) {
  /* Relaxed: a budget, which guards no data. */
  uint64_t *used = &channel_header->timeline_bytes[keep == DP_KEEP_ALL];
  if (__atomic_load_n(used, __ATOMIC_RELAXED) + bytes > settings.timeline_limit ||
      channel_nearly_full())
    return false;
  __atomic_fetch_add(used, bytes, __ATOMIC_RELAXED);
  return true;
}

/* Gives the timeline room for `count` calls if the limit allows; else it keeps the room it has. */
static void enlarge(struct recorder *recorder, struct dp_timeline *timeline, size_t count) {
  size_t capacity = FEWEST_KEPT_CALLS;
  while (capacity < count)
    capacity *= 2;
  struct spare **spares = recorder->spare_calls->by_size;
  struct spare *spare = spares[__builtin_ctzll(capacity)];
  uint64_t at = spare ? spare->at : 0;
  if (spare)
    spares[__builtin_ctzll(capacity)] = spare->next;
  else if (within_limit(timeline->keep, capacity * sizeof(struct dp_call)))
    spare = channel_take(capacity * sizeof(struct dp_call), &at);
  if (!spare)
    return;

  struct spare *outgrown = (struct spare *)timeline->calls;
  struct spare link = {.at = timeline->calls_at};
  uint32_t outgrown_capacity = timeline->capacity;
  timeline->capacity = 0;
  SIGNAL_FENCE();
  timeline->calls = (struct dp_call *)spare;
  timeline->calls_at = at;
  SIGNAL_FENCE();
  timeline->capacity = (uint32_t)capacity;
  if (outgrown_capacity) {
    link.next = spares[__builtin_ctz(outgrown_capacity)];
    *outgrown = link;
    SIGNAL_FENCE();
    spares[__builtin_ctz(outgrown_capacity)] = outgrown;
  }
}

static void fill_notes(const struct recorder *recorder, struct dp_timeline *timeline) {
  uint32_t count = recorder->notes ? DP_MAX_NOTES : 0, capacity = 4;
  count = recorder->note_count < count ? (uint32_t)recorder->note_count : count;
  while (capacity < count)
    capacity *= 4;
  uint64_t at = 0, bytes = capacity * sizeof(struct dp_note);
  struct dp_note *larger = count > timeline->note_capacity && within_limit(timeline->keep, bytes)
                               ? channel_take(bytes, &at)
                               : NULL;
  if (larger) {
    timeline->notes = larger;
    timeline->notes_at = at;
    SIGNAL_FENCE();
    timeline->note_capacity = capacity;
  }
  timeline->note_count = count < timeline->note_capacity ? count : timeline->note_capacity;
  timeline->notes_dropped = recorder->note_count - timeline->note_count;
  for (uint32_t i = 0; i < count && i < timeline->note_capacity; i++)
    timeline->notes[i] = recorder->notes[i];
}

static void fill_captures(const struct recorder *recorder, struct dp_timeline *timeline) {
  uint64_t bytes = settings.capture_count * sizeof(struct dp_value);
  if (!recorder->subject || !recorder->captures || recorder->subject->polling)
    return;
  timeline->function = recorder->frames[1].node->function;
  if (!timeline->captures && within_limit(timeline->keep, bytes))
    timeline->captures = channel_take(bytes, &timeline->captures_at);
  for (uint32_t i = 0; timeline->captures && i < settings.capture_count; i++)
    timeline->captures[i] = recorder->captures[i];
}

NOT_INLINED static void fill(struct recorder *recorder, struct dp_timeline *timeline,
                             const struct dp_call *call, uint64_t rank) {
  /* Release, and the fence: deepprof reads `serial` before and after the rest. */
  __atomic_store_n(&timeline->serial, 0, __ATOMIC_RELAXED);
  __atomic_thread_fence(__ATOMIC_RELEASE);
  if (timeline->capacity < call_count(recorder))
    enlarge(recorder, timeline, call_count(recorder));
  timeline->rank = rank;
  timeline->opened = call->opened;
  timeline->ticks = call->ticks;
  timeline->root = (uint32_t)call->node;
  timeline->tid = (uint32_t)recorder->shared->tid;
  timeline->cpu = arch_cpu();
  /* A thread may be named at any time, but asking is a system call. */
  if (timeline->keep < DP_KEEP_LAST || !(recorder->serial & (recorder->serial - 1)))
    SYSTEM(SYS_prctl, PR_GET_NAME, recorder->thread_name);
  for (size_t i = 0; i < sizeof timeline->thread_name; i++)
    timeline->thread_name[i] = recorder->thread_name[i];
  tags_copy(timeline->tag, recorder->tag);
  fill_notes(recorder, timeline);
  fill_captures(recorder, timeline);
  if (timeline->keep != DP_KEEP_PART) {
    requests_hold(recorder->request);
    requests_release(timeline->request);
  }
  timeline->request = recorder->request;
  timeline->shortest = recorder->shortest;
  timeline->call_count =
      (uint32_t)thin(recorder, timeline->calls, timeline->capacity, &timeline->shortest);
  __atomic_store_n(&timeline->serial, recorder->serial, __ATOMIC_RELEASE);
}

static struct dp_timeline *new_timeline(struct recorder *recorder, enum dp_keep keep) {
  struct dp_timeline *timeline =
      list_append(&recorder->timelines, &recorder->shared->newest_timelines, sizeof *timeline);
  if (recorder_needs(recorder, timeline))
    timeline->keep = keep;
  return timeline;
}

static void swap(struct dp_timeline **kept, uint32_t first, uint32_t second) {
  struct dp_timeline *held = kept[first];
  kept[first] = kept[second];
  kept[second] = held;
}

NOT_INLINED static void restore_heap(struct keeper *keeper, uint32_t at) {
  struct dp_timeline **kept = keeper->kept;
  for (; at && kept[at]->rank < kept[(at - 1) / 2]->rank; at = (at - 1) / 2)
    swap(kept, at, (at - 1) / 2);
  for (uint32_t child = 2 * at + 1; child < keeper->count; at = child, child = 2 * at + 1) {
    child += child + 1 < keeper->count && kept[child + 1]->rank < kept[child]->rank;
    if (kept[at]->rank <= kept[child]->rank)
      break;
    swap(kept, at, child);
  }
}

NOT_INLINED static bool add_place(struct recorder *recorder, struct keeper *keeper,
                                  enum dp_keep keep) {
  if (keeper->count == keeper->capacity) {
    uint32_t capacity = 2 * keeper->capacity + 24;
    struct dp_timeline **grown = recorder_needs(recorder, memory_take(capacity * sizeof(void *)));
    if (!grown)
      return false;
    for (uint32_t i = 0; i < keeper->count; i++)
      grown[i] = keeper->kept[i];
    keeper->kept = grown;
    SIGNAL_FENCE();
    keeper->capacity = capacity;
  }
  keeper->kept[keeper->count] = new_timeline(recorder, keep);
  SIGNAL_FENCE();
  if (!keeper->kept[keeper->count])
    return false;
  keeper->count++;
  return true;
}

static bool offer(struct recorder *recorder, struct keeper *keeper, enum dp_keep keep,
                  uint32_t wanted, const struct dp_call *call, uint64_t rank) {
  uint32_t at = keeper->count < wanted ? keeper->count : 0;
  if (!wanted || rank < keeper->lowest ||
      (keeper->count < wanted && !add_place(recorder, keeper, keep)))
    return false;
  fill(recorder, keeper->kept[at], call, rank);
  restore_heap(keeper, at);
  keeper->lowest = keeper->count < wanted ? 0 : keeper->kept[0]->rank;
  return true;
}

NOT_INLINED static bool keep_unconditionally(struct recorder *recorder,
                                             const struct dp_call *call) {
  struct dp_timeline staged = {.keep = DP_KEEP_ALL};
  if (within_limit(DP_KEEP_ALL, sizeof staged))
    enlarge(recorder, &staged, call_count(recorder));
  struct dp_timeline *timeline = staged.capacity ? new_timeline(recorder, DP_KEEP_ALL) : NULL;
  if (!timeline) {
    recorder->shared->not_kept++;
    return false;
  }
  *timeline = staged;
  fill(recorder, timeline, call, call->opened);
  return true;
}

bool timeline_offer(struct recorder *recorder, struct root *root, const struct dp_call *call) {
  if (!root->keepers)
    root->keepers = recorder_needs(recorder, memory_take(DP_KEEP_ALL * sizeof(struct keeper)));
  struct keeper *keepers = root->keepers;
  if (!keepers)
    return false;
  recorder->serial++;
  bool kept = offer(recorder, &keepers[DP_KEEP_SLOWEST], DP_KEEP_SLOWEST, settings.keep_slowest,
                    call, call->ticks);
  kept |= offer(recorder, &keepers[DP_KEEP_SAMPLE], DP_KEEP_SAMPLE, settings.keep_sample, call,
                recorder_random(recorder) >> 1);
  kept |=
      offer(recorder, &keepers[DP_KEEP_LAST], DP_KEEP_LAST, settings.keep_last, call, call->opened);
  return (settings.keep_all && keep_unconditionally(recorder, call)) || kept;
}

/* Its keeper is no heap: the places are tried in turn, and `lowest` is the next. */
NOT_INLINED bool timeline_keep_part(struct recorder *recorder, const struct dp_call *call) {
  if (!any_kept() || !requests_is_wanted(recorder->request))
    return false;
  if (!recorder->parts && !(recorder->parts = memory_take(sizeof *recorder->parts)))
    return false;
  struct keeper *parts = recorder->parts;
  struct dp_timeline *timeline = NULL;
  for (uint32_t i = 0; !timeline && !settings.keep_all && i < parts->count && i < MOST_PARTS_TRIED;
       i++) {
    timeline = parts->kept[parts->lowest++ % parts->count];
    timeline = requests_is_wanted(timeline->request) ? NULL : timeline;
  }
  if (!timeline && within_limit(DP_KEEP_PART, sizeof *timeline) &&
      add_place(recorder, parts, DP_KEEP_PART))
    timeline = parts->kept[parts->count - 1];
  if (!timeline)
    return false;
  recorder->serial++;
  fill(recorder, timeline, call, 0);
  return true;
}
