#include "tree/replay.h"

#include "tree/tails.h"

/* Dead frames that lie above a live call are few. */
#define MOST_FRAMES_SEARCHED 64
#define FRAMES_FORESEEN 16
#define EVENTS_FORESEEN 128
#define NODES_IN_CACHE 4096

struct player {
  struct recorder *recorder;
  struct outcome *outcome;
  const struct dp_event *first;
};

static inline void note(const struct player *player, struct dp_node *node, enum effect_kind kind,
                        const struct dp_event *event) {
  struct outcome *outcome = player->outcome;
  if (LIKELY(!outcome))
    return;
  outcome->repeatable &= outcome->effect_count < MOST_EFFECTS;
  if (outcome->repeatable)
    outcome->effects[outcome->effect_count++] =
        (struct effect){node, kind, (uint32_t)(event - player->first)};
}

static void cause(const struct player *player, struct dp_node *node, enum effect_kind kind,
                  const struct dp_event *event) {
  replay_effect(player->recorder, node, kind, event);
  note(player, node, kind, event);
}

/* A run's first call ends on the careful path. But a signal handler with a probe returns unseen,
 * and the code that it has interrupted goes on logging. */
static inline bool ends_in_log(const struct frame *frame) {
  return !frame->stack.id || (frame->stack.kind == STACK_SIGNAL && node_is_probed(frame->node));
}

static inline bool can_close(const struct recorder *recorder) { return ends_in_log(recorder->top); }

static inline void close_top(const struct player *player, const struct dp_event *event) {
  struct frame *frame = player->recorder->top--;
  frames_note_change(player->recorder, frame);
  if (UNLIKELY(frame->stack.id)) {
    player->recorder->run = frame->outer_run;
    frame->stack.id = 0;
    if (player->outcome)
      player->outcome->repeatable = false;
  }
  if (frame->timed)
    cause(player, frame->node, event->head & EVENT_FLAG(TIMED) ? EFFECT_CLOSE : EFFECT_LOSE_TIME,
          event);
}

static void drop_top(const struct player *player, const struct dp_event *event) {
  if (!node_is_probed(player->recorder->top->node)) {
    frames_infer_end(player->recorder, player->recorder->top);
    note(player, player->recorder->top->node, EFFECT_INFER, event);
  }
  close_top(player, event);
}

static inline void drop_below(const struct player *player, const struct dp_event *event,
                              uintptr_t cfa) {
  while (UNLIKELY(player->recorder->top->cfa < cfa) && can_close(player->recorder))
    drop_top(player, event);
}

/* A call with a probe may have ended, though it is of the caller's function and lies above the
 * callee. The size of the caller's frame tells. */
static void drop_ended(const struct player *player, const struct dp_event *event, uintptr_t cfa,
                       uintptr_t pc) {
  const struct frame *frame = player->recorder->top;
  cfa = unwind_callers_cfa(cfa, pc);
  while (frame->cfa < cfa && ends_in_log(frame))
    frame--;
  if (frame->cfa == cfa)
    drop_below(player, event, cfa);
}

/* The call with this cfa was made from `pc`, so the function there is alive, and whatever has been
 * opened above it is dead. If it is not found, or `pc` is 0, the cfa alone decides. */
static void find_caller(const struct player *player, const struct dp_event *event, uintptr_t cfa,
                        uintptr_t pc) {
  struct recorder *recorder = player->recorder;
  drop_below(player, event, cfa + 1);
  if (pc && node_is_probed(recorder->top->node))
    drop_ended(player, event, cfa, pc);
  const struct frame *frame = recorder->top;
  for (; frame->tail || !frame_runs_at(frame, pc); frame--)
    if (!pc || frame->stack.id || recorder->top - frame == MOST_FRAMES_SEARCHED)
      return;
  drop_below(player, event, frame->cfa); /* those that share its cfa are inlined into it */
}

