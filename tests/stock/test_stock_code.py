"""Code that is awkward to probe behaves as it does alone, and is counted or labelled."""

import pytest
from harness import installed
from toolchains import on_x86, stock

COMPILERS = pytest.mark.parametrize("compiler", [None, "g++"])


@pytest.fixture(autouse=True)
def without_sleds(bench):
    bench.toolchain = stock()


@on_x86
def test_odd_entries(bench):
    report = bench.profile(bench.build("programs/odd_entries.cpp"), roots=["main"])
    thrice = """compares jumps jumps;loads jumps_by_table jumps_by_table;loads loads padded calls
        calls;callee calls_by_table calls_by_table;callee loops_to_start across_lines last_in_line
        without_size enters_another"""
    assert {path: report.paths.get(f"main;{path}") for path in thrice.split()} == dict.fromkeys(
        thrice.split(), 3
    )
    assert (report.paths["main;branches"], report.paths["main;sets_flags"]) == (6, 6)
    assert report.warns("could not be probed")


BACKTRACE = """
#include <execinfo.h>
FN int depth() { void *frames[64]; return backtrace(frames, 64); }
FN void *caller() { return __builtin_return_address(0); }
int (*volatile pointer)() = depth;
"""


@COMPILERS
@pytest.mark.parametrize("body", ["int n = depth(); GO_ON; return n;", "return depth();"])
def test_a_backtrace_through_the_root_is_as_it_was(bench, compiler, body):
    bench.toolchain = stock(compiler)
    source = f'{BACKTRACE} FN int root() {{ {body} }} int main() {{ printf("%d", root()); }}'
    assert bench.profile(bench.build(source)).paths == {"root": 1, "root;depth": 1}


@COMPILERS
@pytest.mark.parametrize("flags", ["", "-static-libgcc -static-libstdc++"])
def test_unwinding_goes_through_a_diverted_return(bench, compiler, flags):
    bench.toolchain = stock(compiler)
    program = bench.build(
        """
        #include <execinfo.h>
        FN void last(int how) {
          void *frames[64];
          usleep(20000);
          if (how == 1) throw 7;
          if (how == 2) pthread_exit(0);
          Dl_info place;
          for (int i = 0, n = backtrace(frames, 64); i < n; i++)
            if (dladdr(frames[i], &place) && place.dli_sname) puts(place.dli_sname);
        }
        void (*volatile pointer)(int) = last;
        FN void root(int how) { pointer(how); }
        struct Guard { ~Guard() { puts("destroyed"); } };
        FN void *outer(void *how) {
          Guard guard;
          try { root((long)how); } catch (int n) { printf("caught %d\\n", n); }
          return 0;
        }
        int main() {
          pthread_t thread;
          for (long how = 0; how < 3; how++)
            pthread_create(&thread, 0, outer, (void *)how), pthread_join(thread, 0), usleep(1000);
        }""",
        "-rdynamic",
        *flags.split(),
    )
    report = bench.profile(program)
    assert report.process.stdout.startswith("last\nouter\ndestroyed\ncaught 7\n")
    assert (report.root["invocations"], report.paths["root;last"]) == (3, 3)
    assert report.root["max_ns"] >= 20e6


