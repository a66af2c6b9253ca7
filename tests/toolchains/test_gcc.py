"""Programs that gcc has built, with the flags that deepprof prints."""

import os
import re
import shutil
from pathlib import Path

import pytest
from case_checks import CASES, CLANG_ONLY, check_case, counts, in_turn
from harness import PROFILE, TESTS, installed
from random_programs import Program
from toolchains import gcc, on_x86

import deepprof
from deepprof.binary.module import Module

pytestmark = on_x86

BUILDS = [
    "-O3 -fno-pie -no-pie",
    "-Os -fcf-protection",
    "-O2 -flto",
    "-O2 -fno-plt -fno-omit-frame-pointer",
    "-O2 -fuse-ld=lld -fPIC",
]


@pytest.fixture
def bench(bench):
    bench.toolchain = gcc("--link")
    return bench


@pytest.mark.parametrize(("case", "options"), in_turn(sorted({*CASES} - CLANG_ONLY), "", *BUILDS))
def test_case(bench, case, options):
    options = options.split()
    if "-fuse-ld=lld" in options:
        options.append(f"-B{Path(shutil.which(installed('ld.lld-19'))).resolve().parent}")
    bench.toolchain = gcc("--link") if CASES.index(case) % 4 < 2 else gcc()
    check_case(bench, case, ["-w", *options])


@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_PROGRAMS", "10"))))
def test_tree_equals_simulation(bench, seed):
    program = Program(seed)
    built = bench.build(program.source(), "-w", *BUILDS[seed % 4].split())
    assert bench.profile(built, options=["--linger", "0"] * (seed % 2)).paths == program.simulate()


def test_a_coroutine_that_is_not_extern_c(bench):
    source = (TESTS / "cases" / "18_coroutines.cpp").read_text().replace("FN Task", "KEEP Task")
    built = bench.build(source.replace("#define FN", "//"), "-std=c++20")
    expected = counts(source.replace(".resume", ".actor"), "expect")
    # gcc starts it by a call of its body, which suspends at once.
    paths = bench.profile(built).paths
    assert paths.pop("root;gen;gen.actor", 1) == 1
    assert paths == expected


def test_frames_that_gcc_realigns_are_unwound(bench):
    program = bench.build("""
        static jmp_buf back;
        FN void jumper() { __builtin_longjmp((void **)back, 1); }
        LEAF(after)
        NO_SLEDS void realigned(int n) {
          alignas(64) volatile char fixed[64] = {};
          volatile char *varying = (char *)__builtin_alloca(n);
          if (!__builtin_setjmp((void **)back)) jumper();
          after();
          *varying = *fixed;
        }
        FN void root() { realigned(4000); GO_ON; }
        int main() { root(); }
    """)
    assert "DW_OP_deref" in bench.run("readelf", "--debug-dump=frames", program).stdout
    assert bench.profile(program).paths == {"root": 1, "root;jumper": 1, "root;after": 1}


@pytest.mark.parametrize("link", [(), ("--link",)])
def test_alone_it_leaves_no_file(bench, link):
    bench.toolchain = gcc(*link)
    assert bench.run(bench.build("LEAF(root)\nint main() { root(); }")).returncode == 0
    assert sorted(os.listdir(bench.folder)) == ["program", "program.cpp"]


def test_bytes_that_only_look_like_an_exit_are_left_alone(bench):
    program = bench.build(r"""
        FN long constant() { volatile long value = 0xc30000441f0f; return value; }
        FN long padded() {
          long value;
          asm("movq $7, -8(%%rsp); lea 2f(%%rip), %0; test %0, %0; jz 1f; .p2align 3; nopl (%%rax);"
              ".byte 0x0f, 0x1f, 0x44, 0, 0; 1: jmp *%0; 2: .byte 0x66, 0x0f, 0x1f, 0x44, 0, 0;"
              "jmp 3f; 3: mov -8(%%rsp), %0" : "=a"(value));
          return value;
        }
        FN void root() { printf("%lx %ld\n", constant(), padded()); GO_ON; }
        int main() { root(); }
    """)
    report = bench.profile(program)
    assert report.process.stdout == "c30000441f0f 7\n"
    assert (report.paths, report["warnings"]) == (
        {"root": 1, "root;constant": 1, "root;padded": 1},
        [],
    )


def test_switching_while_other_threads_run_the_sleds(bench):
    program = bench.build("""
        static volatile bool done;
        LEAF(leaf)
        FN void middle() { leaf(); leaf(); }
        FN void root() { middle(); GO_ON; }
        int main() {
          pthread_t threads[3];
          for (auto &thread : threads)
            pthread_create(&thread, 0, [](void *no) { while (!done) middle(); return no; }, 0);
          for (int i = 0; i < 200; i++) root();
          done = true;
          for (auto thread : threads) pthread_join(thread, 0);
        }
    """)
    report = bench.profile(program, options=["--linger", "0"])
    assert report.paths == {"root": 200, "root;middle": 200, "root;middle;leaf": 400}


