/* What the program itself says inside an invocation: XRay's events, and logged arguments. */
#pragma once

#include "tree/recorder.h"

/* Does nothing unless the thread is in an invocation whose timeline may be kept. */
void notes_add(struct recorder *recorder, enum dp_note_kind kind, uint64_t value, uintptr_t payload,
               uint64_t size);
