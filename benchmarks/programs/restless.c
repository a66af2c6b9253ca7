/* Programs for benchmarks/stress_attach.py, which are hard to attach to. Each aborts if it notices
 * anything, and counts its rounds in a shared file. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define FN __attribute__((noinline))

enum order { WORK, SETTLE, QUIT };
static volatile struct {
  long rounds, order;
} *shared;
static char **arguments;
static long lifetime_ms, began_ms;
static volatile sig_atomic_t rung;

FN long leaf(long x) {
  __asm__ volatile("");
  return 3 * x + 1;
}

FN long root(long x) { return leaf(x + 1) - leaf(x); }

static void check(int holds) {
  if (!holds)
    abort();
}

static long now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void ring(int number) { rung = 1; }

/* An EINTR that is lost leaves it waiting for good. */
static void take_signal(int events) {
  sigset_t none;
  sigemptyset(&none);
  rung = 0;
  setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 1500}, NULL);
  struct epoll_event event;
  check(epoll_pwait(events, &event, 1, -1, &none) == -1 && errno == EINTR && rung);
}

static void fork_child(void) {
  pid_t child = fork();
  if (!child)
    _exit(root(1) != 3);
  int status = 1;
  check(waitpid(child, &status, 0) == child && !status);
}

static void load_plugin(void) {
  void *plugin = dlopen("./restless.so", RTLD_NOW);
  check(plugin && ((long (*)(long))dlsym(plugin, "leaf"))(1) == 4);
  dlclose(plugin);
}

static int is(const char *habit) { return !strcmp(arguments[1], habit); }

static void *work(void *unused) {
  for (int events = epoll_create1(EPOLL_CLOEXEC); shared->order != QUIT; shared->rounds++) {
    check(root(shared->rounds) == 3);
    int is_due = shared->order == WORK && now_ms() > began_ms + lifetime_ms;
    if (is("exec") && is_due)
      check(execv(arguments[0], arguments) == 0);
    if (is("end") && is_due)
      break;
    if (is("fork"))
      fork_child();
    if (is("plugins"))
      load_plugin();
    if (is("signals"))
      take_signal(events);
    else
      check(usleep(500) == 0);
  }
  exit(0);
}

static void *stand_by(void *unused) {
  for (;;)
    check(root(2) == 3 && usleep(1000) == 0);
}

/* HABIT LIFETIME_MS THREADS: with more than one thread, the last has the habit. */
int main(int count, char **words) {
  arguments = words, lifetime_ms = atol(words[2]), began_ms = now_ms();
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED,
                open("shared", O_RDWR | O_CLOEXEC), 0);
  sigset_t alarm;
  sigemptyset(&alarm);
  sigaddset(&alarm, SIGALRM);
  sigprocmask(SIG_BLOCK, &alarm, NULL);
  signal(SIGALRM, ring);
  pthread_t thread;
  for (int left = atoi(words[3]) - 1; left > 0; left--)
    check(!pthread_create(&thread, NULL, left == 1 ? work : stand_by, NULL));
  (atoi(words[3]) == 1 ? work : stand_by)(NULL);
}