@pytest.mark.parametrize(
    ("compiler", "options"), [(None, []), ("g++", ["--depth", "0"]), ("g++", ["--sample", "1/2"])]
)
@pytest.mark.parametrize("ending", ["nap(); GO_ON;", "nap();", "pointer();", "usleep(3000);"])
def test_the_root_is_timed_to_its_end_however_it_returns(bench, compiler, options, ending):
    bench.toolchain = stock(compiler)
    program = bench.build(f"""
        FN void nap() {{ usleep(3000); GO_ON; }}
        void (*volatile pointer)() = nap;
        FN void root() {{ {ending} }}
        int main() {{ for (int i = 0; i < 5; i++) root(), usleep(100000 * (i == 2)); }}""")
    report = bench.profile(program, options=options)
    assert report.root["invocations"] == 5
    assert report.root["p50_ns"] >= 3e6
    assert not report.warns("unseen") and not report.warns("inference")


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--library-calls"],
        ["--instrument", "ADD 'root' PROFILE"],
        ["--instrument", "ADD 'dlopen' PROFILE", "--module", "libc.so*"],
    ],
)
def test_a_root_that_ends_in_dlopen_keeps_its_caller(bench, options):
    bench.build("LEAF(inside)\n", "-fPIC", "-shared", name="beside.so")
    program = bench.build(
        """
        FN void *load(const char *name) { return dlopen(name, RTLD_NOW); }
        FN void *root(const char *name) { return load(name); }
        int main() { puts(root("beside.so") ? "found" : dlerror()); }""",
        "-Wl,-rpath,$ORIGIN",
    )
    assert bench.profile(program, options=options).process.stdout == "found\n"


RED_ZONE = """
FN long pick(int k, long x) {
  volatile long a[4] = {x, x + 1, x + 2, x + 3};
  switch (k) {
    case 0: a[0]++; break;
    case 1: a[1] *= 3; break;
    case 2: a[2] -= 9; break;
    case 3: a[3] ^= 5; break;
    case 4: a[1] = 1; break;
    case 5: a[2] = x * x; break;
    case 6: a[0] += a[3] * x + k; a[1] ^= a[2] * 77; break;
    default: __builtin_unreachable();
  }
  return a[0] + a[1] + a[2] + a[3];
}
FN long root(int cases) {
  long sum = 0;
  for (int i = 0; i < 700; i++) sum += pick(i % cases, i);
  return sum;
}
int main(int count, char **) { printf("%ld", root(count > 1 ? 6 : 7)); }
"""
EXPORT_ROOT = ["-s", "-Wl,--export-dynamic-symbol=root"]


def test_a_cold_part_that_only_a_switch_leads_to_is_no_function(bench):
    bench.toolchain = stock("g++")
    bench.run(bench.build(RED_ZONE, "-fprofile-generate"), "training")
    report = bench.profile(bench.build(RED_ZONE, "-fprofile-use", *EXPORT_ROOT))
    assert sorted(report.paths.values()) == [1, 700]


@on_x86
def test_blocks_that_look_like_functions_keep_their_data_under_the_stack_pointer(bench):
    report = bench.profile(bench.build(RED_ZONE, "-fbasic-block-sections=all", *EXPORT_ROOT))
    assert 700 in report.paths.values()


def test_calls_from_a_cold_part_take_no_careful_path(bench):
    bench.toolchain = stock("g++")
    program = bench.build("""
        LEAF(leaf)
        FN __attribute__((cold)) void rare() { GO_ON; }
        FN int parse(int n) { if (n % 5) rare(), leaf(), n += 3; leaf(); return n * 7; }
        FN void root() { for (int i = 0; i < 1000; i++) parse(i); }
        int main() { root(); }""")
    assert "parse.cold" in bench.run("nm", program).stdout
    report = bench.profile(program)
    assert report.paths["root;parse;leaf"] == 1800
    assert report["processes"][0]["careful_events"] < 20


@COMPILERS
def test_a_jump_to_a_sum_is_a_tail_call(bench, compiler):
    bench.toolchain = stock(compiler)
    program = bench.build("""
        LEAF(leaf)
        FN void via(long base, long offset) { ((void (*)())(base + offset))(); }
        volatile long offset = 8;
        FN void root() { via((long)leaf - offset, offset); GO_ON; }
        int main() { root(); }""")
    assert bench.profile(program).paths == {"root": 1, "root;via": 1, "root;via;leaf": 1}


@on_x86
def test_functions_that_nothing_describes_are_labelled(bench):
    program = bench.build(
        "LEAF(leaf)\nFN void root() { leaf(); GO_ON; } int main() { root(); }",
        *("-fno-asynchronous-unwind-tables", "-fno-exceptions", *EXPORT_ROOT),
    )
    assert bench.profile(program).warns("neither a symbol nor unwind information")


