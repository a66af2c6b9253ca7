/* Work that an invocation hands to other threads. There it is recorded as an invocation would be,
 * under a root that stands for the path which handed it over. deepprof hangs it under that path.
 *
 * A token names the path and the invocation. A program's own pool carries it, through deepprof.h.
 * Where a library is given a function to run, it gets a door in its place: a few instructions that
 * call a hook, and then jump to that function. A door is good after the recording has ended too. */
#pragma once

#include "hooks/events.h"

/* As the library is called, for EVENT_THREAD and the six after it. */
void work_leaves(struct registers *registers, enum event_kind kind);

/* In a door, whose number is in ARCH_DOOR_REGISTER. That gets the function. */
void work_arrives(struct registers *registers);