def test_a_library_that_only_makes_tail_calls(bench):
    shared = ("-shared", "-fPIC")
    bench.build("\nLEAF(inner)", *shared, name="inner.so")
    wrapper = 'extern "C" void inner();\nFN void wrap() { inner(); }'
    bench.build(wrapper, *shared, "./inner.so", name="wrap.so")
    source = 'extern "C" void wrap();\nFN void root() { wrap(); GO_ON; }\nint main() { root(); }'
    paths = bench.profile(bench.build(source, "./wrap.so", "./inner.so")).paths
    assert paths == {"root": 1, "root;wrap": 1, "root;wrap;inner": 1}


def test_a_file_without_exit_sleds_stays_out_of_the_tree(bench):
    wrapper = 'extern "C" void inner();\nFN void wrap() { inner(); }'
    bench.build(wrapper, "-c", name="wrap.o", compiler="g++", sleds=["-fprofile", "-mfentry"])
    source = """extern "C" void wrap(); LEAF(inner)
        FN void root() { wrap(); GO_ON; }
        int main() { root(); }"""
    report = bench.profile(bench.build(source, "wrap.o"))
    assert report.paths == {"root": 1, "root;inner": 1}
    assert report.warns("1 function of program with entry sleds alone")


def test_exits_past_the_end_of_a_symbol_are_not_its_own(bench):
    source = "LEAF(first)\nstatic KEEP void hidden() { GO_ON; }\nFN void last() { hidden(); }"
    options = ("-s", "-fno-toplevel-reorder", "-fno-asynchronous-unwind-tables", "-fno-exceptions")
    module = Module(str(bench.folder / bench.build(source, "-shared", "-fPIC", *options)))
    first = module.symbols.addresses[module.symbols.names.index("first")]
    assert (module.sleds["function"] == first).sum() == 2


def test_lto_in_a_link_step_of_its_own(bench):
    compiler, sleds, link = bench.toolchain
    source = "LEAF(root)\nint main() { root(); }"
    bench.build(source, "-flto", "-c", name="main.o", compiler=compiler, sleds=sleds)
    assert bench.run(compiler, "-O2", "-flto", "main.o", "-o", "two", *link).returncode == 0
    assert bench.profile("./two").paths == {"root": 1}


def test_a_point_is_also_on_the_copies_of_its_function(bench):
    source = """
        volatile int s;
        __attribute__((noinline)) int scale(int *p, int n, int by) {
          int sum = s; for (int i = 0; i < n; i++) sum += p[i] / by; return sum;
        }
        int main() {
          for (int i = 0; i < 100; i++) {
            int a[8] = {i, s};
            s = scale(a, 8, 3) & scale(a, 2, s + 2) & 1;
          }
        }"""
    program = bench.build(source, "-O3")
    assert ".constprop" in bench.run("nm", program).stdout
    point = "ADD 'scale(int*, int, int)' LOG ENTRY 'x'"
    bench.profile(program, roots=[], options=["--instrument", point])
    assert len(deepprof.sql("select * from trace_log", bench.folder / PROFILE)) == 200


def test_a_tail_call_into_libc_is_timed_to_its_end(bench):
    report = bench.profile(
        bench.build("FN int root() { return usleep(20000); }\nint main() { root(); }")
    )
    assert (report.root["max_ns"] >= 20e6, report["warnings"]) == (True, [])


def test_an_xray_executable_and_libraries_of_other_kinds_give_one_tree(bench):
    library = "LEAF(%s_leaf)\nFN void %s(void (*back)()) { %s_leaf(); back(); }"
    shared = ("-shared", "-fPIC")
    bench.build(library % (("gnu",) * 3), *shared, name="libgnu.so")
    bench.toolchain = None
    named = {"compiler": "gcc", "sleds": ["-finstrument-functions"]}
    bench.build(library % (("named",) * 3), *shared, name="libnamed.so", **named)
    program = bench.build(
        """extern "C" void gnu(void (*)()), named(void (*)());
        LEAF(last)
        FN void back() { named(last); }
        FN void root() { gnu(back); }
        int main() { root(); root(); }""",
        *("-L.", "-lgnu", "-lnamed", "-Wl,-rpath,$ORIGIN"),
    )
    paths = ["", ";gnu", ";gnu;gnu_leaf", ";gnu;back", ";gnu;back;named"]
    paths += [";gnu;back;named;named_leaf", ";gnu;back;named;last"]
    assert bench.profile(program).paths == {f"root{path}": 2 for path in paths}
    said = " ".join(bench.deepprof("doctor", program).stdout.split())
    for expected in (
        "program has XRay sleds, which allow trees, points, coverage",
        "libgnu.so has gcc's entry and exit sleds, which allow trees, points, coverage",
        "libnamed.so has -finstrument-functions calls, which allow trees, coverage",
    ):
        assert re.search(expected, said), said
