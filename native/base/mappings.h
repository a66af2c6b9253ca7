/* What a recording has mapped, so that all of it can be unmapped at its end. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Passes a mapping through, or NULL. */
void *mappings_note(void *start, size_t bytes);

/* Unmaps them, or else puts zeros in their places. */
void mappings_release_all(bool keep_addresses);