@on_x86
def test_a_rust_root_that_panics_is_seen_to_end(bench):
    (bench.folder / "panic.rs").write_text("""
        #[inline(never)] fn root(x: u64) -> u64 { assert!(x % 2 == 0); std::hint::black_box(x) }
        fn main() { for i in 0..10 { let _ = std::panic::catch_unwind(|| root(i)); } }""")
    bench.run(installed("rustc"), "-O", "panic.rs")
    report = bench.profile("./panic", roots=["panic::root"])
    assert (report.root["invocations"], report.warns("unseen")) == (10, False)


@on_x86
def test_an_indirect_function_is_refused_with_what_to_do(bench):
    program = bench.build("int main(int, char **v) { return strlen(*v) == 0; }\n")
    assert "--library-calls" in bench.refusal("run", "--root", "strlen", "--", program)


@pytest.mark.parametrize("stripped", [False, True])
def test_a_cold_part_belongs_to_its_function(bench, stripped):
    bench.toolchain = stock("g++")
    program = bench.build(
        """
        LEAF(leaf)
        FN __attribute__((cold)) void rare() { leaf(); GO_ON; }
        FN int parse(int n) { if (n % 5 == 0) rare(), n += 3; leaf(); return n * 7; }
        FN int frameless(int n) { if (n == 7) abort(); return n; }
        FN void root() { for (int i = 0; i < 10; i++) parse(i), frameless(i % 5); }
        int main() { root(); }""",
        "-rdynamic",
        *["-s"] * stripped,
    )
    assert stripped or "parse.cold" in bench.run("nm", program).stdout
    assert bench.profile(program).paths == {
        **{"root": 1, "root;parse": 10, "root;parse;leaf": 10, "root;frameless": 10},
        **{"root;parse;rare": 2, "root;parse;rare;leaf": 2},
    }


@COMPILERS
@pytest.mark.parametrize("flags", ["", "-fno-omit-frame-pointer"])
def test_a_call_that_has_returned_is_no_parent(bench, compiler, flags):
    """The stack pointer sinks after the inner call, so that one's frame seems to lie above."""
    bench.toolchain = stock(compiler)
    program = bench.build(
        """
        FN void wide(long, long, long, long, long, long, long a, long b, long c, long d) { GO_ON; }
        FN void use(void *) { GO_ON; }
        FN void pushes(int n) { if (n) pushes(0), wide(n, n, n, n, n, n, n, n, n, n); GO_ON; }
        FN void grows(int n) { if (n) grows(0), use(__builtin_alloca(n)); GO_ON; }
        FN void root() { for (int i = 0; i < 1000; i++) pushes(1), grows(1 + i % 500); }
        int main() { root(); }""",
        "-fno-inline-functions",
        *flags.split(),
    )
    paths = bench.profile(program).paths
    assert (paths["root;pushes;wide"], paths["root;grows;use"]) == (1000, 1000)


@COMPILERS
def test_a_tail_call_is_told_from_the_next_call(bench, compiler):
    bench.toolchain = stock(compiler)
    program = bench.build(
        """
        LEAF(leaf) LEAF(other)
        void (*table[])() = {leaf, other};
        FN void by_table(long n) { table[n](); }
        void (*volatile next)();
        FN void passes_on() { if (auto to = next) to(); }
        FN bool odd(int);
        FN bool even(int n) { GO_ON; return !n || odd(n - 1); }
        FN bool odd(int n) { return n && even(n - 1); }
        FN void root() {
          static void (*volatile both[])() = {passes_on, leaf};
          for (volatile int i = 0; i < 400; i = i + 1) next = i % 4 ? 0 : leaf, both[i % 2]();
          for (volatile int i = 0; i < 3; i = i + 1) even(2), by_table(i % 2);
        }
        int main() { root(); }""",
        "-fno-pie",
        "-no-pie",
    )
    report = bench.profile(program)
    assert report.paths == {
        **{"root": 1, "root;passes_on": 200, "root;passes_on;leaf": 100, "root;leaf": 200},
        **{"root;even": 3, "root;even;odd": 3, "root;even;odd;even": 3},
        **{"root;by_table": 3, "root;by_table;leaf": 2, "root;by_table;other": 1},
    }
    assert not report["warnings"]


