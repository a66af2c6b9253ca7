#include "base/channel.h"

#include <fcntl.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/mappings.h"
#include "base/system.h"

#define HEADER_BYTES round_up(sizeof(struct dp_header), DP_PAGE)
#define SMALLEST_SLAB (16 * 1024UL)
#define LARGEST_SLAB (1024 * 1024UL)
#define LARGEST_CHUNK (LARGEST_SLAB / 4 - CACHE_LINE)
#define SHORT_STRIDE (4 * 1024 * 1024UL)
#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

struct dp_header *channel_header;
struct dp_process *channel_process;
struct dp_settings settings;
bool channel_attached;

struct dp_points *channel_points;
static uint64_t process_at;
static struct list loads;
static struct dp_slab *current_slab, *newest_here;
static char path_to_reopen[64]; /* only under an emulator, which cannot copy a mapping */

#define SEAL_EXEC 0x20 /* vm.memfd_noexec adds it to every memfd */

bool channel_use(long file) {
  /* If deepprof is gone and its pid was reused, this is some other file. */
  long seals = SYSTEM(SYS_fcntl, file, F_GET_SEALS) & ~SEAL_EXEC;
  if (seals != (F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW) || file_bytes(file) < (long)HEADER_BYTES)
    return false;
  long at = SYSTEM(SYS_mmap, channel_header, HEADER_BYTES, PROT_READ | PROT_WRITE,
                   MAP_SHARED | (channel_header ? MAP_FIXED : 0), file);
  if (at < 0)
    return false;

  SYSTEM(SYS_madvise, at, HEADER_BYTES, MADV_DONTDUMP);
  channel_header = (struct dp_header *)at;
  settings = channel_header->settings;
  if (channel_header->version == DP_LAYOUT_VERSION && !channel_abandoned())
    return true;
  channel_forget();
  return false;
}

