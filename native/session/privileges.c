#include "session/privileges.h"

#include <dirent.h>
#include <linux/capability.h>
#include <sys/prctl.h>

#include "base/system.h"
#include "base/threads.h"

#define MOST_GROUPS 2048
#define SETTLING_NS (2 * NS_PER_MS)
enum { REAL, EFFECTIVE, SAVED, IDS };

struct status {
  bool is_runtime; /* a thread of ours, by its name */
  uint32_t users[IDS], groups[IDS], filters, extra_count, extra_groups[MOST_GROUPS];
  uint64_t permitted, effective;
};

/* The files stay open, since a chroot hides /proc. Unlike a folder, they lead nowhere else. */
static long own_file, program_file;
static struct status own, program;
static uint32_t first_filters;
static bool held;

/* Of a line of a status file: what follows the label, or else an empty text. */
static const char *field(const char *text, const char *label) {
  for (; *text; text++)
    if (text_after(text, label))
      return text_after(text, label);
  return text;
}

/* Reads the decimal numbers of a line, and gives how many. */
static uint32_t numbers(const char *text, uint32_t *values, uint32_t room) {
  uint32_t count = 0;
  for (; count < room && *text >= '0' && *text <= '9'; count++) {
    for (values[count] = 0; *text >= '0' && *text <= '9'; text++)
      values[count] = 10 * values[count] + (uint32_t)(*text - '0');
    text += *text == ' ' || *text == '\t';
  }
  return count;
}

static uint64_t hexadecimal(const char *text) {
  uint64_t value = 0;
  for (; *text >= '0'; text++)
    value = 16 * value + (uint64_t)(*text <= '9' ? *text - '0' : *text - 'a' + 10);
  return value;
}

/* False if the thread has ended, or the file cannot be read. */
static bool read_status(long file, struct status *status) {
  static char text[8 * MOST_GROUPS];
  long length = SYSTEM(SYS_pread64, file, text, sizeof text - 1);
  text[length < 0 ? 0 : length] = 0;
  char state = *field(text, "\nState:\t");
  if (state == 'Z' || state == 'X' || !*field(text, "\nCapBnd:"))
    return false;
  status->is_runtime = text_after(text, "Name:\tdeepprof");
  numbers(field(text, "\nUid:\t"), status->users, IDS);
  numbers(field(text, "\nGid:\t"), status->groups, IDS);
  numbers(field(text, "\nSeccomp_filters:\t"), &status->filters, 1);
  status->extra_count = numbers(field(text, "\nGroups:\t"), status->extra_groups, MOST_GROUPS);
  status->permitted = hexadecimal(field(text, "\nCapPrm:\t"));
  status->effective = hexadecimal(field(text, "\nCapEff:\t"));
  return true;
}

static long open_file(long folder, const char *path) {
  return SYSTEM(SYS_openat, folder, path, O_RDONLY | O_CLOEXEC);
}

/* The oldest of the program's threads stands for all. False if none is to be seen. */
static bool find_program(long folder) {
  long length = 0;
  struct dirent64 entries[2] = {0};
  bool found = false;
  while (!found && (length = SYSTEM(SYS_getdents64, folder, entries, sizeof entries)) > 0)
    for (long at = 0; !found && at < length;) {
      const struct dirent64 *entry = (const void *)((const char *)entries + at);
      char path[32] = {0};
      text_append(path, text_append(path, 0, sizeof path, entry->d_name), sizeof path, "/status");
      SYSTEM(SYS_close, program_file);
      program_file = open_file(folder, path);
      found = read_status(program_file, &program) && !program.is_runtime;
      at += entry->d_reclen;
    }
  if (!found) {
    SYSTEM(SYS_close, program_file);
    program_file = -1;
  }
  return found;
}

static bool same(const uint32_t *one, const uint32_t *other, uint32_t count) {
  while (count && one[count - 1] == other[count - 1])
    count--;
  return !count;
}

