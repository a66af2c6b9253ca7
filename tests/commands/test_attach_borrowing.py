"""The thread that `attach` borrows goes on as if nothing had happened."""

import pytest
from attaching import START, attach, start

BLOCKED = {
    "epoll_wait": "epoll_event event = {EPOLLIN}; int all = epoll_create(1);"
    "epoll_ctl(all, EPOLL_CTL_ADD, 0, &event); ok = epoll_wait(all, &event, 1, -1) == 1;",
    "poll": "pollfd input = {0, POLLIN}; ok = poll(&input, 1, 600000) == 1;",
    "read": "char letter; ok = read(0, &letter, 1) == 1;",
    "select": "fd_set set = {1}; timeval limit = {600}; ok = select(1, &set, 0, 0, &limit) == 1;",
    "sigtimedwait": "sigset_t set = {}; sigaddset(&set, SIGIO); sigprocmask(SIG_BLOCK, &set, 0);"
    "fcntl(0, F_SETOWN, getpid()); fcntl(0, F_SETFL, O_ASYNC); ok = sigwaitinfo(&set, 0) == SIGIO;",
}


@pytest.mark.parametrize("call", BLOCKED)
def test_a_blocked_system_call_sees_no_failure(bench, call):
    program = bench.build(f"""{START}
        #include <poll.h>
        #include <sys/epoll.h>
        int main() {{
          bool ok;
          say("ready");
          errno = 77;
          {BLOCKED[call]}
          root();
          return ok && errno == 77 ? 0 : 1;
        }}""")
    process = start(bench, program)
    for _ in range(2):
        assert attach(bench, process.pid, "--duration", "1ms").warns("never called")
    process.communicate("\n")
    assert process.returncode == 0


def test_a_busy_thread_keeps_its_registers_and_its_heap(bench):
    program = bench.build(f"""{START}
        #include <math.h>
        FN double work(int seed) {{
          double sum = 0;
          for (int i = 0; i < 2000; i++) {{
            void *volatile block = malloc(16 + i * 8);
            for (int j = 0; j < 20; j++) sum = sum * 0.5 + sqrt(seed + i + j);
            free(block);
          }}
          root();
          return sum;
        }}
        int main() {{
          volatile int seed = 3;
          double expected = work(seed);
          say("ready");
          while (work(seed) == expected) continue;
          return 1;
        }}""")
    process = start(bench, program)
    for _ in range(3):
        assert attach(bench, process.pid, count=5).paths == {"root": 5, "root;leaf": 10}
    assert process.poll() is None


def test_a_thread_that_sleeps_holding_the_allocators_lock(bench):
    program = bench.build(f"""{START}
        extern "C" void *__libc_calloc(size_t, size_t);
        pthread_mutex_t heap = PTHREAD_MUTEX_INITIALIZER;
        NO_SLEDS void *calloc(size_t count, size_t size) {{
          pthread_mutex_lock(&heap);
          void *block = __libc_calloc(count, size);
          pthread_mutex_unlock(&heap);
          return block;
        }}
        INLINE bool runtime_is_waiting() {{ return *(volatile int *)&heap == 2; }}
        int main() {{
          pthread_mutex_lock(&heap);
          say("ready");
          EVENTUALLY(runtime_is_waiting());
          pthread_mutex_unlock(&heap);
          serve(0);
        }}""")
    assert attach(bench, start(bench, program).pid).paths["root"] == 50


@pytest.mark.parametrize("locks", [0, 1])
def test_a_busy_program_with_an_allocator_of_its_own(bench, locks):
    program = bench.build(f"""{START}
        volatile int inside;
        alignas(64) char heap[1 << 20];
        size_t used;
        static __attribute__((noinline, xray_never_instrument)) void *carve(size_t size) {{
          while (__atomic_exchange_n(&inside, 1, __ATOMIC_ACQUIRE))
            if (!{locks}) abort();
          for (int i = 0; i < 300; i++) GO_ON;
          void *block = heap + used;
          used += (size + 63) / 64 * 64;
          __atomic_store_n(&inside, 0, __ATOMIC_RELEASE);
          return block;
        }}
        NO_SLEDS void *malloc(size_t size) {{ return carve(size); }}
        NO_SLEDS void *calloc(size_t count, size_t size) {{ return carve(count * size); }}
        NO_SLEDS void *realloc(void *old, size_t size) {{
          return old ? memmove(carve(size), old, size) : carve(size);
        }}
        NO_SLEDS void free(void *) {{}}
        void *(*volatile allocate)(size_t) = malloc;
        int main() {{
          for (say("ready");; root()) allocate(0);
        }}""")
    process = start(bench, program)
    for _ in range(2):
        assert attach(bench, process.pid).paths["root"] == 50
    assert process.poll() is None


def test_a_thread_on_a_tiny_stack_keeps_it_and_its_errno(bench):
    program = bench.build(
        f"""{START}
        ucontext_t fiber;
        NO_SLEDS void wait_for_a_line() {{
          char letter;
          errno = 77;
          _exit(read(0, &letter, 1) == 1 && errno == 77 ? 0 : 1);
        }}
        int main() {{
          char *pages = (char *)mmap(0, 8192, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
          mprotect(pages, 4096, PROT_NONE);
          getcontext(&fiber);
          fiber.uc_stack = {{pages + 4096, 0, 1024}};
          makecontext(&fiber, wait_for_a_line, 0);
          root(), say("ready");
          setcontext(&fiber);
        }}""",
        "-Wl,-z,now",
    )
    process = start(bench, program)
    attach(bench, process.pid, "--duration", "1ms")
    process.communicate("\n")
    assert process.returncode == 0


def test_threads_that_hold_the_loaders_lock_and_a_dlopen_that_refuses(bench):
    bench.build(
        "__attribute__((constructor)) static void slow() { usleep(2000); }\nLEAF(plugged)",
        "-shared",
        "-fPIC",
        name="plugin.so",
    )
    program = bench.build(f"""{START}
        NO_SLEDS void *dlopen(const char *, int) {{ abort(); }}
        int main() {{
          auto load = (void *(*)(const char *, int))dlsym(RTLD_NEXT, "dlopen");
          say("ready");
          for (;; usleep(500)) {{
            void *plugin = load("./plugin.so", RTLD_NOW);
            root();
            ((void (*)())dlsym(plugin, "plugged"))();
            dlclose(plugin);
          }}
        }}""")
    process = start(bench, program)
    for _ in range(3):
        assert attach(bench, process.pid, count=20).paths == {"root": 20, "root;leaf": 40}
    assert process.poll() is None
