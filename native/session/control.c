/* It is a thread of libc's, since it calls into the loader. It has descriptors of its own, so the
 * program's are left as they are. deepprof reaches them through /proc, which the kernel allows only
 * to the process's own user and to root. */
#include "session/control.h"

#include <fcntl.h>
#include <linux/close_range.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/prctl.h>

#include "base/channel.h"
#include "base/glibc.h"
#include "base/system.h"
#include "base/threads.h"
#include "session/handover.h"
#include "session/privileges.h"
#include "session/session.h"

#define CONTROL DP_CONTROL_DESCRIPTOR
/* A program that drops privileges mostly does so at once. */
#define FIRST_NAP_NS NS_PER_MS
#define LOOK_NS (100 * NS_PER_MS)
#define DORMANT_LOOK_NS (500 * NS_PER_MS)
#define FIRST_WAIT_NS (5 * NS_PER_SECOND)
#define STARTING_NS (900 * NS_PER_MS)
#define SIGSETXID 33

static uint32_t serving; /* the pid of the process that has the thread */
/* Under a dormant runtime: the word that holds the pid until the first thread ends. */
static uint32_t *first_thread;
static uint32_t is_starting; /* a futex */

/* A program ends when the last thread that libc counts does, which then runs the exit handlers.
 * False if none is left. */
static bool count_thread(int change) {
  unsigned *threads = glibc_thread_count();
  /* Sequentially consistent, as libc's own are. */
  return !threads || __atomic_add_fetch(threads, (unsigned)change, __ATOMIC_SEQ_CST);
}

