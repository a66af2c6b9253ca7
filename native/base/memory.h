/* The runtime's private memory. It never comes from the program's allocator. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Zeroed and aligned to a cache line; NULL, with the fault noted, if there is none. */
void *memory_take(size_t bytes);

/* Frees a large piece. Small ones are not worth tracking: nothing shrinks, and sizes double. */
void memory_give_back(void *memory, size_t bytes);

/* Unmaps all that has been taken or noted. No thread may be using any of it. */
void memory_release_all(void);

/* A word on a cache line of its own that reads 0 in the child after any kind of fork. */
uintptr_t *memory_take_wiped_word(void);