bool channel_open(const char *path) {
  long file = SYSTEM(SYS_openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
  bool opened = file >= 0 && channel_use(file);
  SYSTEM(SYS_close, file);
  long copy = opened ? SYSTEM(SYS_mremap, channel_header, 0, DP_PAGE, MREMAP_MAYMOVE) : -1;
  if (copy >= 0)
    SYSTEM(SYS_munmap, copy, DP_PAGE);
  else if (opened)
    text_append(path_to_reopen, 0, sizeof path_to_reopen, path);
  return opened;
}

bool channel_is_emulated(void) { return path_to_reopen[0]; }

void channel_forget(void) {
  channel_process = NULL;
  channel_points = NULL;
  process_at = 0;
  current_slab = newest_here = NULL;
  path_to_reopen[0] = 0;
  SYSTEM(SYS_mmap, channel_header, HEADER_BYTES, PROT_READ | PROT_WRITE,
         MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1);
}

void channel_ring(void) {
  /* Release: pairs with deepprof's reading the doorbell before the rest of the header. */
  __atomic_fetch_add(&channel_header->doorbell, 1, __ATOMIC_RELEASE);
  futex_wake(&channel_header->doorbell);
}

void channel_fault(enum dp_fault_kind kind, long error) {
  /* Relaxed: statistics. */
  __atomic_store_n(&channel_header->faults[kind].error, (uint32_t)error, __ATOMIC_RELAXED);
  __atomic_fetch_add(&channel_header->faults[kind].count, 1, __ATOMIC_RELAXED);
}

/* Relaxed here and below: the sizes decide who owns which pages, and publish no contents. */
static uint64_t bytes_held(const struct dp_header *header) {
  uint64_t freed = __atomic_load_n(&header->arena_freed, __ATOMIC_RELAXED);
  return __atomic_load_n(&header->arena_used, __ATOMIC_RELAXED) - freed;
}

bool channel_nearly_full(void) {
  return bytes_held(channel_header) > settings.memory_limit / 4 * 3;
}

__attribute__((visibility("default"))) uint64_t deepprof_reserve(struct dp_header *header,
                                                                 uint64_t bytes) {
  bytes = round_up(bytes, DP_PAGE);
  if (bytes_held(header) + bytes > header->settings.memory_limit)
    return 0;
  uint64_t at = __atomic_fetch_add(&header->arena_used, bytes, __ATOMIC_RELAXED);
  return at + bytes <= header->arena_bytes ? at : 0;
}

static void *map_by_path(uint64_t at, size_t bytes) {
  long file = channel_abandoned()
                  ? -EBADF
                  : SYSTEM(SYS_openat, AT_FDCWD, path_to_reopen, O_RDWR | O_CLOEXEC);
  long copy = SYSTEM(SYS_mmap, 0, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, at);
  SYSTEM(SYS_close, file);
  if (copy < 0)
    channel_fault(DP_FAULT_MEMORY, file < 0 ? -file : -copy);
  return copy < 0 ? NULL : (void *)copy;
}

/* The program may close any descriptor, change user or chroot, so the file is never opened again.
 * Mapping all of it at the start would break programs that lock their memory or limit their address
 * space. Instead mremap, given an old size of 0, makes a second and longer mapping of what we
 * already have, and we cut off its front. Under an address-space limit that goes in short strides.
 */
void *channel_map_for_good(uint64_t at, size_t bytes) {
  if (channel_is_emulated())
    return map_by_path(at, bytes);
  struct rlimit space = {0};
  SYSTEM(SYS_prlimit64, 0, RLIMIT_AS, 0, &space);
  uint64_t longest = space.rlim_cur == RLIM_INFINITY ? at : SHORT_STRIDE;
  SYSTEM(SYS_munlock, channel_header, HEADER_BYTES); /* or the copy is locked, and so filled */

  long from = (long)channel_header;
  while (at) {
    uint64_t stride = at < longest ? at : longest;
    long copy = SYSTEM(SYS_mremap, from, 0, stride + bytes, MREMAP_MAYMOVE);
    if (from != (long)channel_header)
      SYSTEM(SYS_munmap, from, bytes);
    if (copy < 0) {
      channel_fault(DP_FAULT_MEMORY, -copy);
      return NULL;
    }
    SYSTEM(SYS_munmap, copy, stride);
    from = copy + (long)stride;
    at -= stride;
  }
  return (void *)from;
}

void *channel_map(uint64_t at, size_t bytes) {
  return mappings_note(channel_map_for_good(at, bytes), bytes);
}

struct dp_points *channel_map_points(void) {
  if (!channel_points && channel_header->points_at)
    channel_points =
        channel_map(channel_header->points_at, round_up(sizeof *channel_points, DP_PAGE));
  return channel_points;
}

static struct dp_slab *new_slab(size_t bytes) {
  uint64_t at = deepprof_reserve(channel_header, bytes);
  if (!at) {
    channel_fault(DP_FAULT_MEMORY_LIMIT, 0);
    return NULL;
  }
  struct dp_slab *slab = channel_map(at, bytes);
  if (!slab)
    return NULL;
  /* Now a shortage is an error code; later it would be a SIGBUS. Old kernels say EINVAL. */
  long filled = SYSTEM(SYS_madvise, slab, bytes, MADV_POPULATE_WRITE);
  if (filled == -ENOMEM || filled == -EFAULT) {
    SYSTEM(SYS_madvise, slab, bytes, MADV_REMOVE);
    channel_fault(DP_FAULT_MEMORY, ENOMEM);
    return NULL;
  }
  *slab = (struct dp_slab){.at = at, .bytes = bytes, .used = sizeof *slab};
  slab->older_here = __atomic_load_n(&newest_here, __ATOMIC_RELAXED);
  /* Release: pairs with channel_copy_slabs. */
  while (!__atomic_compare_exchange_n(&newest_here, &slab->older_here, slab, true, __ATOMIC_RELEASE,
                                      __ATOMIC_RELAXED))
    continue;
  return slab;
}

static void *carve(struct dp_slab *slab, size_t bytes, uint64_t *at) {
  uint64_t used = __atomic_fetch_add(&slab->used, bytes, __ATOMIC_RELAXED);
  *at = slab->at + used;
  return used + bytes <= slab->bytes ? (char *)slab + used : NULL;
}

void channel_link(uint64_t *newest, uint64_t *older, uint64_t at) {
  *older = __atomic_load_n(newest, __ATOMIC_RELAXED);
  /* Release: pairs with deepprof's reading the list's head before its items. */
  while (!__atomic_compare_exchange_n(newest, older, at, true, __ATOMIC_RELEASE, __ATOMIC_RELAXED))
    continue;
}

static void *take_from_current(size_t bytes, uint64_t *at) {
  /* Acquire: pairs with the store in take_from_new. */
  return carve(__atomic_load_n(&current_slab, __ATOMIC_ACQUIRE), bytes, at);
}

static void *take_from_new(size_t bytes, uint64_t *at, bool large) {
  size_t needed = round_up(sizeof *current_slab + bytes, DP_PAGE);
  size_t grown = current_slab->bytes * 2 < LARGEST_SLAB ? current_slab->bytes * 2 : LARGEST_SLAB;
  struct dp_slab *slab = new_slab(large || needed > grown ? needed : grown);
  if (!slab)
    return NULL;
  channel_link(&channel_process->newest_slab, &slab->older, slab->at);
  void *memory = carve(slab, bytes, at);
  if (!large)
    __atomic_store_n(&current_slab, slab, __ATOMIC_RELEASE);
  return memory;
}

void *channel_take(size_t bytes, uint64_t *at) {
  bytes = round_up(bytes, CACHE_LINE);
  bool large = bytes > LARGEST_SLAB / 4;
  void *memory = large ? NULL : take_from_current(bytes, at);
  if (memory)
    return memory;
  /* Of the threads that find the slab full together, only one makes the next. */
  static uint32_t lock;
  uint64_t mask = signals_block();
  slow_lock(&lock);
  if (large || !(memory = take_from_current(bytes, at)))
    memory = take_from_new(bytes, at, large);
  slow_unlock(&lock);
  signals_restore(mask);
  return memory;
}

bool channel_add_process(void) {
  uint64_t parent_at = process_at;
  channel_process = NULL;
  loads = (struct list){0};
  newest_here = NULL;
  current_slab = new_slab(SMALLEST_SLAB);
  if (!current_slab)
    return false;
  uint64_t at = 0;
  channel_process = carve(current_slab, round_up(sizeof *channel_process, CACHE_LINE), &at);
  *channel_process = (struct dp_process){
      .forked_from = parent_at,
      .newest_slab = current_slab->at,
      .started = clock_ticks(),
      .pid = (uint32_t)SYSTEM(SYS_getpid),
      .parent_pid = (uint32_t)SYSTEM(SYS_getppid),
      .executable = DP_MAX_MODULES,
  };
  channel_link(&channel_header->newest_process, &channel_process->older, process_at = at);
  return true;
}

uint64_t channel_process_at(void) { return process_at; }

void channel_add_load(struct dp_load load) {
  struct dp_load *item =
      channel_process ? list_append(&loads, &channel_process->newest_loads, sizeof load) : NULL;
  if (item)
    *item = load;
}

struct dp_slab *channel_copy_slabs(void) {
  struct dp_slab *copies = NULL, *slab = __atomic_load_n(&newest_here, __ATOMIC_ACQUIRE),
                 *copy = NULL;
  for (; slab && (copy = map_private(slab->bytes)); slab = slab->older_here) {
    for (size_t i = 0; i < slab->bytes / sizeof(uint64_t); i++)
      ((volatile uint64_t *)copy)[i] = ((const uint64_t *)slab)[i];
    copy->original = slab;
    copy->older_here = copies;
    copies = copy;
  }
  return copies;
}

void channel_dispose_of_copies(struct dp_slab *copies, bool replace) {
  for (struct dp_slab *copy = copies; copy; copy = copies) {
    copies = copy->older_here;
    if (replace)
      SYSTEM(SYS_mremap, copy, copy->bytes, copy->bytes, MREMAP_MAYMOVE | MREMAP_FIXED,
             copy->original);
    else
      SYSTEM(SYS_munmap, copy, copy->bytes);
  }
}

NOT_INLINED void *list_append(struct list *list, uint64_t *newest, size_t item_bytes) {
  struct dp_chunk *chunk = list->chunk;
  if (!chunk || chunk->count == chunk->capacity) {
    size_t bytes = chunk ? 2 * item_bytes * chunk->capacity : DP_PAGE / 2;
    size_t capacity = (bytes < LARGEST_CHUNK ? bytes : LARGEST_CHUNK) / item_bytes;
    uint64_t at = 0, mask = signals_block();
    chunk = channel_take(sizeof *chunk + capacity * item_bytes, &at);
    if (chunk) {
      chunk->capacity = (uint32_t)capacity;
      list->older_count += list->chunk ? list->chunk->count : 0;
      list->chunk = chunk;
      channel_link(newest, &chunk->older, at);
    }
    signals_restore(mask);
    if (!chunk)
      return NULL;
  }
  return (char *)(chunk + 1) + item_bytes * chunk->count++;
}
