// What the test programs share.
#pragma once

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#ifdef __clang__
#define KEEP __attribute__((noinline))
#else
#define KEEP __attribute__((noipa))
#endif
#define FN extern "C" KEEP
#ifdef __clang__
#define NO_SLEDS extern "C" __attribute__((noinline, xray_never_instrument, no_instrument_function))
#else
#define NO_SLEDS extern "C" __attribute__((noipa, no_instrument_function))
#endif
#define INLINE static inline __attribute__((always_inline))
// After a call, it keeps that from becoming a tail call.
#define GO_ON asm volatile("" ::: "memory")
#define LEAF(name)                                                                                 \
  FN void name() { GO_ON; }

// Whether the function's entry sled has been switched on.
#define IS_ON(function) (*(volatile unsigned char *)(void *)function != 0xeb)
// The same without taking its address, by which any root could reach it.
#define IS_REACHED(function)                                                                       \
  ({                                                                                               \
    unsigned char first;                                                                           \
    asm volatile("movb " #function "(%%rip), %0" : "=q"(first));                                   \
    first != 0xeb;                                                                                 \
  })

INLINE long now_ns() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000L + time.tv_nsec;
}

// Tells the test where the program has got to, and waits for its answer.
INLINE void rendezvous(const char *where) {
  printf("%s %d\n", where, getpid());
  fflush(stdout);
  for (char letter; read(0, &letter, 1) == 1 && letter != '\n';)
    continue;
}

// Waits for up to a minute for something that must happen, and says whether it did.
#define EVENTUALLY(condition)                                                                      \
  ({                                                                                               \
    for (int naps = 0; naps < 60000 && !(condition); naps++)                                       \
      usleep(1000);                                                                                \
    !!(condition);                                                                                 \
  })
