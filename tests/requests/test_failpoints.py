"""RETURN, WHERE, EVERY, and expressions in a LOG."""

import pytest
from harness import PROFILE
from toolchains import Emulated, gcc, on_x86, stock, xray

import deepprof

BLOCKS = """
#include <errno.h>
#include <string>
enum Mode { SAFE, FAST };
int written, flushed;
FN long write_block(const char *name, int size, Mode mode) {
  asm volatile("" : "+r"(size) : "r"(name), "r"(mode));
  written++;
  return size;
}
FN double rate(double given) { asm volatile("" : "+m"(given)); return given; }
FN void flush_all() { flushed++; GO_ON; }
__attribute__((noinline)) std::string label() { return "label"; }
FN void root(int i) {
  errno = 0;
  long result = write_block(i % 2 ? "odd" : "even", i, i < 5 ? SAFE : FAST);
  if (result != i) printf("%d: %ld %d; ", i, result, errno);
  if (rate(i) != i) printf("rate %g; ", rate(i));
  flush_all();
  GO_ON;
}
int main() {
  for (int i = 0; i < 12; i++) root(i);
  printf("%d %d %s", written, flushed, label().c_str());
}"""


def instrumented(bench, program, *statements, options=()):
    words = [word for statement in statements for word in ("--instrument", statement)]
    done = bench.deepprof("run", *words, *options, "--", program)
    assert done.returncode == 0, done.stderr
    return done


def check_skipping(bench):
    done = instrumented(
        bench,
        bench.build(BLOCKS, "-g"),
        "ADD 'write_block' RETURN -1 ERRNO 28 WHERE name = 'odd' EVERY 3",
        "ADD 'rate' RETURN -0.5 WHERE given > 10.5",
        "add 'flush_all' return every 2",
        "ADD 'write_block' PROFILE",
        options=["--root", "root", "--root", "flush_all"],
    )
    assert done.stdout == "5: -1 28; 11: -1 28; rate -0.5; 10 6 label"
    report = bench.report()
    assert [point["hits"] for point in report["points"]] == [2, 2, 6, 24]
    assert report.paths == {
        "root": 12,
        "root;write_block": 12,
        "root;rate": 13,
        "root;flush_all": 12,
    }
    assert "RETURN -1 ERRNO 28\n" in done.stderr and not report.warns("inference")


@pytest.mark.parametrize("toolchain", [xray, stock, pytest.param(gcc, marks=on_x86)])
def test_return_skips_the_function(bench, toolchain):
    bench.toolchain = toolchain()
    check_skipping(bench)


def test_return_on_the_other_architecture(tmp_path):
    with Emulated(tmp_path) as bench:
        check_skipping(bench)


@pytest.mark.parametrize("toolchain", [xray, stock])
def test_conditions_and_expressions_apply_to_every_handler(bench, toolchain):
    bench.toolchain = toolchain()
    done = instrumented(
        bench,
        bench.build(BLOCKS, "-g"),
        "ADD 'write_block' LOG ENTRY '{name} of {size} in {mode}, {json}' WHERE size >= 10",
        "ADD 'write_block' LOG EXIT 'gave {return}' WHERE return < 2",
        "ADD 'write_block' LOG EXIT 'then {return}' WHERE mode == SAFE EVERY 4",
        "ADD 'write_block' PROFILE WHERE mode != SAFE",
        "ADD 'write_block' SLEEP ENTRY 0 EVERY 5",
        "ADD 'root' PROFILE DESCENDANTS WHERE i < 6 EVERY 2",
    )
    assert "{json} is logged as it is written" in done.stderr
    rows = deepprof.sql(
        "select message from trace_log where handler = 'log'", bench.folder / PROFILE
    )
    assert [row["message"] for row in rows] == [
        *("gave 0", "gave 1", "then 3"),
        *("even of 10 in FAST, {json}", "odd of 11 in FAST, {json}"),
    ]
    report = bench.report()
    assert [(one["hits"], one["calls"]) for one in report["points"][3:]] == [
        (14, 7),
        (2, 0),
        (6, 3),
    ]
    assert report.root["invocations"] == 3


def test_what_does_not_fit_is_refused_before_the_run(bench):
    program = bench.build(BLOCKS, "-g")
    for statement, words in {
        "ADD 'label' RETURN 0": "returns its result in memory",
        "ADD 'write_block' RETURN 0.5": "does not fit its type",
        "ADD 'write_block' RETURN": "give RETURN a value",
        "ADD 'flush_all' RETURN 1": "leave the value out",
        "ADD 'write_block' PROFILE WHERE mode = SLOW": "it has the names",
        "ADD 'write_block' PROFILE WHERE name = 3": "in single quotes",
        "ADD 'write_block' RETURN 0 WHERE return = 3": "known only at the exit",
        "ADD 'write_block' RETURN 0 EVERY 0": "whole number from 1",
    }.items():
        assert words in bench.refusal("run", "--instrument", statement, "--", program), statement


@pytest.mark.parametrize("toolchain", [xray, lambda: stock("g++")])
def test_a_function_that_never_returns_is_not_made_to(bench, toolchain):
    bench.toolchain = toolchain()
    program = bench.build("""
        FN void die(int status) { puts("fatal"); exit(status); }
        int main(int count, char **) { die(count); }""")
    assert "never returns" in bench.refusal(
        "run", "--instrument", "ADD 'die' RETURN", "--", program
    )


def test_a_budget_leaves_out_no_call_under_a_root(bench):
    program = bench.build("""
        FN int write_block(int size) { asm volatile("" : "+r"(size)); return size; }
        FN int root(int i) { return write_block(i) == -1; }
        int main() {
          int failed = 0;
          for (int i = 0; i < 200000; i++) failed += root(i);
          printf("%d", failed);
        }""")
    statement = "ADD 'write_block' RETURN -1 UNDER 'root' EVERY 100"
    budget = ["--root", "root", "--max-overhead", "5%"]
    assert instrumented(bench, program, statement, options=budget).stdout == "2000"