static inline void open_call(const struct player *player, const struct dp_event *event,
                             const struct arrival *arrival) {
  struct recorder *recorder = player->recorder;
  struct frame *frame =
      frames_add(recorder, log_function(event), arrival->cfa, arrival->entry, arrival->returns_to);
  if (!frame)
    return;
  struct dp_node *node = frame->node;
  node->place = (uint32_t)place_of(arrival->cfa);
  node->calls++;
  recorder->counted++;
  tree_touch(recorder, node);
  note(player, node, EFFECT_COUNT, event);
  if (event->head & EVENT_FLAG(TIMED)) {
    frame->timed = node_is_timed(node);
    cause(player, node, frame->timed ? EFFECT_OPEN : EFFECT_LOSE_TIME, event);
  }
}

static inline uintptr_t base_of(const struct dp_event *event) {
  return code_maps[log_function(event) >> 32].base;
}

static inline struct arrival arrival_of(const struct dp_event *event, uintptr_t returns_to) {
  return (struct arrival){.cfa = cfa_of(event),
                          .entry = base_of(event) + (uint32_t)event->detail + SLED_RETURN_OFFSET,
                          .returns_to = returns_to};
}

/* Whether the top frame is at the entry's place, and has led to it without a call. */
static bool is_continued(const struct player *player, const struct dp_event *event,
                         const struct arrival *arrival) {
  struct recorder *recorder = player->recorder;
  drop_below(player, event, arrival->cfa);
  if (recorder->top->cfa != arrival->cfa)
    return false;
  return event->head & EVENT_FLAG(NAMED) ? recorder->top->returns_to == arrival->returns_to
                                         : tails_continue_into(recorder, arrival);
}

static inline void enter(const struct player *player, const struct dp_event *event) {
  struct arrival arrival = arrival_of(event, base_of(event) + (event->detail >> 32) + 1);
  const struct frame *top = player->recorder->top;
  if ((top->cfa <= arrival.cfa || top->tail || node_is_probed(top->node) ||
       !frame_runs_at(top, arrival.returns_to)) &&
      !is_continued(player, event, &arrival))
    find_caller(player, event, arrival.cfa, arrival.returns_to);
  open_call(player, event, &arrival);
}

/* Whether one of the steps runs in the place of a frame that has jumped to code without sleds. */
static bool steps_meet_frame(const struct player *player, const struct dp_event *event,
                             const struct dp_event *last) {
  struct recorder *recorder = player->recorder;
  for (const struct dp_event *step = event + 2; step <= last; step++) {
    drop_below(player, event, cfa_of(step));
    const struct frame *top = recorder->top;
    if (top->cfa == cfa_of(step) && top->returns_to == step->detail &&
        (top->tail || top->node->leaving >= DP_LEAVES_BY_JUMP) &&
        tails_led_to(recorder, top, step[-1].detail - 1))
      return true;
  }
  return false;
}

static void enter_from_afar(const struct player *player, const struct dp_event *event) {
  const struct dp_event *last = event + log_record_length(event) - 1;
  struct arrival arrival = arrival_of(event, event[1].detail);
  if ((last->head & DP_EVENT_KIND_MASK) == DP_EVENT_REGISTERS) {
    arrival.digest = (uint16_t)(last->detail >> DIGEST_SHIFT);
    arrival.would_call = last->detail & ADDRESS_MASK;
    last--;
  }
  if (!is_continued(player, event, &arrival) && !steps_meet_frame(player, event, last))
    find_caller(player, event, cfa_of(last), last->detail);
  open_call(player, event, &arrival);
}

static void leave_named(const struct player *player, const struct dp_event *event) {
  struct recorder *recorder = player->recorder;
  uint64_t own = 0,
           keep = frames_below_named(recorder, cfa_of(event), arrival_of(event, 0).entry, &own);
  while (own && frames_depth(recorder) > keep && can_close(recorder))
    (frames_depth(recorder) > own ? drop_top : close_top)(player, event);
}

static inline void leave(const struct player *player, const struct dp_event *event) {
  struct recorder *recorder = player->recorder;
  drop_below(player, event, cfa_of(event));
  if (UNLIKELY(event->head & EVENT_FLAG(NAMED)))
    leave_named(player, event);
  else
    while (recorder->top->cfa == cfa_of(event) && can_close(recorder))
      close_top(player, event);
}

static void jump_away(const struct player *player, const struct dp_event *event) {
  struct recorder *recorder = player->recorder;
  drop_below(player, event, cfa_of(event));
  if (recorder->top->cfa != cfa_of(event))
    return;
  recorder->top->tail = event->detail;
  frames_note_change(recorder, recorder->top);
}

