#include "base/threads.h"

#include <linux/capability.h>
#include <sys/stat.h>

#include "base/system.h"

#define LONGER_THAN_A_HOOK_NS (2 * NS_PER_MS)
#define CPU_CLOCK_OF(tid) ((int)(~(unsigned)(tid) << 3 | 6))

uint64_t thread_cpu_ns(uint32_t tid) {
  struct timespec used = {0};
  bool known = SYSTEM(SYS_clock_gettime, CPU_CLOCK_OF(tid), &used) == 0;
  return known ? (uint64_t)(used.tv_sec * NS_PER_SECOND + used.tv_nsec) + 1 : 0;
}

/* The state that ps shows, of a thread; 0 if /proc does not tell. */
static char thread_state(uint32_t id) {
  char digits[16] = {0}, *digit = digits + sizeof digits - 1, text[64] = {0};
  for (; id; id /= 10)
    *--digit = (char)('0' + id % 10);
  size_t length = text_append(text, 0, sizeof text, "/proc/self/task/");
  text_append(text, text_append(text, length, sizeof text, digit), sizeof text, "/stat");
  long file = SYSTEM(SYS_openat, AT_FDCWD, text, O_RDONLY | O_CLOEXEC);
  if (file < 0)
    return 0;
  long at = SYSTEM(SYS_read, file, text, sizeof text) - 2;
  SYSTEM(SYS_close, file);
  while (at-- > 0)
    if (text[at] == ')')
      return text[at + 2];
  return 0;
}

bool thread_has_moved_on(uint32_t tid, uint64_t cpu_ns) {
  if (thread_cpu_ns(tid) > cpu_ns + LONGER_THAN_A_HOOK_NS)
    return true;
  char state = thread_state(tid);
  return state == 'S' || state == 'Z';
}

/* With the first thread, even if that has ended; 0 if /proc does not tell. The folder has two links
 * of its own, and one for each thread. */
static uint64_t thread_count(void) {
  struct stat folder = {0};
  return SYSTEM(SYS_newfstatat, AT_FDCWD, "/proc/self/task", &folder) < 0 ? 0 : folder.st_nlink - 2;
}

bool thread_is_alone(void) { return thread_count() == 1; }

/* The runtime's own threads. The pid makes it void in a forked child. */
static union census {
  struct {
    uint32_t pid;
    uint16_t count, changes;
  };
  uint64_t word;
} ours;

/* Sequentially consistent, here and below: the word is read on both sides of the kernel's count. */
void threads_count_ours(int change) {
  union census seen = {0}, next = {.pid = (uint32_t)SYSTEM(SYS_getpid)};
  do {
    next.count = (uint16_t)((seen.pid == next.pid ? seen.count : 0) + change);
    next.changes = (uint16_t)(seen.changes + 1);
  } while (!__atomic_compare_exchange_n(&ours.word, &seen.word, next.word, true, __ATOMIC_SEQ_CST,
                                        __ATOMIC_SEQ_CST));
}

void threads_end_if_only_ours(void) {
  char text[1280] = {0};
  /* The link goes with the first thread. */
  if (SYSTEM(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", text, 1) != -ENOENT)
    return;
  union census seen = {.word = __atomic_load_n(&ours.word, __ATOMIC_SEQ_CST)};
  if (thread_count() != seen.count + 1U ||
      __atomic_load_n(&ours.word, __ATOMIC_SEQ_CST) != seen.word)
    return;
  /* The status is the last field. */
  long file = SYSTEM(SYS_openat, AT_FDCWD, "/proc/self/stat", O_RDONLY);
  long status = 0, at = SYSTEM(SYS_read, file, text, sizeof text) - 2;
  for (long unit = 1; at > 0 && text[at] != ' '; unit *= 10, at--)
    status += unit * (text[at] - '0');
  SYSTEM(SYS_exit_group, status >> 8);
}

static uint64_t capabilities(long tid, bool effective) {
  struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, (int)tid};
  struct __user_cap_data_struct halves[2] = {0};
  SYSTEM(SYS_capget, &header, halves);
  return effective ? (uint64_t)halves[1].effective << 32 | halves[0].effective
                   : (uint64_t)halves[1].permitted << 32 | halves[0].permitted;
}

uint64_t thread_capabilities(long tid) { return capabilities(tid, false); }

uint64_t thread_capabilities_in_effect(long tid) { return capabilities(tid, true); }
