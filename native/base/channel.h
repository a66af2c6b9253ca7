/* The file shared with deepprof: mapping it, taking pieces of it, and saying what went wrong. */
#pragma once

#include <linux/futex.h>
#include <stdbool.h>
#include <stddef.h>

#include "base/format.h"

extern struct dp_header *channel_header;
extern struct dp_process *channel_process;
extern struct dp_settings settings; /* a private copy */
extern bool channel_attached;       /* deepprof attached to the process, rather than launch it */

/* Maps the header. No descriptor stays open. */
bool channel_open(const char *path);
bool channel_use(long file);

/* Leaves zeros in the header's place, which read as abandoned: any thread may still look there. */
void channel_forget(void);

/* Announces this process, leaving what it inherited from a parent to the parent. */
bool channel_add_process(void);
uint64_t channel_process_at(void);

/* Under the lock of modules.c. */
void channel_add_load(struct dp_load load);

/* Maps pages of the file; NULL, with the fault noted, on failure. */
void *channel_map(uint64_t at, size_t bytes);
void *channel_map_for_good(uint64_t at, size_t bytes); /* not unmapped as a recording ends */

/* The table of points, or NULL until it has been mapped, which is done under the lock of modules.c.
 */
extern struct dp_points *channel_points;
struct dp_points *channel_map_points(void);

/* Takes zeroed, cache-aligned memory and gives its offset; NULL, with the fault noted, on failure.
 */
void *channel_take(size_t bytes, uint64_t *at);

/* Private copies of this process's slabs, linked by `older_here`. */
struct dp_slab *channel_copy_slabs(void);

/* Unmaps the copies, or moves each over its original. */
void channel_dispose_of_copies(struct dp_slab *copies, bool replace);

/* Makes the item at `at`, whose link field is `older`, the newest of a list that others add to. */
void channel_link(uint64_t *newest, uint64_t *older, uint64_t at);

/* The writer's end of a list of dp_chunks. */
struct list {
  struct dp_chunk *chunk;
  uint32_t older_count; /* items in the chunks before it */
};

/* Adds a zeroed item. It is the list's item number `older_count + chunk->count - 1`. */
void *list_append(struct list *list, uint64_t *newest, size_t item_bytes);

/* Wakes deepprof, to look at the header. */
bool channel_is_emulated(void);
void channel_ring(void);

bool channel_nearly_full(void);
void channel_fault(enum dp_fault_kind kind, long error);

/* Whether deepprof has ended, or died. */
static inline bool channel_abandoned(void) {
  /* Relaxed: a flag that guards no data. */
  return !(__atomic_load_n(&channel_header->owner[0], __ATOMIC_RELAXED) & FUTEX_TID_MASK);
}
