"""More programs of the kinds in cases/: each has control flow that hides a call's end."""

import pytest
from case_checks import check_case
from harness import SLEDS

# With these, no PLT entry tells the runtime of an exception or a longjmp.
UNANNOUNCED = ["-static-libstdc++", "-static-libgcc", "-fno-plt"]


@pytest.mark.parametrize(
    "case", ["04_exception_caught", "05_exception_escapes", "06_longjmp", "23_stale_frames"]
)
def test_cases_with_a_static_cxx_runtime(bench, case):
    check_case(bench, case, UNANNOUNCED)


@pytest.mark.parametrize(
    "case", ["02_root_recursion", "06_longjmp", "09_signal", "22_tail_to_libc"]
)
def test_cases_without_unwind_tables(bench, case):
    check_case(bench, case, ["-fno-exceptions", "-fno-asynchronous-unwind-tables", "-fno-plt"])


def test_callback_below_dead_frames_that_are_still_intact(bench):
    program = bench.build(
        """
        LEAF(leaf)
        FN void thrower() { leaf(); throw 1; }
        FN void root() { thrower(); GO_ON; }
        NO_SLEDS void spacer() { char room[20000]; asm volatile("" :: "m"(room)); root(); GO_ON; }
        NO_SLEDS void caller() { char room[60000]; asm volatile("" :: "m"(room)); leaf(); GO_ON; }
        int main() { try { spacer(); } catch (int) {} caller(); }""",
        *UNANNOUNCED,
    )
    assert bench.profile(program).paths == {"root": 1, "root;thrower": 1, "root;thrower;leaf": 1}


def test_tail_calls_into_and_out_of_code_without_sleds(bench):
    program = bench.build("""
        LEAF(far) LEAF(sibling) LEAF(called_back)
        NO_SLEDS void hop() { far(); }
        NO_SLEDS void plain() { GO_ON; }
        NO_SLEDS void calls_back() { called_back(); GO_ON; }
        FN void via_hop() { hop(); }
        FN void via_plain() { plain(); }
        FN int compare(const void *, const void *) { GO_ON; return 0; }
        FN void sorts() { static int pair[2]; qsort(pair, 2, sizeof(int), compare); }
        static void (*volatile table[])() = {
            via_hop, far, via_plain, sibling, via_plain, calls_back, sorts, calls_back};
        FN void root(int count) { _Pragma("nounroll") for (int i = 0; i < count; i++) table[i](); }
        int main(int one, char **) { root(8 * one); }""")
    assert bench.profile(program).paths == {
        "root": 1,
        "root;via_hop": 1,
        "root;via_hop;far": 1,
        "root;far": 1,
        "root;via_plain": 2,
        "root;sibling": 1,
        "root;called_back": 2,
        "root;sorts": 1,
        "root;sorts;compare": 1,
    }


def test_a_root_that_ends_in_unknown_code_is_entered_afresh(bench):
    program = bench.build("""
        FN void root(int i) { printf("%d\\n", i); }
        static void (*volatile pointer)(int) = root;
        static volatile int turn;
        int main() { while (turn < 5) { pointer(turn); turn = turn + 1; } }""")
    report = bench.profile(program)
    assert report.paths == {"root": 5}
    assert report.warns("5 invocations ended unseen")


def test_exception_through_a_tail_call_that_was_made_a_call(bench):
    program = bench.build("""
        #include <new>
        FN void *allocate(size_t bytes) { return operator new(bytes); }
        LEAF(recover)
        static void *volatile kept;
        FN void root() {
          try { kept = allocate(1UL << 60); } catch (std::bad_alloc &) { recover(); }
        }
        int main() { root(); root(); puts("alive"); }""")
    assert bench.profile(program).paths == {"root": 2, "root;allocate": 2, "root;recover": 2}


def test_endless_tail_calls_take_no_stack(bench):
    program = bench.build("""
        FN long pong(long);
        FN long ping(long n) { GO_ON; if (!n) return 7; [[clang::musttail]] return pong(n - 1); }
        FN long pong(long n) { [[clang::musttail]] return ping(n); }
        LEAF(after)
        FN void root() { printf("%ld\\n", ping(2000000)); after(); GO_ON; }
        int main() { root(); }""")
    report = bench.profile(program)
    assert (report.calls["ping"], report.calls["pong"]) == (2_000_001, 2_000_000)
    assert report.paths["root;after"] == 1
    assert report.warns("over 250,000 deep")


