"""Only the sleds that a root can reach are switched on, and the tree is exact all the same."""

import pytest
from case_checks import CASES, check_case
from late_paths import check_late_paths
from toolchains import gcc

ALL = ["--patch", "all"]
BUILDS = {
    "pie": [],
    "fixed": ["-fno-pie", "-no-pie"],
    "relative vtables": ["-fexperimental-relative-c++-abi-vtables", "-fno-rtti"],
    "large": ["-mcmodel=large"],
    "packed": ["-fuse-ld=lld", "-Wl,--pack-dyn-relocs=relr,-z,pack-relative-relocs"],
}


@pytest.mark.parametrize("build", [*BUILDS, "gcc"])
def test_a_path_first_taken_late_is_counted_from_its_first_call(bench, build):
    bench.toolchain = gcc() if build == "gcc" else None
    check_late_paths(bench, *BUILDS.get(build, []))


@pytest.mark.parametrize("case", CASES)
def test_each_case_gives_its_tree_with_every_sled_on(bench, case):
    """The other tests run them without the option."""
    check_case(bench, case, options=ALL)


@pytest.mark.parametrize(("options", "expected"), [([], "110"), (ALL, "111")])
def test_what_the_root_cannot_reach_stays_off(bench, options, expected):
    program = bench.build("""
        LEAF(called) LEAF(not_yet) LEAF(elsewhere)
        FN void root(int never) {
          called();
          if (never) not_yet();
          printf("%d%d%d", IS_REACHED(called), IS_REACHED(not_yet), IS_REACHED(elsewhere));
          GO_ON;
        }
        int main(int one, char **) { elsewhere(); root(one - 1); }""")
    report = bench.profile(program, options=options, same_output=False)
    assert report.process.stdout == expected


def test_a_plugin_that_is_loaded_late_and_again(bench):
    plugin = """LEAF(deep)
        static KEEP void near() { deep(); GO_ON; }
        FN void act() { near(); GO_ON; }"""
    bench.build(plugin, "-shared", "-fPIC", "-Wl,-Bsymbolic", name="plugin.so")
    program = bench.build("""
        FN void root(int i) {
          if (i < 1000) return;
          void *plugin = dlopen("./plugin.so", RTLD_NOW);
          ((void (*)())dlsym(plugin, "act"))();
          dlclose(plugin);
          GO_ON;
        }
        int main() { for (int i = 0; i < 1003; i++) root(i); }""")
    assert bench.profile(program).paths["root;act;near;deep"] == 3


def test_threads_that_take_a_new_path_together(bench):
    chain = "".join(f"FN void f{n}() {{ f{n - 1}(); GO_ON; }}\n" for n in range(1, 150))
    program = bench.build(f"""
        LEAF(f0) {chain}
        pthread_barrier_t together;
        FN void root() {{ pthread_barrier_wait(&together); f149(); GO_ON; }}
        int main() {{
          pthread_t threads[8];
          pthread_barrier_init(&together, 0, 8);
          for (auto &t : threads)
            pthread_create(&t, 0, [](void *) -> void * {{ root(); return 0; }}, 0);
          for (auto &t : threads) pthread_join(t, 0);
        }}""")
    paths = bench.profile(program).paths
    assert (len(paths), set(paths.values())) == (151, {8})


SWITCHES = {
    "ucontext": """
        ucontext_t contexts[2];
        #define SWITCH(from, to) swapcontext(&contexts[from], &contexts[to])
        NO_SLEDS void prepare(void (*body)(), char *stack, size_t size) {
          getcontext(&contexts[1]);
          contexts[1].uc_stack = {stack, 0, size};
          makecontext(&contexts[1], body, 0);
        }""",
    "assembly": r"""
        void *tops[2];
        extern "C" void hop(void **from, void *to);
        asm(".text; .type hop, @function; hop: push %rbp; push %rbx; push %r12; push %r13;"
            "push %r14; push %r15; mov %rsp, (%rdi); mov %rsi, %rsp; pop %r15; pop %r14; pop %r13;"
            "pop %r12; pop %rbx; pop %rbp; ret; .size hop, . - hop");
        #define SWITCH(from, to) hop(&tops[from], tops[to])
        NO_SLEDS void prepare(void (*body)(), char *stack, size_t size) {
          void **top = (void **)(stack + size) - 2;
          *top = (void *)body;
          tops[1] = top - 6;
        }""",
}


@pytest.mark.parametrize("switch", SWITCHES)
def test_a_fiber_that_began_before_the_root(bench, switch):
    program = bench.build(f"""{SWITCHES[switch]}
        LEAF(produce)
        alignas(16) char stack[1 << 18];
        FN void loop() {{ for (;;) produce(), SWITCH(1, 0); }}
        FN void body() {{ loop(); GO_ON; }}
        FN void root() {{ SWITCH(0, 1); GO_ON; }}
        int main() {{
          prepare(body, stack, sizeof stack);
          SWITCH(0, 1);
          for (int i = 0; i < 5; i++) root();
        }}""")
    report = bench.profile(program)
    assert report.calls["produce"] == 5
    assert report.paths == bench.profile(program, options=ALL).paths


