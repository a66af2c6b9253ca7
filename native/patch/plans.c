#include "patch/plans.h"

#include <limits.h>
#include <sys/stat.h>

#include "base/channel.h"
#include "base/system.h"
#include "patch/mapped_files.h"

#define LONGEST_WAIT_NS (30 * NS_PER_SECOND)
#define POLL_NS (10 * NS_PER_MS)
#define PULSE_NS (100 * NS_PER_MS)
#define MOST_SILENT_POLLS 100

static const void *mapped[DP_MAX_MODULES];
static uint64_t last_pulse, silent_polls;

/* Acquire: pairs with the release in ask, and with deepprof's writing the plan before the state. */
static uint32_t state_of(const struct dp_module *module) {
  return __atomic_load_n(&module->state, __ATOMIC_ACQUIRE);
}

static uint64_t modified_ns(const struct stat *file) {
  return (uint64_t)(file->st_mtim.tv_sec * NS_PER_SECOND + file->st_mtim.tv_nsec);
}

static uint32_t find(const struct stat *file, bool running) {
  uint32_t count = __atomic_load_n(&channel_header->module_count, __ATOMIC_RELAXED);
  for (uint32_t i = 0; i < count && i < DP_MAX_MODULES; i++) {
    const struct dp_module *module = &channel_header->modules[i];
    if (state_of(module) != DP_MODULE_BLANK && module->device == file->st_dev &&
        module->inode == file->st_ino && module->size == (uint64_t)file->st_size &&
        module->modified_ns == modified_ns(file) && module->running == running)
      return i;
  }
  return DP_MAX_MODULES;
}

/* Writes the file's absolute path to shared memory, and gives its offset. */
static uint64_t publish_path(const char *name, bool executable) {
  static char path[2 * PATH_MAX];
  long length = 0;
  if (executable)
    length = SYSTEM(SYS_readlinkat, AT_FDCWD, name, path, PATH_MAX);
  else if (name[0] != '/' && (length = SYSTEM(SYS_getcwd, path, PATH_MAX)) > 0)
    path[length - 1] = '/';
  if (length < 0)
    return 0;
  size_t bytes = text_append(path, (size_t)length, sizeof path, executable ? "" : name) + 1;
  uint64_t at = 0;
  char *shared = channel_take(bytes, &at);
  if (!shared)
    return 0;
  text_append(shared, 0, bytes, path);
  return at;
}

static uint32_t ask(const struct stat *file, uint64_t path_at, uintptr_t address, bool running) {
  /* Relaxed: it only claims the slot; `state` publishes it. */
  uint32_t index = __atomic_fetch_add(&channel_header->module_count, 1, __ATOMIC_RELAXED);
  if (index >= DP_MAX_MODULES) {
    channel_fault(DP_FAULT_MODULE_LIMIT, 0);
    return DP_MAX_MODULES;
  }
  struct dp_module *module = &channel_header->modules[index];
  *module = (struct dp_module){
      .pid = channel_process->pid,
      .device = file->st_dev,
      .inode = file->st_ino,
      .size = (uint64_t)file->st_size,
      .modified_ns = modified_ns(file),
      .address = address,
      .path_at = path_at,
      .running = running,
  };
  __atomic_store_n(&module->state, DP_MODULE_ASKED, __ATOMIC_RELEASE);
  channel_ring();
  return index;
}

/* deepprof runs this on a thread that Python's lock cannot hold up. Relaxed, here and below:
 * neither word guards any data. */
__attribute__((visibility("default"))) void deepprof_pulse(struct dp_header *header,
                                                           uint32_t *stop) {
  while (!__atomic_load_n(stop, __ATOMIC_RELAXED)) {
    __atomic_fetch_add(&header->pulse, 1, __ATOMIC_RELAXED);
    futex_wait(stop, 0, PULSE_NS);
  }
}

/* Once a poll. /proc could not tell: the program may have none, or another pid namespace's. The
 * silence is counted across modules, so a stopped deepprof delays the program only once. */
static bool deepprof_is_stopped(void) {
  uint64_t pulse = __atomic_load_n(&channel_header->pulse, __ATOMIC_RELAXED);
  silent_polls = pulse && pulse == last_pulse ? silent_polls + 1 : 0;
  last_pulse = pulse;
  return silent_polls > MOST_SILENT_POLLS;
}