def test_callee_that_pops_its_own_arguments(bench):
    program = bench.build("""
        LEAF(leaf)
        KEEP __attribute__((swiftasynccall)) void pops(long, long, long, long, long, long, long g,
                                                       long h) { if (g + h) leaf(); GO_ON; }
        #define POPS pops(n, n, n, n, n, n, n, n)
        FN void root(long n) { POPS; leaf(); POPS; GO_ON; }
        int main(int one, char **) { root(one); }""")
    paths = {"root": 1, "root;pops": 2, "root;pops;leaf": 2, "root;leaf": 1}
    assert bench.profile(program).paths == paths


@pytest.mark.parametrize("how", ["DEFERRED", "ASYNCHRONOUS"])
def test_cancelled_threads(bench, how):
    program = bench.build(f"""
        static volatile int ready;
        LEAF(busy)
        FN void wait_here() {{ ready = 1; for (;;) {{ busy(); pthread_testcancel(); }} }}
        FN void root() {{ wait_here(); GO_ON; }}
        NO_SLEDS void *work(void *) {{
          pthread_setcanceltype(PTHREAD_CANCEL_{how}, 0);
          return root(), nullptr;
        }}
        int main() {{
          for (int i = 0; i < 50; i++) {{
            pthread_t thread;
            ready = 0;
            pthread_create(&thread, 0, work, 0);
            while (!ready) usleep(100);
            pthread_cancel(thread);
            pthread_join(thread, 0);
          }}
          printf("%d\\n", EVENTUALLY(!IS_ON(busy)));
        }}""")
    report = bench.profile(program)
    assert report.paths.keys() == {"root", "root;wait_here", "root;wait_here;busy"}
    assert report.paths["root;wait_here"] == 50
    assert report["open_calls"] == []


FIBERS = """
static ucontext_t home, fibers[3];
static int current;
LEAF(leaf) LEAF(unrelated)
FN void yield() { swapcontext(&fibers[current], &home); GO_ON; }
INLINE void prepare(int i, void (*body)(), char *stack) {
  getcontext(&fibers[i]);
  fibers[i].uc_stack = {stack, 0, 1 << 16};
  fibers[i].uc_link = &home;
  makecontext(&fibers[i], body, 0);
}
"""


@pytest.mark.parametrize("stack", ["char stack[1 << 16]", "static char stack[1 << 16]"])
def test_a_fiber_hangs_under_whichever_call_resumes_it(bench, stack):
    program = bench.build(f"""{FIBERS}
        FN void fiber() {{ for (;;) {{ leaf(); yield(); }} }}
        FN void first() {{ swapcontext(&home, &fibers[0]); GO_ON; }}
        FN void second() {{ swapcontext(&home, &fibers[0]); GO_ON; }}
        FN void root() {{ first(); second(); unrelated(); GO_ON; }}
        int main() {{ {stack}; prepare(0, fiber, stack); root(); root(); }}""")
    paths = bench.profile(program).paths
    assert paths["root;first;fiber"] == 1
    assert paths["root;first;fiber;leaf"] == paths["root;second;fiber;leaf"] == 2
    assert paths["root;unrelated"] == 2


def test_roots_on_fibers_that_a_scheduler_interleaves(bench):
    program = bench.build(f"""{FIBERS}
        FN void root() {{ leaf(); yield(); leaf(); yield(); leaf(); GO_ON; }}
        FN void fiber() {{ unrelated(); root(); unrelated(); root(); GO_ON; }}
        int main() {{
          for (int i = 0; i < 3; i++) prepare(i, fiber, (char *)malloc(1 << 16));
          for (int round = 0; round < 5; round++)
            for (current = 0; current < 3; current++) swapcontext(&home, &fibers[current]);
          printf("%d\\n", EVENTUALLY(!IS_ON(leaf)));
        }}""")
    report = bench.profile(program)
    assert report.paths == {"root": 6, "root;leaf": 18, "root;yield": 12}
    assert report.warns("6 invocations left the thread on a fiber")


