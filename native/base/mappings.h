/* What a recording has mapped, so that all of it can be unmapped at its end. */
#pragma once

#include <stddef.h>

/* Passes a mapping through, or NULL. */
void *mappings_note(void *start, size_t bytes);

/* No thread may be using any of them. */
void mappings_release_all(void);
