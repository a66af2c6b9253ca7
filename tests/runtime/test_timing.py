"""Adaptive timing, sampling, and the correction for the hooks' own cost."""

import json

import pytest

HOT = """
static volatile long stall_at = -1;
FN void stall() { usleep(50000); GO_ON; }
FN void tiny(long i) { if (i == stall_at) usleep(50000); if (i == -stall_at) stall(); GO_ON; }
FN void wrapper(long i) { tiny(i); }
FN void large() { for (long start = now_ns(); now_ns() - start < 5000;) continue; }
FN void loop() { for (long i = 2; i < 500002; i++) wrapper(i); }
FN void root() { loop(); for (int i = 0; i < 2000; i++) large(); }
int main(int count, char **words) { stall_at = count > 1 ? atol(words[1]) : 0; root(); }
"""
PATHS = {
    "root": 1,
    "root;large": 2000,
    "root;loop": 1,
    "root;loop;wrapper": 500_000,
    "root;loop;wrapper;tiny": 500_000,
}


def by_name(report):
    return {node["name"]: node for node in report["nodes"]}


def test_tiny_hot_functions_are_counted_but_timed_on_a_sample(bench):
    report = bench.profile(bench.build(HOT))
    assert report.paths == PATHS
    assert {node["name"] for node in report["nodes"] if node["estimated"]} == {"wrapper", "tiny"}
    assert 490_000 < by_name(report)["tiny"]["untimed"] <= 500_000 - 255
    assert "~ estimated" in bench.deepprof("report").stdout

    report = bench.profile("./program", options=["--timing", "all"])
    assert report.paths == PATHS
    assert not any(node["estimated"] for node in report["nodes"])


def test_a_rare_slow_call_shows_in_the_ancestors(bench):
    nodes = by_name(bench.profile(bench.build(HOT), "400000"))
    assert nodes["loop"]["untimed_callees"] == nodes["wrapper"]["untimed"] > 0
    assert nodes["root"]["raw_total_ns"] > nodes["loop"]["raw_total_ns"] > 50_000_000
    nodes = by_name(bench.profile("./program", "-400000"))
    assert nodes["tiny"]["total_ns"] >= nodes["stall"]["total_ns"] > 49_000_000


def test_a_function_that_stops_being_tiny_gets_the_clock_back(bench):
    program = bench.build("""
        FN void work(long ns) { if (ns) for (long end = now_ns() + ns; now_ns() < end;); }
        FN void root() { for (int i = 0; i < 70000; i++) work(i < 50000 ? 0 : 10000); GO_ON; }
        int main() { root(); }""")
    work = by_name(bench.profile(program))["work"]
    assert work["untimed"] < 55_000
    assert work["raw_total_ns"] > 150_000_000


def test_corrected_times_are_the_default_and_raw_ones_are_kept(bench):
    report = bench.profile(bench.build(HOT), options=["--timing", "all"])
    raw = json.loads(bench.deepprof("report", "--raw", "--json").stdout)
    assert [n["total_ns"] for n in raw["nodes"]] == [n["raw_total_ns"] for n in report["nodes"]]
    assert by_name(report)["loop"]["total_ns"] < by_name(report)["loop"]["raw_total_ns"]
    assert report.root["max_ns"] == pytest.approx(report.root["total_ns"], rel=1e-3)
    assert not by_name(report)["large"]["mostly_overhead"]
    assert "times leave out the hooks' own cost" in bench.deepprof("report").stdout
    assert "times are raw" in bench.deepprof("report", "--raw").stdout


MANY = """
LEAF(leaf)
FN void last(int i) { leaf(); if (i % 1000 == 999) throw i; GO_ON; }
static void (*volatile pointer)(int) = last;
FN void root(int i) { for (int k = 0; k < 50; k++) leaf(); if (i % 2) last(i); else pointer(i); }
int main() { for (int i = 0; i < 40000; i++) try { root(i); } catch (int) {} }
"""


@pytest.mark.parametrize(
    ("options", "fewest", "most"),
    [
        (["--sample", "1/10"], 3500, 4500),
        (["--sample", "1/10", "--linger", "0"], 3500, 4500),
        (["--sample", "1/1"], 40_000, 40_000),
        (["--sample", "1/100000000000"], 0, 0),
        (["--max-overhead", "5%"], 1, 20_000),
    ],
)
def test_whole_invocations_are_recorded_and_all_are_counted(bench, options, fewest, most):
    report = bench.profile(bench.build(MANY), options=options)
    recorded = report.root["recorded"]
    assert report.root["invocations"] == 40_000
    assert fewest <= recorded <= most
    expected = {"root": 1, "root;leaf": 50, "root;last": 1, "root;last;leaf": 1}
    assert report.paths == (
        {p: n * recorded for p, n in expected.items() if recorded} or {"root": 0}
    )
    assert report.root["raw_p50_ns"] > 0
    assert (f"{recorded:,} recorded)" in report.process.stderr) == (recorded < 40_000)


@pytest.mark.parametrize("options", [["--depth", "0"], ["--sample", "1/3"]])
def test_a_recursive_root_that_is_timed_alone(bench, options):
    program = bench.build("""
        FN void root(int n);
        FN void between(int n) { root(n); GO_ON; }
        FN void root(int n) { if (n) root(n - 1), between(n - 1); GO_ON; }
        int main() { for (int i = 0; i < 3000; i++) root(3); }""")
    report = bench.profile(program, options=options)
    assert report.root["invocations"] == 3000
    assert not report.warns("inference")
    assert report.calls["root"] == report.root["recorded"] * (1 if "--depth" in options else 15)


def test_a_budget_that_the_root_alone_exceeds_is_warned_of(bench):
    program = bench.build("""
        FN void root(int us) { if (us) usleep(us); GO_ON; }
        int main(int words, char **) {
          for (int i = words > 1 ? 1000000 : 5; i--;) root(words > 1 ? 0 : 50000);
        }""")
    options = ["--max-overhead", "0.1%"]
    assert bench.profile(program, "quick", options=options).warns("probably exceeded")
    assert not bench.profile(program, options=["--max-overhead", "10%"]).warns("probably exceeded")


def test_the_sleds_are_off_between_bursts(bench):
    program = bench.build("""
        LEAF(leaf)
        FN bool root() { for (int k = 0; k < 100; k++) leaf(); return IS_ON(leaf); }
        int main() {
          long on = 0;
          for (int i = 0; i < 100000; i++) on += root();
          printf("%ld", on);
        }""")
    report = bench.profile(program, options=["--max-overhead", "2%"], same_output=False)
    assert int(report.process.stdout) == report.root["recorded"] < 100_000


def test_few_recorded_invocations_get_their_times_from_the_others_samples(bench):
    source = """
        INLINE void work(long turns) { for (volatile long x = 0; x < turns; x = x + 1) continue; }
        FN void small() { work(10000); }
        FN void large() { work(30000); }
        FN void root() { small(), large(); GO_ON; }
        int main() { for (int i = 0; i < 30000; i++) root(); }"""
    options = ["--sample", "1/1000"]
    report = bench.profile(bench.build(source, sleds=()), options=options, same_output=False)
    if not report["run"]["costs"]["sample_ns"]:
        pytest.skip("the kernel gives no samples here")
    times = report.by_path("total_ns")
    assert times["root;small"] > 0
    assert 1.3 < times["root;large"] / times["root;small"] < 8
