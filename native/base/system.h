/* System calls, made directly: libc's wrappers set errno, are cancellation points, use vector
 * registers, and may have been replaced by functions of the program that have sleds. */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>

#include "arch.h"

#ifndef LINKED_STATICALLY
#define LINKED_STATICALLY 0 /* 1 in libdeepprof.a */
#endif

#define NS_PER_SECOND 1000000000L
#define STACK_NEEDED 3328
#define THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))
#define CACHE_LINE 64
#define NS_PER_MS 1000000L

#define SYSTEM_PADDED(number, a, b, c, d, e, f, ...)                                               \
  arch_syscall(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
/* SYSTEM(SYS_name, arguments...) gives the result, or a negative errno. */
#define SYSTEM(...) SYSTEM_PADDED(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)

static inline uint64_t round_up(uint64_t value, uint64_t unit) {
  return (value + unit - 1) / unit * unit;
}

static inline void *map_private(size_t bytes) {
  long at = SYSTEM(SYS_mmap, 0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
  return at < 0 ? NULL : (void *)at;
}

/* Before anything that may block signals: a program that recovers from stack overflows has to get
 * the fault while it can handle it. */
static inline void touch_stack(void) {
  (void)*((volatile char *)__builtin_frame_address(0) - STACK_NEEDED);
}

/* Returns the mask to give to signals_restore. */
static inline uint64_t signals_block(void) {
  uint64_t all = UINT64_MAX, before = 0;
  SYSTEM(SYS_rt_sigprocmask, SIG_SETMASK, &all, &before, sizeof all);
  return before;
}

static inline void signals_restore(uint64_t mask) {
  SYSTEM(SYS_rt_sigprocmask, SIG_SETMASK, &mask, 0, sizeof mask);
}

/* Whether 8 bytes can be read. The kernel copies the set in before it rejects the bad `how`, and
 * unlike process_vm_readv this call passes every seccomp filter. */
static inline bool readable(uintptr_t address) {
  return address && SYSTEM(SYS_rt_sigprocmask, -1, address, 0, sizeof(uint64_t)) == -EINVAL;
}

/* Neither this nor `readable` holds if that call is refused after all. */
static inline bool unreadable(uintptr_t address) {
  return !address || SYSTEM(SYS_rt_sigprocmask, -1, address, 0, sizeof(uint64_t)) == -EFAULT;
}

static inline uint64_t monotonic_ns(void) {
  struct timespec now = {0};
  SYSTEM(SYS_clock_gettime, CLOCK_MONOTONIC, &now);
  return (uint64_t)(now.tv_sec * NS_PER_SECOND + now.tv_nsec);
}

/* For less than a second. A seccomp filter is far likelier to allow futex than nanosleep. */
static inline void sleep_ns(long ns) {
  uint32_t never_woken = 0;
  SYSTEM(SYS_futex, &never_woken, FUTEX_WAIT_PRIVATE, 0, &(struct timespec){.tv_nsec = ns});
}

/* 0 if it cannot be told. */
static inline long file_bytes(long file) {
  struct stat facts = {0};
  SYSTEM(SYS_newfstatat, file, "", &facts, AT_EMPTY_PATH);
  return facts.st_size;
}

/* As much as there is room for. Gives the new length. */
static inline size_t text_append(char *text, size_t length, size_t room, const char *more) {
  while (*more && length + 1 < room)
    text[length++] = *more++;
  text[length] = 0;
  return length;
}

/* What follows `prefix` in the text, or NULL. */
static inline const char *text_after(const char *text, const char *prefix) {
  while (*prefix && *prefix == *text)
    prefix++, text++;
  return *prefix ? NULL : text;
}

/* For what is rarely wanted, with signals blocked. The word holds the pid, so that it is free in a
 * forked child. */
static inline void slow_lock(uint32_t *word) {
  uint32_t pid = (uint32_t)SYSTEM(SYS_getpid);
  /* Acquire: pairs with slow_unlock. */
  while (__atomic_exchange_n(word, pid, __ATOMIC_ACQUIRE) == pid)
    sleep_ns(NS_PER_MS / 10);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the builtin writes to it */
static inline void slow_unlock(uint32_t *word) { __atomic_store_n(word, 0, __ATOMIC_RELEASE); }

/* Sleeps while *word == value, for less than a second. */
static inline void futex_wait(uint32_t *word, uint32_t value, long ns) {
  struct timespec timeout = {.tv_nsec = ns};
  SYSTEM(SYS_futex, word, FUTEX_WAIT, value, &timeout);
}

static inline void futex_wake(uint32_t *word) { SYSTEM(SYS_futex, word, FUTEX_WAKE, INT32_MAX); }

/* For work that is in no function's time. deepprof samples the rest to learn what the hooks cost.
 */
#define OFF_THE_CLOCK __attribute__((section("deepprof_off_the_clock"), noinline))

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define INLINED static inline __attribute__((always_inline))
#define FLATTENED __attribute__((flatten, noinline)) /* with all that it calls, but the next */
#define NOT_INLINED __attribute__((noinline))

/* Orders this thread's accesses as its own signal handlers see them. */
#define SIGNAL_FENCE() __atomic_signal_fence(__ATOMIC_SEQ_CST)
