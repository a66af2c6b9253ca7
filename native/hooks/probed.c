#include "hooks/probed.h"

#include "hooks/points.h"
#include "hooks/roots.h"
#include "patch/plans.h"
#include "tree/frames.h"

/* The open invocation's root, if the call is that or what it has jumped to. */
static const struct dp_node *root_at(struct cursor call) {
  const struct recorder *recorder = recording;
  bool is_root = recorder && !frames_empty(recorder) && recorder->frames[1].cfa == call.cfa;
  return is_root ? recorder->frames[1].node : NULL;
}

void probed_follow(const struct registers *registers, const struct dp_sled *sled, uintptr_t entry) {
  if (LIKELY(!sled || !(sled->role & DP_ROLE_KEEPS_RETURN))) {
    returns_divert(registers, entry);
    return;
  }
  uintptr_t *slot = arch_return_address(registers);
  *slot = returns_undiverted(*slot);
  if (entry != DIVERTED_ROOT)
    channel_fault(DP_FAULT_RETURN_UNSEEN, 0);
}

FLATTENED static void enter_root(const struct event *event) { roots_enter(event); }

void probed_entry(const struct registers *registers, enum event_kind kind, uint64_t function) {
  uintptr_t entry = code_maps[(function >> 32) % DP_MAX_MODULES].base + (uint32_t)function;
  struct event event = {
      .kind = kind == EVENT_ROOT_PROBE ? EVENT_ROOT_ENTRY : EVENT_ENTRY,
      .probed = true,
      .cursor = returns_cursor(registers),
      .entry = entry + SLED_RETURN_OFFSET,
      .argument = function,
      .registers = registers,
  };
  if (kind == EVENT_POINT_PROBE)
    points_probe_fired(registers, entry, false);
  else if (kind == EVENT_ROOT_PROBE && !recording)
    enter_root(&event);
  else
    event_dispatch(&event);
  const struct dp_node *root = root_at(event.cursor);
  if (root && root->leaving != DP_LEAVES_BY_SEEN_RETURN)
    probed_follow(registers,
                  plans_entry((uint32_t)(function >> 32) % DP_MAX_MODULES, (uint32_t)function),
                  DIVERTED_ROOT);
}

void probed_tail(const struct event *event) {
  const struct dp_node *root = root_at(event->cursor);
  if (root && root->leaving == DP_LEAVES_BY_SEEN_RETURN)
    returns_divert(event->registers, DIVERTED_ROOT);
}

void probed_return(const struct registers *registers, uintptr_t entry) {
  if (entry != DIVERTED_ROOT)
    points_probe_fired(registers, entry, true);
  else if (recording)
    hook_fired(registers, EVENT_EXIT, 0, 0);
}