/* The program waits only while deepprof is working on the answer. */
static bool await_answer(struct dp_module *module) {
  uint64_t asked = monotonic_ns();
  for (bool first = true; state_of(module) != DP_MODULE_ANSWERED; first = false) {
    if (channel_abandoned() || (!first && deepprof_is_stopped()) ||
        monotonic_ns() - asked > LONGEST_WAIT_NS) {
      channel_fault(DP_FAULT_NO_ANSWER, 0);
      return false;
    }
    futex_wait(&module->state, DP_MODULE_ASKED, POLL_NS);
  }
  return true;
}

static uint32_t index_by_name(const char *name, bool executable) {
  executable = executable && !name[0];
  if (executable)
    name = "/proc/self/exe";
  struct stat file = {0};
  /* An emulator gives out the program's own file only to one who opens it. */
  long opened = executable ? SYSTEM(SYS_openat, AT_FDCWD, name, O_PATH | O_CLOEXEC) : -1;
  long found = opened < 0 ? SYSTEM(SYS_newfstatat, AT_FDCWD, name, &file)
                          : SYSTEM(SYS_newfstatat, opened, "", &file, AT_EMPTY_PATH);
  if (opened >= 0)
    SYSTEM(SYS_close, opened);
  if (found < 0)
    return DP_MAX_MODULES; /* the vDSO */
  uint32_t index = find(&file, false);
  return index < DP_MAX_MODULES ? index : ask(&file, publish_path(name, executable), 0, false);
}

/* Processes that map the same file share its plan. The size and the time tell it from a later file
 * that has been given its inode. */
static uint32_t index_by_address(const char *name, bool executable, uintptr_t address,
                                 bool running) {
  struct stat file = {0};
  SYSTEM(SYS_newfstatat, AT_FDCWD, executable ? "/proc/self/exe" : name, &file);
  file.st_dev = mapped_file_digest(address);
  uint32_t index = file.st_dev ? find(&file, running) : DP_MAX_MODULES;
  return index < DP_MAX_MODULES ? index : ask(&file, 0, address, running);
}

const void *plan_for(const char *name, uintptr_t address, bool executable, bool earlier,
                     uint32_t *index) {
  *index = channel_attached ? index_by_address(name, executable, address, earlier)
                            : index_by_name(name, executable);
  if (*index == DP_MAX_MODULES)
    return NULL;
  struct dp_module *module = &channel_header->modules[*index];
  if (!mapped[*index] && await_answer(module) && module->plan_at)
    mapped[*index] = channel_map(module->plan_at, round_up(module->plan_bytes, DP_PAGE));
  if (!mapped[*index]) /* Relaxed: a statistic. */
    __atomic_fetch_add(&module->gaps, 1, __ATOMIC_RELAXED);
  return mapped[*index];
}

const struct dp_plan *plan_come_late(uint32_t index) {
  const struct dp_module *module = &channel_header->modules[index % DP_MAX_MODULES];
  if (index >= DP_MAX_MODULES || state_of(module) != DP_MODULE_ANSWERED)
    return NULL;
  if (!mapped[index] && module->plan_at)
    mapped[index] = channel_map(module->plan_at, round_up(module->plan_bytes, DP_PAGE));
  return mapped[index];
}

const struct dp_sled *plan_sled_before(const struct dp_plan *plan, uint64_t offset) {
  if (!plan)
    return NULL;
  const struct dp_sled *sleds = (const struct dp_sled *)(plan + 1);
  uint32_t low = 0, high = plan->sled_count;
  while (low < high) {
    uint32_t middle = low + (high - low) / 2;
    if (sleds[middle].offset <= offset)
      low = middle + 1;
    else
      high = middle;
  }
  return low ? &sleds[low - 1] : NULL;
}

const struct dp_sled *plans_entry(uint32_t index, uint32_t offset) {
  const struct dp_sled *sled = plan_sled_before(mapped[index], offset);
  /* A function with a probe can begin with its tail call, or be watched. */
  const struct dp_sled *first =
      sled ? (const void *)((const struct dp_plan *)mapped[index] + 1) : NULL;
  while (sled > first && sled->kind != DP_SLED_ENTRY && sled[-1].offset == offset)
    sled--;
  return sled && sled->kind == DP_SLED_ENTRY ? sled : NULL;
}

void plans_forget(void) {
  last_pulse = 0;
  for (uint32_t i = 0; i < DP_MAX_MODULES; i++)
    if (mapped[i])
      mapped[i] = NULL;
}
