"""Points in real processes: `deepprof instrument`, and `run --instrument`."""

import json
import os
import re
import shutil
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from example_server import start_example_server
from harness import DEEPPROF, PROFILE, eventually, installed

from deepprof.binary import source_lines
from deepprof.instrument.feed import BURST
from deepprof.instrument.trace_log import MOST_HITS
from deepprof.model.file import load

# Yama would keep deepprof out, since it is not the program's parent.
WELCOME = """
#include <sys/prctl.h>
__attribute__((constructor)) static void welcome() { prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); }
"""
# Each line on stdin is a request: how often to serve it, and its tag.
PROGRAM = f"""{WELCOME}
#include <deepprof.h>
LEAF(leaf)
INLINE void folded() {{ leaf(); }}
FN void inside() {{ folded(); GO_ON; }}
FN void outside() {{ leaf(); GO_ON; }}
FN void jumps() {{ leaf(); }}
FN void naps() {{ usleep(2000); GO_ON; }}
FN void root() {{ inside(); GO_ON; }}
int main() {{
  char tag[64];
  puts("ready"), fflush(stdout);
  for (int count; scanf("%d %63s", &count, tag) == 2; fflush(stdout)) {{
    long began = now_ns();
    deepprof_set_tag(tag);
    for (int i = 0; i < count; i++) root(), outside(), jumps();
    if (count) naps();
    printf("%s %ld\\n", IS_ON(leaf) ? "on" : "off", now_ns() - began);
  }}
}}
"""


@pytest.fixture(scope="module")
def program(shared_bench):
    return shared_bench.folder / shared_bench.build(PROGRAM, "-g", "-fomit-frame-pointer")


@pytest.fixture
def server(bench, program):
    process = bench.start(program)
    assert process.stdout.readline() == "ready\n"
    return process


def serve(server, count=1, tag="none"):
    """Whether leaf is patched, and how many nanoseconds the request took."""
    server.stdin.write(f"{count} {tag}\n")
    state, took = server.stdout.readline().split()
    return state, int(took)