@COMPILERS
def test_a_computed_goto_keeps_its_data_under_the_stack_pointer(bench, compiler):
    bench.toolchain = stock(compiler)
    program = bench.build("""
        FN long run(const char *code) {
          static void *labels[] = {&&add, &&twice, &&end};
          volatile long kept[4] = {1, 2, 3, 4};
          goto *labels[*code++ - '0'];
          add: kept[0] = kept[0] + kept[3]; goto *labels[*code++ - '0'];
          twice: kept[3] = kept[3] * 2; goto *labels[*code++ - '0'];
          end: return kept[0] + kept[1] + kept[2];
        }
        FN void root() { printf("%ld", run("0101002")); GO_ON; }
        int main() { root(); }""")
    assert bench.profile(program).paths == {"root": 1, "root;run": 1}


@COMPILERS
def test_signals_that_strike_anywhere(bench, compiler):
    bench.toolchain = stock(compiler)
    program = bench.build("""
        static volatile int signals, inside;
        LEAF(leaf) LEAF(in_handler)
        void (*volatile pointer)() = leaf;
        FN void middle() { leaf(); pointer(); }
        void (*volatile way)() = middle;
        FN void handler(int) { in_handler(); signals = signals + 1; }
        FN void root() {
          itimerval often = {{0, 100}, {0, 100}}, never = {};
          long calls = 0;
          signal(SIGALRM, handler);
          setitimer(ITIMER_REAL, &often, 0);
          for (; signals < 5000; calls++) way();
          setitimer(ITIMER_REAL, &never, 0);
          printf("%ld %d", calls, signals);
        }
        int main() { root(); }""")
    report = bench.profile(program, same_output=False)
    calls, signals = map(int, report.process.stdout.split())
    assert (report.paths["root;middle"], report.paths["root;middle;leaf"]) == (calls, 2 * calls)
    assert (report.calls["handler"], report.calls["in_handler"]) == (signals, signals)


@on_x86
def test_what_the_root_cannot_reach_is_left_as_it_is(bench):
    program = bench.build("""
        FN long called(long n) { GO_ON; return n * 1234567891011; }
        FN long elsewhere(long n) { return n * 1234567891012; }
        #define FIRST(f) ({ long n; asm volatile("mov " #f "(%%rip), %0" : "=r"(n)); n; })
        long before[2];
        FN void root() {
          called(1);
          printf("%d%d", FIRST(called) != before[0], FIRST(elsewhere) != before[1]);
        }
        int main() {
          before[0] = FIRST(called), before[1] = FIRST(elsewhere);
          return root(), !elsewhere(1);
        }""")
    assert bench.profile(program, same_output=False).process.stdout == "10"


@pytest.mark.parametrize("options", [[], ["--depth", "0"]])
@pytest.mark.parametrize("flags", ["", "-fno-plt", "-static-libstdc++ -static-libgcc"])
def test_a_root_that_is_thrown_or_jumped_out_of_is_timed_to_its_end(bench, flags, options):
    bench.toolchain = stock("g++")
    program = bench.build(
        """
        jmp_buf back;
        FN void leave(int i) { usleep(3000); if (i % 2) throw i; longjmp(back, 1); }
        FN void root(int i) { leave(i); GO_ON; }
        int main() {
          for (volatile int i = 0; i < 4; i = i + 1)
            if (!setjmp(back)) try { root(i); } catch (int) {}
        }""",
        *flags.split(),
    )
    report = bench.profile(program, options=options)
    assert (report.root["invocations"], report.warns("ended unseen")) == (4, False)
    assert report.root["total_ns"] >= 12e6
