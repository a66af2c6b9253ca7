/* Logging the events that the stubs cannot, with whatever the fold will need of the machine's
 * stack.
 *
 * Like the stubs, this changes nothing but the log, and may be interrupted anywhere. */
#pragma once

#include "hooks/events.h"

/* False if the event needs the careful path. */
bool logging_try(struct recorder *recorder, const struct event *event);
