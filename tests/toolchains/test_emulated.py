"""The other architecture, cross-built and run under qemu."""

import pytest
from case_checks import CASES, X86_OWN, check_case, in_turn
from late_paths import check_late_paths
from random_programs import Program
from toolchains import FOREIGN, FOREIGN_BUILD, Emulated

AARCH64 = FOREIGN == "aarch64"
SUITED = [case for case in CASES if not (AARCH64 and case in X86_OWN)]
PROTECTED = "-mbranch-protection=standard" if AARCH64 else "-fcf-protection"
BUILDS = [(14, "-O2"), (22, f"-O2 {PROTECTED}"), (19, "-Os -fno-pie -no-pie -fomit-frame-pointer")]
for_aarch64 = pytest.mark.skipif(not AARCH64, reason="it is this machine's own architecture")


@pytest.fixture
def bench(tmp_path):
    with Emulated(tmp_path) as workbench:
        yield workbench


@pytest.mark.parametrize(("case", "way"), in_turn(SUITED, (19, ""), *BUILDS), ids=str)
def test_case(bench, case, way):
    version, options = way
    check_case(bench, case, options.split(), version)


@pytest.mark.parametrize("seed", range(6))
def test_tree_equals_simulation(bench, seed):
    program, (version, options) = Program(seed), BUILDS[seed % len(BUILDS)]
    built = bench.build(program.source(), "-w", *options.split(), version=version)
    assert bench.profile(built, options=["--linger", "0"] * (seed % 2)).paths == program.simulate()


@pytest.mark.parametrize("flags", ["", "-fno-pie -no-pie", "-fno-pie -no-pie -mcmodel=large"])
def test_a_path_first_taken_late_is_counted_from_its_first_call(bench, flags):
    check_late_paths(bench, *flags.split())


@for_aarch64
@pytest.mark.parametrize("processor", ["cortex-a57", "max"])
def test_hooks_keep_every_register(bench, processor):
    program = bench.build("programs/aarch64_registers.cpp", *["-DSVE"] * (processor == "max"))
    point = ["--instrument", "ADD 'keeper' LOG ENTRY 'here'"]
    for options in ([], point):
        report = bench.profile(
            program, roots=["keeper"], options=options, env={"QEMU_CPU": processor}
        )
        assert (report.process.stdout, report.paths) == ("kept\n", {"keeper": 3})


def test_a_tail_call_into_libc_is_timed_to_its_end(bench):
    report = bench.profile(
        bench.build("FN int root() { return usleep(20000); }\nint main() { root(); }")
    )
    assert (report.root["max_ns"] >= 20e6, report["warnings"]) == (True, [])


def test_signals_that_strike_anywhere(bench):
    program = bench.build("""
        static volatile int signals;
        LEAF(leaf) LEAF(in_handler)
        FN void handler(int) { in_handler(); signals = signals + 1; }
        FN void root() {
          itimerval often = {{0, 2000}, {0, 2000}}, never = {};
          long calls = 0;
          signal(SIGALRM, handler);
          setitimer(ITIMER_REAL, &often, 0);
          for (; signals < 300; calls++) leaf();
          setitimer(ITIMER_REAL, &never, 0);
          printf("%ld %d", calls, signals);
        }
        int main() { root(); }
    """)
    report = bench.profile(program, same_output=False)
    leaves, signals = map(int, report.process.stdout.split())
    assert report.calls == {"root": 1, "leaf": leaves, "handler": signals, "in_handler": signals}
    assert {path.removesuffix(";in_handler") for path in report.paths} <= {
        *("root", "root;leaf", "root;handler", "root;leaf;handler")
    }


@for_aarch64
def test_the_clock_is_the_virtual_counter(bench):
    source = """
        extern "C" unsigned long deepprof_counter();
        #define COUNTER() ({ unsigned long n; asm volatile("mrs %0, cntvct_el0" : "=r"(n)); n; })
        int main() {
          unsigned long before = COUNTER(), read = (usleep(1000), deepprof_counter());
          return !(before < read && read <= COUNTER());
        }"""
    link = (f"-L{FOREIGN_BUILD}", "-ldeepprof", f"-Wl,-rpath,{FOREIGN_BUILD}")
    assert bench.run(bench.build(source, *link, sleds=())).returncode == 0


@for_aarch64
def test_coverage_says_that_it_needs_sleds(bench):
    program = bench.build(
        "LEAF(one)\nNO_SLEDS void bare() { GO_ON; }\nint main() { one(), bare(); }"
    )
    covered = bench.coverage(program, options=["--module", "program.elf"])
    assert (covered["one"].state, covered["bare"].state) == ("hit", "not probed")
    assert "only functions with XRay sleds" in covered["bare"].reason
