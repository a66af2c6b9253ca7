#include "tree/spans.h"

#include "base/system.h"

#define FIRST_SPANS 64
#define MOST_SPANS 16384
/* At most this many calls of an invocation get a span: the longer it is, the longer they have to
 * be. */
#define MOST_CALL_SPANS 1024

static struct dp_span *slot(struct dp_spans *ring, uint64_t capacity, uint64_t number) {
  return (struct dp_span *)(ring + 1) + (number & (capacity - 1));
}

/* The spans from `read` up to `next` move to a larger ring. deepprof may still use the old one. */
static bool enlarge(struct recorder *recorder, uint64_t read, uint64_t next) {
  struct span_writer *writer = &recorder->spans;
  uint64_t capacity = writer->ring ? 4 * writer->capacity : FIRST_SPANS, at = 0;
  if (capacity > MOST_SPANS || channel_nearly_full())
    return false;
  uint64_t mask = signals_block();
  struct dp_spans *ring = channel_take(sizeof *ring + capacity * sizeof(struct dp_span), &at);
  if (ring) {
    *ring = (struct dp_spans){capacity, writer->written};
    for (uint64_t number = read; writer->ring && number < next; number++)
      *slot(ring, capacity, number) = *slot(writer->ring, writer->capacity, number);
    writer->ring = ring;
    writer->capacity = capacity;
    /* Release: pairs with deepprof's reading this before the ring. */
    __atomic_store_n(&recorder->shared->spans_at, at, __ATOMIC_RELEASE);
  }
  signals_restore(mask);
  return ring;
}

/* An invocation's spans, which deepprof sees all at once or not at all. */
struct batch {
  uint64_t read, next;
  bool whole;
};

static void put(struct recorder *recorder, struct batch *batch, struct dp_span span) {
  struct span_writer *writer = &recorder->spans;
  if (batch->whole && batch->next - batch->read >= writer->capacity)
    batch->whole = batch->next - batch->read == writer->capacity &&
                   enlarge(recorder, batch->read, batch->next);
  if (batch->whole)
    *slot(writer->ring, writer->capacity, batch->next++) = span;
}

/* Puts each call that has `least` ticks which no span inside it accounts for. The calls come as
 * they ended, so the inner ones are first. */
static void put_calls(struct recorder *recorder, struct batch *batch, uint64_t least) {
  struct stretch *covered = recorder->spans.covered;
  size_t count = 0;
  for (const struct dp_call *call = recorder->calls; call < recorder->next_call; call++) {
    if (call->ticks < least)
      continue;
    uint64_t inner = 0;
    while (count && covered[count - 1].opened >= call->opened)
      inner += covered[--count].ticks;
    if (call->ticks >= inner + least) {
      struct dp_span span = {call->opened, call->ticks, (uint32_t)call->node, .kind = DP_SPAN_CALL};
      put(recorder, batch, span);
      inner = call->ticks;
    }
    /* Joined to an earlier one, it may be missed by its caller, which then gets a needless span. */
    if (count == MOST_STRETCHES)
      covered[count - 1].ticks += inner;
    else
      covered[count++] = (struct stretch){call->opened, inner};
  }
}

void spans_pause(struct recorder *recorder, uint64_t ticks) {
  struct span_writer *writer = &recorder->spans;
  struct stretch last = writer->last_pause;
  uint64_t run = recorder->now - last.opened + writer->last_length;
  writer->last_length = ticks;
  writer->last_pause = (struct stretch){recorder->now, recorder->paused += ticks};
  recorder->shared->paused = recorder->paused;
  if (!last.ticks) {
    writer->shortest_run = settings.long_ticks;
    writer->pause_count = 0;
  }
  while (last.ticks && run >= writer->shortest_run) {
    if (writer->pause_count < MOST_STRETCHES) {
      writer->pauses[writer->pause_count] = last;
      writer->runs[writer->pause_count++] = run;
      return;
    }
    writer->shortest_run *= 2;
    writer->pause_count = 0;
    for (uint32_t i = 0; i < MOST_STRETCHES; i++)
      if (writer->runs[i] >= writer->shortest_run) {
        writer->pauses[writer->pause_count] = writer->pauses[i];
        writer->runs[writer->pause_count++] = writer->runs[i];
      }
  }
}

NOT_INLINED void spans_add(struct recorder *recorder, const struct dp_node *root,
                           const struct dp_call *call, uint32_t band, bool kept) {
  struct span_writer *writer = &recorder->spans;
  bool wanted = channel_header->wants_spans;
  /* Acquire: pairs with deepprof's writing it after it has read the spans. */
  struct batch batch = {__atomic_load_n(&recorder->shared->spans_read, __ATOMIC_ACQUIRE),
                        writer->written, wanted};
  for (uint32_t i = 0; writer->last_pause.ticks && i <= writer->pause_count; i++) {
    struct stretch pause = i < writer->pause_count ? writer->pauses[i] : writer->last_pause;
    put(recorder, &batch, (struct dp_span){pause.opened, pause.ticks, .kind = DP_SPAN_PAUSE});
  }

  uint64_t least = call->ticks / MOST_CALL_SPANS;
  put_calls(recorder, &batch, least > settings.long_ticks ? least : settings.long_ticks);

  put(recorder, &batch,
      (struct dp_span){call->opened, call->ticks, (uint32_t)call->node,
                       (uint32_t)recorder->shared->tid, DP_SPAN_INVOCATION, (uint16_t)band, kept,
                       root->function});
  if (batch.whole) {
    writer->written = batch.next;
    /* Release: pairs with deepprof's reading this before the spans. */
    __atomic_store_n(&writer->ring->written, batch.next, __ATOMIC_RELEASE);
  } else {
    recorder->shared->spans_lost += wanted;
  }
}
