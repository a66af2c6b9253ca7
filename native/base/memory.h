/* The runtime's private memory. It never comes from the program's allocator. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Zeroed and aligned to a cache line; NULL, with the fault noted, if there is none. */
void *memory_take(size_t bytes);

/* Frees a large piece. Small ones are not worth tracking: nothing shrinks, and sizes double. */
void memory_give_back(void *memory, size_t bytes);

/* Unmaps all that has been taken or noted. No thread may be using any of it, except to
 * write what nobody reads, if `keep_addresses` leaves zeros in its place. */
void memory_release_all(bool keep_addresses);

/* WIPED_BYTES that read 0 in the child after any kind of fork. They stay mapped for good, since a
 * hook that a signal has paused may still use them; a later recording gets the same ones. */
#define WIPED_BYTES 320
void *memory_take_wiped(void);
