#include "hooks/probed.h"

#include "hooks/points.h"
#include "hooks/roots.h"
#include "tree/frames.h"

/* Whether the call is the open invocation's root, or what that has jumped to. */
static bool ends_with_invocation(struct cursor call) {
  const struct recorder *recorder = recording;
  return recorder && !frames_empty(recorder) && recorder->frames[1].cfa == call.cfa;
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
  if (ends_with_invocation(event.cursor))
    returns_divert(registers, DIVERTED_ROOT);
}

void probed_return(const struct registers *registers, uintptr_t entry) {
  if (entry != DIVERTED_ROOT)
    points_probe_fired(registers, entry, true);
  else if (recording)
    hook_fired(registers, EVENT_EXIT, 0, 0);
}