def test_calls_after_a_root_that_ended_unseen_are_not_its_own(bench):
    program = bench.build(
        """
        LEAF(shared)
        FN void root() { shared(); throw 1; }
        FN void later(int depth) { if (depth) later(depth - 1); else shared(); GO_ON; }
        FN void serve() { try { root(); } catch (int) {} later(50); GO_ON; }
        int main() { for (int i = 0; i < 100; i++) serve(); }""",
        *("-static-libstdc++", "-static-libgcc", "-fno-plt"),
    )
    assert bench.profile(program).paths == {"root": 100, "root;shared": 100}


def test_a_root_that_jumps_into_a_library_is_seen_to_end(bench):
    program = bench.build("""
        FN void root(int i) { printf("%d", i); }
        FN void serve() { root(1); GO_ON; }
        int main() { serve(); fflush(stdout); raise(SIGKILL); }""")
    report = bench.profile(program)
    assert report.paths == {"root": 1}
    assert not report.warns("had not returned")


def test_patching_is_in_no_time(bench):
    """The functions lie a page apart, so that each is copied as it is patched."""
    far = "".join(f"__attribute__((aligned(4096))) LEAF(f{n})\n" for n in range(1500))
    calls = "".join(f"f{n}(); " for n in range(1500))
    program = bench.build(f"""{far}
        FN void gate(int open) {{ if (open) {{ {calls} }} GO_ON; }}
        FN void root(int i) {{ if (i == 500) gate(i < 0); GO_ON; }}
        int main() {{
          for (int i = 0; i < 1000; i++) {{
            long at = now_ns();
            root(i);
            if (i == 500) printf("%ld", now_ns() - at);
          }}
        }}""")
    # Pre-emption only adds, so the best of a few runs is the one to go by.
    reports = (bench.profile(program, same_output=False) for _ in range(3))
    assert any(10 * r.root["raw_max_ns"] < int(r.process.stdout) for r in reports)


FORKING = """
LEAF(deep)
FN void near() { deep(); GO_ON; }
FN void root() { near(); GO_ON; }
int main() {
  for (int i = 0; i < 5; i++) {
    if (!fork()) {
      putchar('0' + IS_REACHED(deep)), fflush(stdout);
      root();
      _exit(0);
    }
    wait(0);
  }
}
"""


@pytest.mark.parametrize(
    ("options", "on"), [(["--linger", "20s"], "01111"), (["--max-overhead", "1000%"], "00000")]
)
def test_children_are_born_with_what_earlier_ones_reached(bench, options, on):
    report = bench.profile(bench.build(FORKING), options=options, same_output=False)
    assert report.process.stdout == on
    assert report.root["invocations"] == 5
    assert report.paths["root;near;deep"] == report.root["recorded"]


def test_a_child_forked_during_patching_has_no_writable_code(bench):
    chain = "".join(f"FN void f{n}() {{ f{n - 1}(); GO_ON; }}\n" for n in range(1, 1500))
    program = bench.build(f"""
        LEAF(f0) {chain}
        volatile bool done;
        FN void root() {{ f1499(); done = true; }}
        NO_SLEDS bool has_writable_code() {{
          static char maps[1 << 16];
          int file = open("/proc/self/maps", O_RDONLY);
          for (long at = 0, got; (got = read(file, maps + at, sizeof maps - at - 1)) > 0;)
            at += got;
          return strstr(maps, " rwxp ");
        }}
        int main() {{
          pthread_t thread;
          pthread_create(&thread, 0, [](void *) -> void * {{ root(); return 0; }}, 0);
          int writable = 0;
          for (int i = 0; i < 300 && !done; i++) if (!fork()) _exit(has_writable_code());
          for (int status; wait(&status) > 0;) writable += status != 0;
          pthread_join(thread, 0);
          printf("%d", writable);
        }}""")
    assert bench.profile(program).process.stdout == "0"


def test_a_stripped_program_without_unwind_tables(bench):
    source = """
        static KEEP void hidden() { GO_ON; }
        static __attribute__((noinline, xray_never_instrument)) void between() { hidden(); GO_ON; }
        extern "C" FN void root() { between(); GO_ON; }
        int main() { root(); }"""
    flags = ["-s", "-rdynamic", "-fno-exceptions", "-fno-asynchronous-unwind-tables"]
    assert sorted(bench.profile(bench.build(source, *flags)).paths.values()) == [1, 1]
