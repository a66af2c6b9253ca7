"""`deepprof overhead` on real programs."""

import json

import pytest

WORK = """
LEAF(leaf)
FN void root() { for (int i = 0; i < 1000; i++) leaf(); }
int main(int count, char **) {
  memset(mmap(0, 30 << 20, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, 30 << 20);
  for (int i = 0; i < 50; i++) root();
  usleep(300000);
  FILE *log = fopen("log", "a");
  fprintf(log, "%s\\n", getenv("DEEPPROF_CHANNEL") ? "profiled" : NAME);
  return count != 2;
}
"""
OVERHEAD = ("overhead", "--root", "root", "--runs", "2")


@pytest.fixture(scope="module")
def programs(shared_bench):
    shared_bench.build(WORK, '-DNAME="sleds"')
    shared_bench.build(WORK, '-DNAME="plain"', name="plain", sleds=[])
    return shared_bench


def test_the_variants_take_turns_and_all_are_measured(programs):
    (programs.folder / "log").unlink(missing_ok=True)
    done = programs.deepprof(*OVERHEAD, "--baseline", "./plain", "--json", "--", "./program", "x")
    runs = (programs.folder / "log").read_text().split()
    rounds = [sorted(runs[start : start + 4]) for start in (0, 4, 8)]
    assert rounds == [["plain", "profiled", "profiled", "sleds"]] * 3
    assert "run 2 of 2" in done.stderr

    variants = json.loads(done.stdout)["variants"]
    assert [v["name"] for v in variants] == ["baseline", "sleds off", "root alone", "full tree"]
    assert [v["calls"] for v in variants] == [0, 0, 0, 50_000]
    assert all(v["wall_ns"] > 300e6 and v["cpu_ns"] > 0 for v in variants)
    assert all(30e6 < v["peak_bytes"] < 60e6 for v in variants)
    assert variants[-1]["own_cpu_ns"] > 0 < variants[-1]["own_peak_bytes"]


def test_the_table(programs):
    text = programs.deepprof(*OVERHEAD, "--sample", "1/1", "--", "./program", "x").stdout
    assert "ratios are to 'sleds off'" in text
    assert "over 50,000 calls in 50 invocations" in text


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--", "./program"], "ended with status 1"),
        (["--root", "rooot", "--", "./plain", "x"], "did you mean"),
        (["--baseline", "./missing", "--", "./program", "x"], "cannot run ./missing"),
        (["--runs", "1", "--", "./program"], "at least 2"),
    ],
)
def test_what_cannot_be_measured_is_refused(programs, words, said):
    assert said in programs.refusal(*OVERHEAD, *words, status=2)
