/* The careful path. It blocks signals and folds the log, so the shadow stack is the present one and
 * nothing else can change it. Its time is in no function's. */
#pragma once

#include "hooks/events.h"

/* False if the recorder's gate is closed: then the event is not dealt with. */
bool careful_event(struct recorder *recorder, const struct event *event);

/* The same around other work, for a caller that has blocked signals. Either may be given NULL, and
 * the first gives that if the recorder cannot be had. */
struct recorder *careful_begin(struct recorder *recorder);
void careful_end(struct recorder *recorder);

/* See tree/notes.h. */
void careful_note(enum dp_note_kind kind, uint64_t value, uintptr_t payload, uint64_t size);
