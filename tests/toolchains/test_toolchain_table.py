"""Each cell of the table in docs/build.md that says yes."""

import re

import pytest
from harness import PROFILE, TOP, Workbench, clang, eventually, installed
from toolchains import FOREIGN, Emulated, Toolchain, flags, gcc, xray

import deepprof

CXX = """
#include <sys/prctl.h>
LEAF(leaf)
FN void root() { leaf(); leaf(); }
int main(int count, char **) {
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  puts("ready"), fflush(stdout);
  for (int i = 0; i < 3 || count > 1; i++) root(), usleep(1000);
}"""
RUST = """
extern "C" { fn prctl(option: i32, ...) -> i32; }
#[no_mangle] #[inline(never)] pub fn leaf() { std::hint::black_box(()); }
#[no_mangle] #[inline(never)] pub fn root() { leaf(); leaf(); }
fn main() {
    unsafe { prctl(0x59616d61, -1i64) };
    println!("ready");
    for _ in 0..if std::env::args().count() > 1 { u64::MAX } else { 3 } {
        root();
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
}"""
TOOLCHAINS = {
    "clang": lambda: xray("--link"),
    "gcc": lambda: gcc("--link"),
    "`-finstrument-functions`": lambda: Toolchain("g++", ["-finstrument-functions"]),
    "`-fpatchable-function-entry`": lambda: Toolchain("g++", ["-fpatchable-function-entry=5"]),
    "static, clang": lambda: xray("--link", "--static"),
    "static, gcc": lambda: gcc("--link", "--static"),
    "ASan": lambda: Toolchain(clang(), [*flags(), "-fsanitize=address"], flags("--link")),
    "UBSan": lambda: Toolchain(clang(), [*flags(), "-fsanitize=undefined"], flags("--link")),
    "TSan": lambda: Toolchain(clang(), [*flags(), "-fsanitize=thread"], flags("--link")),
    "no flags": lambda: Toolchain("g++", []),
    "static, no sleds": lambda: Toolchain("g++", [], flags("--link", "--static")[-3:]),
    "ASan, no sleds": lambda: Toolchain(clang(), ["-fsanitize=address"]),
    "AArch64, clang": lambda: None,
    "AArch64, no flags": lambda: None,
}


def cells():
    text = (TOP / "docs" / "build.md").read_text()
    table = re.search(r"(?m)^\| build \|.*\n(\|.*\n)+", text)[0].splitlines()
    heading, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table)
    return [
        (row[0], feature)
        for row in rows
        for feature, cell in zip(heading, row, strict=True)
        if cell.startswith("yes") and (FOREIGN == "aarch64" or row[0].startswith("AArch64"))
    ]


def build(bench, row):
    if "Rust" not in row:
        bench.toolchain = TOOLCHAINS[row]() or bench.toolchain
        return bench.build(CXX)
    (bench.folder / "program.rs").write_text(RUST)
    words = [installed("rustc"), "-O", *flags("--compiler", "rustc"), "program.rs"]
    words += flags("--compiler", "rustc", "--link", *["--static"] * ("static" in row))
    assert bench.run(*words, env={"RUSTC_BOOTSTRAP": "1"}).returncode == 0
    return "./program"


def hits(bench, program, *statements):
    options = [word for statement in statements for word in ("--instrument", statement)]
    bench.profile(program, roots=[], options=options)
    return len(deepprof.sql("select * from trace_log", bench.folder / PROFILE))


def trees(bench, program):
    assert bench.profile(program).paths == {"root": 3, "root;leaf": 6}


def entry_points(bench, program):
    assert hits(bench, program, "ADD 'leaf' LOG ENTRY 'in'") == 6


def exit_points(bench, program):
    assert hits(bench, program, "ADD 'leaf' LOG EXIT 'out'", "ADD 'root' LOG EXIT 'out'") == 9


def coverage(bench, program):
    only = ["--module", "program*", "--only", "leaf", "--only", "root"]
    assert bench.coverage(program, options=only)["leaf"].state == "hit"
    covered = bench.coverage(program, options=["--counts", *only])
    assert (covered["root"].calls, covered["leaf"].calls) == (3, 6)


def attach(bench, program, has_coverage):
    """Twice, and then for counts: a second recording finds what the first has left."""
    server = bench.start(program, "forever")
    assert server.stdout.readline() == "ready\n"
    for _ in range(2):
        done = bench.deepprof("attach", "-p", server.pid, "--root", "root", "--count", 5)
        assert done.returncode == 0, done.stderr
        assert bench.report().paths == {"root": 5, "root;leaf": 10}

    def counts_calls():
        only = ("--counts", "--only", "leaf", "--duration=0.1s")
        done = bench.deepprof("coverage", "-p", server.pid, *only)
        assert (done.returncode, bench.covered()["leaf"].reason) == (0, ""), done.stderr
        return bench.covered()["leaf"].calls

    if has_coverage:
        eventually(counts_calls, "a call is counted")
    assert server.poll() is None


CHECKS = {
    "trees": trees,
    "ENTRY points": entry_points,
    "other points": exit_points,
    "coverage, counts": coverage,
}


@pytest.mark.parametrize(("row", "feature"), cells())
def test_yes(tmp_path, row, feature):
    emulated = row.startswith("AArch64") and FOREIGN == "aarch64"
    with (Emulated if emulated else Workbench)(tmp_path) as bench:
        if row == "AArch64, no flags":
            bench.sleds = ()
            bench.toolchain = None if emulated else Toolchain("g++", [])
        if feature == "attach":
            attach(bench, build(bench, row), (row, "coverage, counts") in cells())
        else:
            CHECKS[feature](bench, build(bench, row))
