#include "hooks/events.h"

#include "hooks/careful.h"
#include "hooks/code_facts.h"
#include "hooks/logging.h"
#include "hooks/named.h"
#include "hooks/points.h"
#include "hooks/roots.h"
#include "patch/sleds.h"

void event_dispatch(const struct event *event) {
  struct recorder *recorder = recording;
  bool root = event->kind == EVENT_ROOT_ENTRY;
  if (!recorder) {
    if (root)
      roots_enter(event);
  } else if (!(event->kind == EVENT_EXIT && roots_leave(recorder, event)) &&
             !logging_try(recorder, event) && !careful_event(recorder, event) && root) {
    roots_enter(event);
  }
}

void event_fired(const struct registers *registers, enum event_kind kind, uintptr_t in_sled,
                 uint64_t argument) {
  struct event event = {
      .kind = kind,
      .cursor = arch_cursor(registers),
      .entry = in_sled,
      .argument = argument,
      .registers = registers,
  };
  if (kind == EVENT_TAIL_SLEDDED) {
    event.argument = TAIL_SLEDDED;
  } else if (kind == EVENT_TAIL) {
    uintptr_t target = recording ? branch_target(in_sled, registers) : 0;
    if (!recording || !(event.argument = code_facts_tail(&event, target)))
      return;
  } else if (kind == EVENT_LONGJMP) {
    event.cursor = arch_longjmp_target(registers);
  }
  event_dispatch(&event);
}

void hook_fired(const struct registers *registers, enum event_kind kind, uintptr_t in_sled,
                uint64_t argument) {
  touch_stack();
  if (LIKELY(kind <= EVENT_END))
    event_fired(registers, kind, in_sled, argument);
  else if (kind == EVENT_POINT)
    points_fired(registers, in_sled);
  else if (kind >= EVENT_NAMED_ENTRY)
    named_fired(registers, kind == EVENT_NAMED_EXIT);
  else if (kind == EVENT_CUSTOM)
    careful_note(DP_NOTE_CUSTOM, 0, arch_argument(registers, 0), arch_argument(registers, 1));
  else
    careful_note(DP_NOTE_TYPED, arch_argument(registers, 0), arch_argument(registers, 1),
                 arch_argument(registers, 2));
}
