"""What `report` and the summary look like, in a pipe and on a terminal."""

import fcntl
import json
import os
import pty
import re
import struct
import subprocess
import termios

import pytest
from harness import DEEPPROF, TOP, eventually, installed

PROGRAM = r"""
template <int N> KEEP void small() { GO_ON; }
template <int... N> INLINE void all_small() { (small<N>(), ...); }
namespace a_namespace_with_a_name_that_is_far_too_long::to_fit_on_a_narrow_terminal {
KEEP void sleeps() { usleep(200000); GO_ON; }
}
LEAF(shared)
FN void evil() asm("\"\x1b[2J[bold]<script>\"");
FN void evil() { usleep(10000); GO_ON; }
FN void recurse(int n) { if (n) recurse(n - 1); else usleep(10000); GO_ON; }
FN void often() { shared(); GO_ON; }
#define TEN(n) n##0, n##1, n##2, n##3, n##4, n##5, n##6, n##7, n##8, n##9
FN void root() {
  a_namespace_with_a_name_that_is_far_too_long::to_fit_on_a_narrow_terminal::sleeps();
  all_small<TEN(1), TEN(2), TEN(3), TEN(4), TEN(5), TEN(6)>();
  for (int i = 0; i < 100; i++) often();
  shared(), evil(), recurse(9);
  GO_ON;
}
int main() { root(); }
""".replace('\\"', "")


@pytest.fixture(scope="module")
def recorded(shared_bench):
    shared_bench.profile(shared_bench.build(PROGRAM, "-std=c++17"))
    return shared_bench


def on_terminal(bench, columns, *words, **env):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    variables = os.environ | {"TERM": "xterm", "NO_COLOR": ""} | env
    with subprocess.Popen([DEEPPROF, *words], cwd=bench.folder, stdout=theirs, env=variables):
        os.close(theirs)
        output = b""
        with open(ours, "rb", buffering=0) as screen, pytest.raises(OSError, match="Input/output"):
            while True:
                output += screen.read(65536)
    return output.decode()


def rows(text):
    """Each row of a table, as its calls and its name."""
    found = re.findall(r"^ *([\d,]+) .*%[ !]  [│├└ ]*(.*)$", text, re.M)
    return [(name, int(calls.replace(",", ""))) for calls, name in found]


def test_the_tree_is_folded_and_all_unfolds_it(recorded):
    text = recorded.deepprof("report").stdout
    assert re.search(r"^root: 1 invocation, p50 [\d.]+ m?s, p99 [\d.]+ m?s, max ", text, re.M)
    assert rows(text)[0] == ("root", 1)
    assert ("recurse (recursive)", 10) in rows(text)
    assert re.fullmatch(r"… \d+ more paths", rows(text)[-1][0])
    everything = rows(recorded.deepprof("report", "--all").stdout)
    assert len(everything) == len(recorded.report()["nodes"])
    assert ("small <42>", 1) in everything


def test_flat_sort_and_callers(recorded):
    by_calls = rows(recorded.deepprof("report", "--flat", "--sort", "calls").stdout)
    assert by_calls[:3] == [("shared", 101), ("often", 100), ("recurse", 10)]
    assert rows(recorded.deepprof("report", "--sort", "calls").stdout)[1] == ("often", 100)
    callers = rows(recorded.deepprof("report", "--callers", "shared", "--sort", "calls").stdout)
    assert callers == [("often", 100), ("root", 1)]
    assert "did you mean  shared" in recorded.refusal("report", "--callers", "sharde", status=2)


def test_recursion_counts_once_in_a_functions_total(recorded):
    document = json.loads(recorded.deepprof("report", "--json").stdout)
    [function] = [row for row in document["functions"] if row["name"] == "recurse"]
    levels = [node["total_ns"] for node in document["nodes"] if node["name"] == "recurse"]
    assert function["total_ns"] == function["self_ns"] == max(levels)
    assert sum(row["self_ns"] for row in document["functions"]) == document["roots"][0]["total_ns"]


def test_colour_only_on_a_terminal_and_names_stay_text(recorded):
    coloured = on_terminal(recorded, 200, "report", "--all")
    assert "\x1b[1m" in coloured
    assert "\x1b[2J" not in coloured
    piped = recorded.deepprof("report", "--all").stdout
    assert r"\x1b[2J[bold]<script>" in piped
    assert "\x1b" not in piped + on_terminal(recorded, 200, "report", NO_COLOR="1")


@pytest.mark.parametrize("columns", [60, 80])
@pytest.mark.parametrize("view", [[], ["--all"], ["--flat"], ["--callers", "sleeps"]])
def test_it_fits_the_terminal(recorded, columns, view):
    text = on_terminal(recorded, columns, "report", *view, NO_COLOR="1")
    assert max(map(len, text.splitlines())) <= columns
    assert "::sleeps" in text


def test_an_ascii_locale_and_a_closed_pipe(recorded):
    assert recorded.deepprof("report", env={"PYTHONIOENCODING": "ascii"}).stdout.isascii()
    done = recorded.run(
        "sh", "-c", f"{DEEPPROF} symbols program | true; {DEEPPROF} report >/dev/full"
    )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "No space left" in done.stderr


def test_status_line_and_ctrl_c_on_a_terminal(bench):
    program = bench.build("""
        LEAF(root)
        int main() {
          for (int i = 0; i < 7; i++) root();
          printf("no newline"), fflush(stdout), pause();
        }
    """)

    def tmux(*words):
        return bench.run(installed("tmux"), "-S", "socket", "-f", "/dev/null", *words).stdout

    command = f"trap : INT; {DEEPPROF} run --root root -- {program}; echo status $?; read line"
    tmux("new-session", "-d", "-x", "100", "-y", "20", "sh", "-c", command)
    try:
        eventually(lambda: "7 invocations" in tmux("capture-pane", "-p"), "the status line shows")
        assert "no newline" in tmux("capture-pane", "-p")
        tmux("send-keys", "C-c")
        eventually(lambda: "status 130" in tmux("capture-pane", "-p"), "it has ended")
        assert "Ctrl-C to stop" not in tmux("capture-pane", "-p")
    finally:
        tmux("kill-server")
    assert bench.report().paths == {"root": 7}


def test_help_imports_nothing_heavy(bench):
    imports = bench.deepprof("--help", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "deepprof.cli.run" in imports
    assert not re.search(r"\b(numpy|cffi|rich|numba)\b", imports)


def test_the_example(bench):
    program = bench.build(TOP / "examples" / "server.cpp")
    report = bench.profile(program, "8000", roots=["Foo::bar"])
    assert report.root["invocations"] == 16_000
    assert report.paths["Foo::bar;Foo::execute;Table::insert;Table::compact"] == 16
    assert report.calls["checksum"] == 2 * 16_000 + 16