static long private_file(const char *name) {
  long file = SYSTEM(SYS_memfd_create, name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
  SYSTEM(SYS_fchmod, file, 0600);
  return file;
}

static struct dp_control *open_control(bool dormant) {
  if (SYSTEM(SYS_close_range, 0, UINT32_MAX, CLOSE_RANGE_UNSHARE) < 0)
    return NULL;
  /* What is written to stdout or stderr from this thread must not land in a file of ours. A folder
   * would do as well as these, but lead out of a later chroot. */
  for (int i = 0; i <= 2; i++)
    SYSTEM(SYS_fcntl, private_file("deepprof-nothing"), F_ADD_SEALS, F_SEAL_GROW);
  long file = private_file("deepprof-control");
  if (file < 0 || SYSTEM(SYS_ftruncate, file, sizeof(struct dp_control)) < 0)
    return NULL;
  SYSTEM(SYS_fcntl, file, F_ADD_SEALS, F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW);
  long at = SYSTEM(SYS_mmap, 0, DP_PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file);
  if (at < 0)
    return NULL;
  SYSTEM(SYS_madvise, at, DP_PAGE, MADV_DONTFORK);
  *(struct dp_control *)at = (struct dp_control){.version = DP_LAYOUT_VERSION, .dormant = dormant};
  SYSTEM(SYS_fcntl, file, F_DUPFD_CLOEXEC, CONTROL);
  SYSTEM(SYS_close, file);
  return (struct dp_control *)at;
}

static bool has_controller(void) {
  bool vacant = SYSTEM(SYS_flock, CONTROL, LOCK_EX | LOCK_NB) == 0;
  SYSTEM(SYS_flock, CONTROL, LOCK_UN);
  return !vacant;
}

/* `file` is the one that was last opened for the shared memory or its socket, or negative. */
static long carry_out(struct dp_control *control, uint32_t request, long *file) {
  if (request == DP_REQUEST_REPATCH)
    return session_repatch();
  if (request == DP_REQUEST_FOLLOW)
    return session_follow_children();
  long result = request == DP_REQUEST_START     ? session_start(*file)
                : request == DP_REQUEST_RECEIVE ? handover_receive(*file)
                                                : session_end();
  SYSTEM(SYS_close, *file);
  *file = request == DP_REQUEST_RECEIVE ? result : -1;
  control->process_at = channel_process_at();
  if (request == DP_REQUEST_CONNECT && result == 0)
    result = *file = handover_connect(control);
  if (request == DP_REQUEST_OPEN && result == 0)
    result = *file = private_file("deepprof");
  return result;
}

/* It takes no system call but futex, since a dormant thread may be under any seccomp filter. This
 * only compares the word, whose memory may have gone with its thread. */
static bool first_thread_lives(uint32_t pid) {
  return first_thread &&
         SYSTEM(SYS_futex, first_thread, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0, &serving, pid) == 0;
}

static void answer_requests(struct dp_control *control, bool dormant, uint32_t pid) {
  uint64_t patient_until = monotonic_ns() + FIRST_WAIT_NS;
  long file = -1, nap = FIRST_NAP_NS;
  for (uint32_t answered = 0, engaged = false;;) {
    if (!first_thread_lives(pid))
      threads_end_if_only_ours();
    if (!privileges_follow()) {
      control->gave_up = true;
      if (engaged)
        carry_out(control, DP_REQUEST_STOP, &file);
      return;
    }
    /* Acquire: pairs with deepprof's writing the request before its number. */
    uint32_t asked = __atomic_load_n(&control->asked, __ATOMIC_ACQUIRE);
    if (asked != answered) {
      uint32_t request = control->request;
      long result = carry_out(control, request, &file);
      control->result = (int32_t)result;
      /* Release: pairs with deepprof's reading this before the result. */
      __atomic_store_n(&control->answered, answered = asked, __ATOMIC_RELEASE);
      futex_wake(&control->answered);
      engaged = request != DP_REQUEST_STOP;
      patient_until = 0;
    } else if (engaged && !has_controller()) {
      carry_out(control, DP_REQUEST_STOP, &file);
      engaged = false;
    } else if (engaged || (dormant ? privileges_held() : monotonic_ns() < patient_until)) {
      futex_wait(&control->asked, asked, nap);
      nap = 2 * nap < LOOK_NS ? 2 * nap : LOOK_NS;
    } else if (dormant) {
      futex_wait(&control->asked, asked, DORMANT_LOOK_NS);
    } else {
      return;
    }
  }
}

static void note_started(void) {
  __atomic_store_n(&is_starting, false, __ATOMIC_RELAXED);
  futex_wake(&is_starting);
}

/* The body of the thread. Unless it is `dormant`, it ends with the first recording. */
__attribute__((visibility("default"))) void *deepprof_serve(void *dormant) {
  uint32_t pid = (uint32_t)SYSTEM(SYS_getpid);
  if (!dormant)
    pthread_detach(pthread_self());
  glibc_exempt_from_setuid(pthread_self());
  /* Acquire and release: one such thread hands the runtime's state on to the next. */
  if (__atomic_exchange_n(&serving, pid, __ATOMIC_ACQUIRE) == pid) {
    count_thread(dormant != NULL);
    note_started();
    return NULL;
  }
  SYSTEM(SYS_prctl, PR_SET_NAME, "deepprof-attach");
  struct dp_control *control = dormant || count_thread(-1) ? open_control(dormant) : NULL;
  if (control)
    privileges_start();
  note_started();
  if (control) {
    threads_count_ours(1);
    answer_requests(control, dormant, pid);
    threads_count_ours(-1);
    SYSTEM(SYS_munmap, control, DP_PAGE);
  }
  SYSTEM(SYS_close, CONTROL);
  count_thread(1);
  __atomic_store_n(&serving, 0, __ATOMIC_RELEASE);
  return NULL;
}

static void start_dormant_thread(void) {
  uint64_t all = ~(1ULL << (SIGSETXID - 1)), mask = 0;
  SYSTEM(SYS_rt_sigprocmask, SIG_SETMASK, &all, &mask, sizeof all);
  pthread_t thread = 0;
  int saved = errno;
  first_thread = glibc_thread_id(pthread_self());
  is_starting = true;
  if (pthread_create(&thread, NULL, deepprof_serve, &serving) == 0) {
    /* Here, since the program may end or change its user before the new thread has run. */
    count_thread(-1);
    glibc_exempt_from_setuid(thread);
    /* The program's next step may be a chroot or a seccomp filter. */
    futex_wait(&is_starting, true, STARTING_NS);
  }
  errno = saved;
  signals_restore(mask);
}

void control_lie_dormant(void) {
  if (!glibc_thread_count())
    return; /* the thread would keep the program from ending */
  start_dormant_thread();
  pthread_atfork(NULL, NULL, start_dormant_thread);
}