class Client:
    """A `deepprof instrument` that reads a pipe."""

    def __init__(self, bench, pid):
        self._said = bench.folder / "said"
        with self._said.open("w") as stderr:
            self.process = bench.start(DEEPPROF, "instrument", "-p", pid, "--json", stderr=stderr)

    @property
    def said(self):
        return self._said.read_text()

    def rows(self, query):
        self.process.stdin.write(f"{query};\n")
        line = self.process.stdout.readline()
        while line and not line.endswith("]\n"):
            line += self.process.stdout.readline()
        assert line, self.said
        return [tuple(row.values()) for row in json.loads(line)]

    def do(self, *statements):
        """Gives the ids of the points that there are afterwards."""
        ids = self.rows(";".join([*statements, "SELECT id FROM system.instrumentation ORDER BY 1"]))
        return [number for (number,) in ids]

    def end(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(60) == 0, self.said


def run(bench, *statements, command, requests="1 none\n", options=()):
    words = [word for statement in statements for word in ("--instrument", statement)]
    done = bench.deepprof("run", *words, *options, "--", *command, input=requests)
    assert done.returncode == 0, done.stderr
    return done, load(str(bench.folder / PROFILE)).instrumentation


def callers(found, point):
    """For each of its hits, the nearest real caller."""
    stacks = [found.stacks[hit.stack].symbols for hit in found.hits if hit.point == point]
    return [[name for name in names if "inlined" not in name][1] for names in stacks]


def test_log_shows_its_stack_without_frame_pointers(bench, program):
    done, found = run(bench, "ADD 'leaf' LOG ENTRY 'hi\x1b[2J'", command=[program])
    stack = found.stacks[found.hits[0].stack]
    assert stack.symbols[:5] == ["leaf", "folded() (inlined)", "inside", "root", "main"]
    source = Path(f"{program}.cpp").read_text().split("\n")
    texts = [source[int(line.rpartition(".cpp:")[2]) - 1] for line in stack.lines[:5]]
    wanted = ["LEAF(leaf)", "void folded", "void inside", "void root", "root(), outside()"]
    assert all(words in text for words, text in zip(wanted, texts, strict=True)), texts
    assert callers(found, 0) == ["inside", "outside", "main"]
    assert done.stderr.count(r"deepprof: LOG hi\x1b[2J") == 3
    assert f"3  root  {stack.lines[3]}" in done.stderr
    assert re.fullmatch(r"ready\non \d+\n", done.stdout)


def test_addr2line_gives_the_same_lines(program, monkeypatch):
    listed = subprocess.check_output(["nm", program], text=True)
    inside_call = int(re.search(r"(\w+) T root\n", listed)[1], 16) + 13
    best = source_lines.scopes_at(str(program), [inside_call])
    monkeypatch.setattr(source_lines, "_SYMBOLIZERS", ())
    [scope] = source_lines.scopes_at(str(program), [inside_call])[inside_call]
    assert (scope.symbol, scope.line) == ("root", best[inside_call][0].line)


def test_handlers_run_in_order_and_the_report_shows_them(bench, program):
    done, found = run(
        bench,
        "ADD 'naps' LOG ENTRY 'first'; ADD 'naps' SLEEP ENTRY 0.01 0.02",
        "ADD 'naps' LOG ENTRY 'second'; ADD 'naps' PROFILE; ADD 'jumps' LOG EXIT 'tail'",
        command=[program],
        requests="1 a\n1 b\n",
    )
    order = [(hit.point, hit.at_exit) for hit in found.hits]
    assert order == [(4, True), (0, False), (1, False), (2, False), (3, False), (3, True)] * 2
    assert found.hits[3].time_ns - found.hits[1].time_ns >= 9_900_000
    assert [hit.query_id for hit in found.hits] == ["a"] * 6 + ["b"] * 6

    report = bench.report()
    assert (report["roots"], report["warnings"], report["hits_dropped"]) == ([], [], 0)
    assert [point["hits"] for point in report["points"]] == [2, 2, 2, 4, 2]
    assert report["points"][3]["calls"] == 2
    assert report["points"][3]["p50_ns"] >= 1_900_000
    shown = bench.deepprof("report").stdout
    assert "12 hits of 5 points" in shown
    for text in (shown, done.stderr):
        assert re.search(r"3 +4 +2 .*s +PROFILE +naps\n", text)
        assert re.search(r"1 +2 +SLEEP ENTRY 0.01 0.02 +naps\n", text)


def test_under_for_query_and_descendants_behind_a_wrapper(bench, program):
    _, found = run(
        bench,
        "ADD 'leaf' LOG ENTRY '' UNDER 'root'",
        "ADD 'leaf' LOG EXIT '' FOR QUERY 'q2'",
        "ADD 'outside' PROFILE DESCENDANTS",
        "ADD 'absent' PROFILE",
        command=["sh", "-c", program],
        requests="2 q1\n1 q2\n1 q22\n",
    )
    assert callers(found, 0) == ["inside"] * 4
    assert [hit.query_id for hit in found.hits if hit.point == 1] == ["q2"] * 3
    report = bench.report()
    assert (report.paths["outside;leaf"], report.paths["root;inside;leaf"]) == (4, 4)
    assert report.warns("no function matches 'absent'")


def test_an_add_reaches_a_plugin_that_is_loaded_later(bench):
    plugin = bench.build("LEAF(work_more)\n", "-shared", "-fPIC", name="plugin.so")
    host = bench.build(f"""
        LEAF(work_here)
        int main() {{
          work_here();
          ((void (*)())dlsym(dlopen("{plugin}", RTLD_NOW), "work_more"))();
        }}
    """)
    _, found = run(bench, "ADD 'work' LOG EXIT ''", command=[host])
    assert [point.symbol for point in found.points] == ["work_here", "work_more"]
    assert found.points[0].function_id != found.points[1].function_id
    assert (callers(found, 0), callers(found, 1)) == (["main"], ["main"])


def test_tag_records_only_the_invocations_that_fit(bench, program):
    options = ("--root", "root", "--tag", "q?-*")
    run(bench, command=[program], requests="1 q1-a\n2 q12-a\n4 q2-\n", options=options)
    assert bench.report().paths["root"] == 5
    assert "127 bytes" in bench.refusal("run", "--root", "root", "--tag", "x" * 128, program)


def test_a_flood_is_bounded_and_counted(bench, program):
    done, found = run(bench, "ADD 'leaf' LOG ENTRY 'x'", command=[program], requests="200000 a\n")
    assert 0 < len(found.hits) <= MOST_HITS
    assert len(found.hits) + found.dropped == 600_000
    assert f"{found.dropped:,} hits dropped" in done.stderr
    assert "not shown" in done.stderr
    assert done.stderr.count("deepprof: LOG x") < 20 * BURST


def test_a_flood_spares_a_rare_point(bench):
    program = bench.build("""
        LEAF(hot)
        FN void rare() { for (int i = 0; i < 100000; i++) hot(); GO_ON; }
        int main() { for (int i = 0; i < 15; i++) rare(), usleep(30000); }""")
    statements = ("ADD 'rare' PROFILE", "ADD 'hot' PROFILE")
    _, found = run(bench, *statements, command=[program], requests="")
    assert found.dropped
    assert sum(hit.point == 0 and hit.duration_ns > 0 for hit in found.hits) == 15


def test_a_query_limits_the_tree_and_pairs_only_its_own_calls(bench):
    program = bench.build("""
        #include <deepprof.h>
        LEAF(leaf)
        FN void serve() { leaf(); GO_ON; }
        FN void retag(const char *tag) { deepprof_set_tag(tag); GO_ON; }
        int main() {
          for (int i = 0; i < 30; i++) retag(i % 3 ? "z" : "q"), serve();
        }""")
    statements = (
        "ADD 'retag' PROFILE FOR QUERY 'q'",
        "ADD 'serve' PROFILE DESCENDANTS FOR QUERY 'q'",
    )
    _, found = run(bench, *statements, command=[program], requests="")
    assert bench.report().paths == {"serve": 10, "serve;leaf": 10}
    assert [hit.duration_ns for hit in found.hits if hit.point == 0] == [-1] * 20
    assert sum(hit.duration_ns >= 0 for hit in found.hits if hit.point == 1) == 10


def test_mistakes_are_refused_before_the_process_is_touched(bench, server, program):
    good = "ADD 'leaf' PROFILE"
    for statement, words in [
        ("ADD 'leaf' SLEEP ENTRY -1", "statement 2, column 24"),
        ("ADD 'leav' PROFILE", "did you mean  leaf"),
        ("ADD 'leaf' PROFILE UNDER 'absent'", "no function matches 'absent'"),
        ("SELECT FROM WHERE", "syntax error"),
    ]:
        assert words in bench.refusal("instrument", "-p", server.pid, good, statement, status=2)
    assert "no statement" in bench.refusal("instrument", "-p", server.pid, status=2)
    assert "libdeepprof" not in Path(f"/proc/{server.pid}/maps").read_text()
    assert "did you mean" in bench.refusal("run", "--instrument", "ADD 'leav' PROFILE", program)
    assert not (bench.folder / PROFILE).exists()


def test_ids_removal_and_unpatching(bench, server):
    client = Client(bench, server.pid)
    assert client.do("ADD 'leaf' PROFILE", "ADD 'side' LOG EXIT 'a'") == [0, 1, 2]
    assert client.do("ADD 'lea' SLEEP ENTRY 0", "REMOVE 'leaf'") == [1, 2, 3]
    assert serve(server)[0] == "on"
    hits = "SELECT function_name, handler, count(*) FROM system.trace_log GROUP BY ALL ORDER BY 1"
    assert client.rows(hits) == [("inside", "log", 1), ("leaf", "sleep", 3), ("outside", "log", 1)]
    joined = "SELECT symbol_demangled FROM system.symbols JOIN system.instrumentation"
    assert client.rows(f"{joined} USING (function_id) WHERE id = 3") == [("leaf",)]
    assert client.do("REMOVE (SELECT id FROM system.instrumentation WHERE handler = 'sleep')") == [
        1,
        2,
    ]
    assert serve(server, 0)[0] == "off"
    assert client.do("REMOVE 1", "ADD 'leaf' PROFILE") == [2, 4]
    assert f"pid {client.process.pid}" in bench.refusal(
        "instrument", "-p", server.pid, "REMOVE ALL", status=2
    )
    assert serve(server, 0)[0] == "on"
    assert client.do("REMOVE ALL") == []
    assert serve(server, 0)[0] == "off"

    client.process.stdin.write("REMOVE 4\n")
    assert client.process.wait(60) == 2
    assert "there is no point 4" in client.said
    assert [point["removed"] for point in bench.report()["points"]] == [True] * 5


def test_points_stay_for_the_duration_or_until_none_is_left(bench, server):
    (bench.folder / "points").write_text("ADD 'leaf' PROFILE\nREMOVE ALL\nSELECT 6 * 7 AS n\n")
    done = bench.deepprof("instrument", "-p", server.pid, "-f", "points")
    assert (done.returncode, done.stdout.split()) == (0, ["n", "42"])
    done = bench.deepprof("instrument", "-p", server.pid, "ADD 'leaf' PROFILE", "--duration", ".2s")
    assert done.returncode == 0
    assert bench.report()["run"]["duration_ns"] >= 190_000_000
    assert serve(server, 0)[0] == "off"


def test_the_end_of_the_process_ends_the_session(bench, server):
    client = Client(bench, server.pid)
    client.do("ADD 'leaf' PROFILE")
    serve(server)
    server.stdin.close()
    assert client.process.wait(60) == 0
    assert f"process {server.pid} has ended" in client.said
    assert bench.report()["points"][0]["calls"] == 3


def test_a_killed_deepprof_leaves_no_sleep(bench, server):
    client = Client(bench, server.pid)
    client.do("ADD 'leaf' LOG ENTRY 'asleep'", "ADD 'leaf' SLEEP ENTRY 3600")
    server.stdin.write("1 a\n")
    eventually(lambda: "deepprof: LOG asleep" in client.said, "it sleeps")
    client.process.kill()
    assert server.stdout.readline()
    eventually(lambda: serve(server, 100)[0] == "off", "it is unpatched")


def test_add_and_remove_raced_under_load_fire_only_their_own_function(bench):
    server, results = start_example_server(bench)
    client = Client(bench, server.pid)
    names = ["Table::find", "Foo::reply", "parse(", "Table::insert", "Foo::execute", "checksum"]
    handlers = ["LOG ENTRY 'in'", "PROFILE", "LOG EXIT 'out'", "SLEEP ENTRY 0 0.00001", "PROFILE"]
    statements = [f"ADD '{names[0]}' PROFILE"]
    for turn in range(1, 60):
        statements += [f"ADD '{names[turn % 6]}' {handlers[turn % 5]}"]
        statements += [f"REMOVE '{names[(turn - 1) % 6]}'"]

    def race():
        assert client.do(*statements, "REMOVE ALL") == []
        return client.rows("SELECT count(DISTINCT function_id) FROM system.trace_log")[0][0] > 1

    eventually(race, "several functions have been hit")
    client.end()
    server.stdin.close()
    assert server.wait(60) == 0
    assert len(set(results.read_text().splitlines())) == 1

    found = load(str(bench.folder / PROFILE)).instrumentation
    fired = Counter((found.points[hit.point].symbol, hit.stack) for hit in found.hits)
    assert all(found.stacks[stack].symbols[0] == symbol for symbol, stack in fired)
    ends = {(found.points[hit.point].entry_type, hit.at_exit) for hit in found.hits}
    assert not ends & {("Entry", True), ("Exit", False)}


def test_the_prompt_completes_remembers_and_keeps_its_line(bench, server):
    tmux = (installed("tmux"), "-S", "tmux.socket", "-f", os.devnull)

    def keys(*words):
        assert bench.run(*tmux, "send-keys", *words).returncode == 0

    def screen():
        return bench.run(*tmux, "capture-pane", "-p", "-J").stdout.strip()

    def shows(text, last=False):
        eventually(lambda: screen().endswith(text) if last else text in screen(), text)

    command = f"XDG_STATE_HOME=state {DEEPPROF} instrument -p {server.pid}; echo status $?; read a"
    started = bench.run(*tmux, "new", "-d", "-x", 160, "-y", 100, shutil.which("sh"), "-c", command)
    assert started.returncode == 0, started.stderr
    try:
        shows("deepprof>", last=True)
        keys("add 'outs", "Tab")
        shows("add 'outside'", last=True)
        keys(" l", "Tab")
        shows("add 'outside' LOG")
        keys(" entry 'seen'", "Enter")
        shows("added point 0")
        keys("REMOVE 7", "Enter")
        shows("there is no point 7")
        keys("SELECT count(*) + 40")
        shows("deepprof> SELECT count(*) + 40", last=True)
        serve(server, 2)
        shows("same stack\ndeepprof> SELECT count(*) + 40", last=True)
        assert screen().count("count(*)") == 1
        keys(" FROM system.trace_log", "Enter")
        shows("42\ndeepprof>", last=True)
        keys("Up", "Up")
        shows("deepprof> REMOVE 7", last=True)
        keys("C-c")
        shows("deepprof>", last=True)
        keys("C-d")
        shows("status 0")
    finally:
        bench.run(*tmux, "kill-server")
    assert bench.report()["points"][0]["hits"] == 2
    assert "REMOVE 7" in (bench.folder / "state" / "deepprof" / "history").read_text()