/* For one that had a stack of its own, above that of the hook that it has paused. */
NOT_INLINED static void drop_handlers_above(const struct player *player,
                                            const struct dp_event *event) {
  struct recorder *recorder = player->recorder;
  for (const struct frame *first = recorder->frames + recorder->run;
       ends_in_log(first) && place_of(cfa_of(event)) < first->floor;
       first = recorder->frames + recorder->run)
    while (recorder->top >= first)
      drop_top(player, event);
}

const struct dp_event *replay(struct recorder *recorder, const struct dp_event *first,
                              const struct dp_event *stop, const struct dp_event *end,
                              struct outcome *outcome) {
  const struct player player = {recorder, outcome, first};
  const struct dp_event *event = first;
  uint64_t doubts = recorder->unwritten + recorder->shared->guessed;
  for (; event < stop && LIKELY(!recorder->failed); event++) {
    uint64_t kind = event->head & DP_EVENT_KIND_MASK, length = log_record_length(event);
    if (UNLIKELY(recorder->run > 1) && kind <= DP_EVENT_FAR_ENTRY && (event->head & PLACE_MASK))
      drop_handlers_above(&player, event);
    if (kind == DP_EVENT_ENTRY) {
      enter(&player, event);
    } else if (kind == DP_EVENT_EXIT && LIKELY(event->head)) {
      leave(&player, event);
    } else if (kind == DP_EVENT_TAIL) {
      jump_away(&player, event);
    } else if (kind != DP_EVENT_FAR_ENTRY || length < 2 || length > (uint64_t)(end - event)) {
      recorder->unwritten++;
    } else if (event + length > stop && event > first) {
      break;
    } else {
      enter_from_afar(&player, event);
      event += length - 1;
    }
  }
  if (outcome)
    outcome->repeatable &= event <= stop && !recorder->failed &&
                           doubts == recorder->unwritten + recorder->shared->guessed;
  return recorder->failed ? end : event;
}

/* Has the processor fetch the nodes of these events all at once: one after the other, each would
 * wait for memory. It takes every call to be an ordinary one, and a wrong guess only costs time. */
static void fetch_nodes(const struct recorder *recorder, const struct dp_event *first,
                        const struct dp_event *stop) {
  uint32_t stack[FRAMES_FORESEEN] = {0}, hashes[EVENTS_FORESEEN + 1], count = 0, top = 0;
  const struct frame *frame = recorder->top;
  for (uint32_t i = 0; i < FRAMES_FORESEEN && frame > recorder->frames; frame--)
    if (frame == recorder->top || frame->cfa != frame[1].cfa)
      stack[-i++ % FRAMES_FORESEEN] = frame->node->hash;
  bool jumped = recorder->top->tail;
  for (const struct dp_event *event = first; event < stop; event++) {
    uint32_t kind = event->head & DP_EVENT_KIND_MASK;
    uint32_t enters = (1U << DP_EVENT_ENTRY | 1U << DP_EVENT_FAR_ENTRY) >> kind & 1;
    uint32_t hash = hashes[count] = tree_hash(stack[top % FRAMES_FORESEEN], log_function(event));
    count += enters;
    stack[(top + 1 - (enters & jumped)) % FRAMES_FORESEEN] = hash;
    top += (enters & !jumped) - (kind == DP_EVENT_EXIT);
    jumped = kind == DP_EVENT_TAIL;
  }
  for (uint32_t i = 0; i < count; i++)
    __builtin_prefetch(*tree_bucket(recorder, hashes[i]), 1);
  SIGNAL_FENCE(); /* or gcc takes this function to do nothing */
}

NOT_INLINED void replay_all(struct recorder *recorder, const struct dp_event *first,
                            const struct dp_event *end) {
  while (first < end) {
    const struct dp_event *stop = end - first > EVENTS_FORESEEN ? first + EVENTS_FORESEEN : end;
    if (recorder->node_count > NODES_IN_CACHE)
      fetch_nodes(recorder, first, stop);
    first = replay(recorder, first, stop, end, NULL);
  }
}
