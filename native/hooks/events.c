#include "hooks/events.h"

#include "hooks/careful.h"
#include "hooks/code_facts.h"
#include "hooks/logging.h"
#include "hooks/named.h"
#include "hooks/points.h"
#include "hooks/probed.h"
#include "hooks/roots.h"
#include "hooks/work.h"
#include "patch/sleds.h"

void event_dispatch(const struct event *event) {
  struct recorder *recorder = recording;
  if ((!recorder || (!logging_try(recorder, event) && !careful_event(recorder, event))) &&
      event->kind == EVENT_ROOT_ENTRY)
    roots_enter(event);
}

NOT_INLINED void event_fired(const struct registers *registers, enum event_kind kind,
                             uintptr_t in_sled, uint64_t argument) {
  struct event event = {
      .kind = kind,
      .cursor = returns_cursor(registers),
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
    probed_tail(&event);
  } else if (kind == EVENT_LONGJMP) {
    struct cursor target = arch_longjmp_target(registers);
    if (target.cfa)
      event.cursor = target;
    else
      event.kind = EVENT_NOTICE; /* the next event finds out where it has landed */
  }
  event_dispatch(&event);
}

/* A root's entry and exit come this way so often that they get code of their own. */
FLATTENED static void enter_root(const struct registers *registers, uintptr_t in_sled,
                                 uint64_t function) {
  roots_enter(&(struct event){EVENT_ROOT_ENTRY, false, false, returns_cursor(registers), in_sled,
                              function, registers});
}

FLATTENED static bool leave_root(const struct registers *registers) {
  struct recorder *recorder = recording;
  return recorder && roots_leave(recorder, registers);
}

void hook_fired(const struct registers *registers, enum event_kind kind, uintptr_t in_sled,
                uint64_t argument) {
  touch_stack();
  if (kind == EVENT_EXIT && leave_root(registers))
    return;
  if (kind == EVENT_ROOT_ENTRY && !recording)
    enter_root(registers, in_sled, argument);
  else if (LIKELY(kind <= EVENT_END))
    event_fired(registers, kind, in_sled, argument);
  else if (kind == EVENT_POINT)
    points_fired(registers, in_sled);
  else if (kind == EVENT_RETURN)
    probed_return(registers, argument);
  else if (kind == EVENT_WORK)
    work_arrives((struct registers *)registers);
  else if (kind >= EVENT_THREAD)
    work_leaves((struct registers *)registers, kind);
  else if (kind >= EVENT_PROBE)
    probed_entry(registers, kind, argument);
  else if (kind >= EVENT_NAMED_ENTRY)
    named_fired(registers, kind == EVENT_NAMED_EXIT);
  else if (kind == EVENT_CUSTOM)
    careful_note(DP_NOTE_CUSTOM, 0, *arch_argument_place(registers, 0),
                 *arch_argument_place(registers, 1));
  else
    careful_note(DP_NOTE_TYPED, *arch_argument_place(registers, 0),
                 *arch_argument_place(registers, 1), *arch_argument_place(registers, 2));
}