static bool same_extra_groups(void) {
  return own.extra_count == program.extra_count &&
         same(own.extra_groups, program.extra_groups, own.extra_count);
}

static bool has_followed(void) {
  return same(own.users, program.users, IDS) && same(own.groups, program.groups, IDS) &&
         same_extra_groups() && !(own.permitted & ~program.permitted) &&
         own.effective == (own.permitted & program.effective);
}

static void set_capabilities(uint64_t permitted, uint64_t effective) {
  struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
  struct __user_cap_data_struct halves[2] = {
      {.permitted = (uint32_t)permitted, .effective = (uint32_t)effective},
      {.permitted = (uint32_t)(permitted >> 32), .effective = (uint32_t)(effective >> 32)}};
  SYSTEM(SYS_capset, &header, halves);
}

static void copy_program(void) {
  /* A change of user resets this for the whole process, and the program may have set it since. */
  long dumpable = SYSTEM(SYS_prctl, PR_GET_DUMPABLE);
  SYSTEM(SYS_prctl, PR_SET_KEEPCAPS, 1);
  set_capabilities(own.permitted, own.permitted);
  if (!same_extra_groups())
    SYSTEM(SYS_setgroups, program.extra_count, program.extra_groups);
  if (!same(own.groups, program.groups, IDS))
    SYSTEM(SYS_setresgid, program.groups[REAL], program.groups[EFFECTIVE], program.groups[SAVED]);
  if (!same(own.users, program.users, IDS))
    SYSTEM(SYS_setresuid, program.users[REAL], program.users[EFFECTIVE], program.users[SAVED]);
  if (SYSTEM(SYS_prctl, PR_GET_DUMPABLE) != dumpable)
    SYSTEM(SYS_prctl, PR_SET_DUMPABLE, dumpable);
  set_capabilities(own.permitted & program.permitted, own.permitted & program.effective);
}

/* With no capability, a thread can still choose among its three ids. */
static bool has_choices(void) {
  return own.permitted || !same(own.users, own.users + 1, IDS - 1) ||
         !same(own.groups, own.groups + 1, IDS - 1);
}

static void close_files(void) {
  SYSTEM(SYS_close, own_file);
  SYSTEM(SYS_close, program_file);
}

void privileges_start(void) {
  own_file = open_file(AT_FDCWD, "/proc/thread-self/status");
  program_file = open_file(AT_FDCWD, "/proc/self/status");
  held = read_status(own_file, &own) ? has_choices() : thread_capabilities(0);
  first_filters = own.filters;
  if (!held)
    close_files();
}

bool privileges_held(void) { return held; }

/* All that can be told without /proc. A seteuid shows only in the capabilities in effect. */
static bool has_no_more_than_first_thread(void) {
  long first = SYSTEM(SYS_getpid);
  return !(thread_capabilities(0) & ~thread_capabilities(first)) &&
         !(thread_capabilities_in_effect(0) & ~thread_capabilities_in_effect(first));
}

bool privileges_follow(void) {
  if (!held)
    return true;
  if (!read_status(own_file, &own))
    return has_no_more_than_first_thread();
  if (!read_status(program_file, &program)) {
    long folder = open_file(AT_FDCWD, "/proc/self/task");
    bool found = find_program(folder);
    SYSTEM(SYS_close, folder);
    if (!found)
      return folder >= 0 && has_no_more_than_first_thread();
  }
  if (!has_followed()) {
    /* The program may be in the midst of its changes, and a status is not read in one instant. Old
     * ids with new capabilities would leave this thread unable to follow. */
    uint64_t permitted = program.permitted;
    sleep_ns(SETTLING_NS);
    if (!read_status(program_file, &program) || program.permitted != permitted)
      return true;
    /* A filter for all threads, set once root is dropped, is likely to kill on these calls. */
    if (own.filters != first_filters)
      return false;
    copy_program();
    if (!read_status(own_file, &own) || !has_followed())
      return false;
  }
  held = has_choices();
  if (!held)
    close_files();
  return true;
}
