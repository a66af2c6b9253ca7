"""Programs that know their own times. Each is run alone for the truth, in processor time; the
bounds are wide, since the machine's speed drifts between the two runs, and shares do not depend on
that."""

import os
import pwd
import shutil

import numpy as np
import pytest
from harness import DEEPPROF, PROFILE

from deepprof.model.correction import true_ns
from deepprof.model.file import load

WORK = """
static volatile long sink;
INLINE void spin(int steps) {
  long x = sink;
  for (int i = 0; i < steps; i++) asm volatile("imul %0, %0; imul %0, %0" : "+r"(x));
  sink = x;
}
"""
SHARES = f"""{WORK}
FN void small() {{ spin(40); }}
FN void larger() {{ spin(120); }}
FN int compare(const void *, const void *) {{ spin(40); return 0; }}
FN void direct() {{ for (int i = 0; i < 2000; i++) small(), larger(); GO_ON; }}
FN void called_back() {{
  static int pair[2];
  for (int i = 0; i < 4000; i++) qsort(pair, 2, sizeof(int), compare);
  GO_ON;
}}
FN void long_one() {{ spin(160000); }}
FN void root() {{ direct(); called_back(); long_one(); GO_ON; }}
int main() {{ for (long start = clock(); clock() - start < 1500000;) root(); }}
"""


def running_times(bench):
    """Each function's self time, without the time that the machine gave to others."""
    profile = load(str(bench.folder / PROFILE))
    nodes, waits = profile.tables.nodes, profile.tables.waits
    own = true_ns(nodes) - np.bincount(nodes["parent"] + 1, true_ns(nodes), len(nodes) + 1)[1:]
    own -= np.bincount(waits["node"], waits["preempted_ns"], len(nodes))
    return {profile.functions[f].name: ns for f, ns in zip(nodes["function"], own, strict=True)}


def check_shares(bench):
    times = running_times(bench)
    # In steps of spin: 80,000, 240,000, 160,000 and 160,000.
    assert times["larger"] / times["long_one"] == pytest.approx(1.5, rel=0.35)
    assert times["small"] / times["long_one"] == pytest.approx(0.5, rel=0.5)
    assert times["compare"] / times["long_one"] == pytest.approx(1.0, rel=0.45)
    assert times["direct"] < 0.3 * times["long_one"]


@pytest.mark.parametrize("options", [[], ["--sample", "1/2"]], ids=["all", "sampled"])
def test_short_calls_get_their_share_of_the_time(bench, options):
    report = bench.profile(bench.build(SHARES), options=options, same_output=False)
    check_shares(bench)
    assert report["run"]["costs"]["scale_measured"]


@pytest.mark.skipif(os.getuid() != 0, reason="the other tests already run as such a user")
def test_the_same_for_a_user_who_is_not_root(bench):
    """Such a user's samples leave out the kernel. It may read any file, to reach this
    installation."""
    program, user = bench.build(SHARES), pwd.getpwnam("nobody")
    os.chown(bench.folder, user.pw_uid, user.pw_gid)
    capability = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    as_user = [
        shutil.which("setpriv"),
        f"--reuid={user.pw_uid}",
        f"--regid={user.pw_gid}",
        "--clear-groups",
        *capability,
    ]
    done = bench.run(*as_user, DEEPPROF, "run", "--root", "root", "--", program)
    assert done.returncode == 0, done.stderr
    with open("/proc/sys/kernel/perf_event_paranoid") as setting:
        if int(setting.read()) > 2:
            assert bench.report().warns("no samples could be taken")
        else:
            check_shares(bench)


def test_without_samples_the_time_stays_in_the_timed_caller(bench):
    report = bench.profile(bench.build(SHARES), env={"DEEPPROF_PERF": "off"}, same_output=False)
    assert report.warns("no samples could be taken")
    assert "no context switches or samples" in report.process.stderr
    times = running_times(bench)
    assert times["direct"] > 10 * times["larger"] > 0
    assert report.calls["larger"] == 2000 * report.root["invocations"]


def test_the_hooks_are_taken_off_the_path_where_they_ran(bench):
    """One branch is nearly all hooks, and the other has none."""
    program = bench.build(f"""{WORK}
        FN void step() {{ spin(2); }}
        NO_SLEDS void bare() {{ step(); GO_ON; }}
        FN void many() {{ for (int i = 0; i < 20000; i++) bare(); GO_ON; }}
        FN void few() {{ spin(100000); }}
        FN void root() {{ many(); few(); GO_ON; }}
        int main() {{ for (long start = clock(); clock() - start < 1000000;) root(); }}""")
    nodes = {node["name"]: node for node in bench.profile(program, same_output=False)["nodes"]}
    assert nodes["few"]["total_ns"] > 0.9 * nodes["few"]["raw_total_ns"]
    assert nodes["many"]["total_ns"] < 0.85 * nodes["many"]["raw_total_ns"]
    assert nodes["step"]["total_ns"] > 0


def test_short_invocations_that_samples_held_up_are_all_still_counted(bench):
    program = bench.build(f"""{WORK}
        LEAF(leaf)
        FN void root() {{ spin(300); leaf(); GO_ON; }}
        int main() {{ for (int i = 0; i < 1000000; i++) root(); }}""")
    bench.profile(program)
    tables = load(str(bench.folder / PROFILE)).tables
    assert tables.nodes["samples"].sum() > 50
    assert tables.histogram["count"].sum() == 1_000_000
    assert np.bincount(tables.cells["node"], tables.cells["calls"]).tolist() == [1_000_000] * 2


def test_a_bands_times_add_up_to_no_more_than_the_whole(bench):
    bench.profile(bench.build(SHARES), same_output=False)
    tables = load(str(bench.folder / PROFILE)).tables
    for column in (lambda rows: rows["calls"], true_ns):
        banded = np.bincount(tables.cells["node"], column(tables.cells), len(tables.nodes))
        assert (banded <= column(tables.nodes)).all()
        assert banded == pytest.approx(column(tables.nodes), rel=1e-3)


def test_a_wait_in_a_call_that_is_not_timed_is_found(bench):
    program = bench.build("""
        FN void tiny(long i) { if (i == 400000) usleep(200000); GO_ON; }
        FN void other() { GO_ON; }
        FN void root() { for (long i = 0; i < 500000; i++) tiny(i), other(); GO_ON; }
        int main() { root(); }""")
    nodes = {node["name"]: node for node in bench.profile(program)["nodes"]}
    assert nodes["tiny"]["untimed"] > 0
    assert nodes["tiny"]["self_ns"] > 190_000_000
    assert nodes["tiny"]["inside"][0]["name"] == "usleep"