def test_fibers_with_a_switch_of_their_own_whose_stacks_are_unmapped(bench):
    program = bench.build(r"""
        asm(".text; switch_to: push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15;"
            "mov %rsp, (%rdi); mov %rsi, %rsp;"
            "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");
        extern "C" void switch_to(void **from, void *to);
        static void *home, *away;
        LEAF(leaf) LEAF(after)
        FN void yield() { switch_to(&away, home); GO_ON; }
        FN void fiber() { for (;;) { leaf(); yield(); } }
        FN void resume() { switch_to(&home, away); GO_ON; }
        FN void root() {
          for (int i = 0; i < 3; i++) {
            void **stack = (void **)mmap(0, 1 << 16, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            stack[8190] = (void *)fiber;
            away = stack + 8184;
            resume();
            switch_to(&home, away);
            munmap(stack, 1 << 16);
            after();
          }
        }
        int main() { root(); }
    """)
    report = bench.profile(program)
    assert report.paths["root;after"] == report.paths["root;resume;fiber"] == 3
    assert report.paths["root;resume;fiber;leaf"] == report.paths["root;fiber;leaf"] == 3


def test_roots_before_and_after_main(bench):
    library = """
        LEAF(leaf)
        FN void root() { leaf(); GO_ON; }
        __attribute__((constructor)) static void first() { root(); }
        __attribute__((destructor)) static void last() { root(); }"""
    bench.build(library, "-shared", "-fPIC", name="libearly.so")
    program = bench.build(
        """extern "C" void root();
        static struct Both { Both() { root(); } ~Both() { root(); } } global;
        static thread_local Both local;
        static pthread_key_t key;
        void *work(void *) {
          asm volatile("" :: "r"(&local));
          pthread_setspecific(key, &key);
          return 0;
        }
        int main() {
          pthread_key_create(&key, [](void *) { root(); });
          pthread_t thread;
          pthread_create(&thread, 0, work, 0);
          pthread_join(thread, 0);
          atexit(root);
        }""",
        *("-L.", "-learly", "-Wl,-rpath,$ORIGIN"),
    )
    assert bench.profile(program).paths == {"root": 8, "root;leaf": 8}


PLUGIN = """
LEAF(INNER)
FN void root() { INNER(); GO_ON; }
__attribute__((constructor)) static void loaded() { root(); }
"""


@pytest.mark.parametrize("host_sleds", [SLEDS, []])
def test_roots_in_plugins_that_take_turns_at_one_address(bench, host_sleds):
    for name in ("one", "two"):
        bench.build(PLUGIN, f"-DINNER={name}", "-shared", "-fPIC", name=f"{name}.so")
    program = bench.build(
        """int main() {
          for (int i = 0; i < 6; i++) {
            void *plugin = dlopen(i % 3 ? "./one.so" : "./two.so", RTLD_NOW);
            ((void (*)())dlsym(plugin, "root"))();
            dlclose(plugin);
          }
        }""",
        sleds=host_sleds,
    )
    assert bench.profile(program).paths == {"root": 12, "root;one": 8, "root;two": 4}


def test_unloading_while_another_thread_switches_the_sleds(bench):
    bench.build("LEAF(plugged)\n", "-shared", "-fPIC", name="plugin.so")
    program = bench.build("""
        static volatile bool done;
        LEAF(other)
        FN void root(void (*function)()) { function(); GO_ON; }
        void *toggle(void *) { while (!done) root(other); return 0; }
        int main() {
          pthread_t thread;
          pthread_create(&thread, 0, toggle, 0);
          for (int i = 0; i < 1000; i++) {
            void *plugin = dlopen("./plugin.so", RTLD_NOW);
            root((void (*)())dlsym(plugin, "plugged"));
            dlclose(plugin);
          }
          done = true;
          pthread_join(thread, 0);
        }""")
    assert bench.profile(program, options=["--linger", "0"]).paths["root;plugged"] == 1000


def test_every_command_copes_with_great_depth(bench):
    program = bench.build("""
        FN void odd(int);
        FN void even(int n) { if (n) odd(n - 1); GO_ON; }
        FN void odd(int n) { even(n - 1); GO_ON; }
        FN void root() { even(100000); GO_ON; }
        int main() { root(); }""")
    assert bench.profile(program).calls == {"root": 1, "even": 50_001, "odd": 50_000}
    for words in (
        ["report"],
        ["report", "--flat"],
        ["report", "--callers", "odd"],
        ["export", "--format", "speedscope"],
    ):
        done = bench.deepprof(*words)
        assert done.returncode == 0
        assert len(done.stdout) < 100_000
    assert bench.deepprof("report", "--all").stdout.count("even") == 50_001
