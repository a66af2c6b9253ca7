"""XRay builds whose sleds do not mark each call once: a loop passes one, or the exits have none."""

import pytest
from harness import SLEDS
from toolchains import FOREIGN, Emulated, on_x86

from deepprof.binary.finding.flaws import Loop, _site
from deepprof.binary.module import Module
from deepprof.binary.sites import Form
from deepprof.model.coverage import NOT_COUNTED

LOOPS = """
struct Link { Link *next; volatile long hits; } links[10];
#define TEN(what) what what what what what what what what what what
FN void near(Link *link) { do link->hits += 1; while ((link = link->next)); }
FN void far(Link *link) { do { TEN(TEN(link->hits += 1;)) } while ((link = link->next)); }
FN int root() { near(links); far(links); return links[9].hits; }
int main() {
  for (int i = 0; i < 9; i++) links[i].next = links + i + 1;
  for (int i = 0; i < 99; i++) root();
  return root() != 10100;
}"""
NO_EXITS = """
LEAF(leaf)
FN void jumps() { leaf(); }
FN void root() { jumps(); leaf(); GO_ON; }
int main() { for (int i = 0; i < 3; i++) root(), usleep(300000); }"""
ENTRIES_ALONE = [*SLEDS, "-fxray-instrumentation-bundle=function-entry"]
TREE = {"root": 3, "root;jumps": 3, "root;jumps;leaf": 3, "root;leaf": 3}


def check_loops(bench, program, file):
    sites = Module(str(bench.folder / file)).sites
    assert (sites["form"] == Form.LOOP).sum() == 2, "the compiler makes no such loops"
    for options in ([], ["--linger", "0"]):
        report = bench.profile(program, options=options)
        assert report.process.returncode == 0
        assert report.paths == {"root": 100, "root;near": 100, "root;far": 100}
    assert bench.profile(program, roots=["far"]).paths == {"far": 100}


@pytest.mark.parametrize("flags", ["", pytest.param("-fcf-protection", marks=on_x86)])
def test_a_loop_back_to_the_entry_is_no_call(bench, flags):
    program = bench.build(LOOPS, *flags.split(), version=19)
    check_loops(bench, program, program)
    point = ["--instrument", "ADD 'near' LOG ENTRY 'seen'"]
    assert bench.profile(program, roots=[], options=point).process.stderr.count("LOG seen") == 100
    near = bench.coverage(program, options=["--counts"])["near"]
    assert (near.hit, near.calls) == (True, NOT_COUNTED)


@on_x86
@pytest.mark.parametrize("flags", ["", "-fcf-protection"])
def test_a_loop_back_to_the_nop_before_the_sled_is_no_call(bench, flags):
    source = LOOPS.replace(
        "FN void", 'asm(".p2align 1; int3");\nFN __attribute__((section(".text"))) void', 1
    )
    program = bench.build(source, "-Os", *flags.split(), version=19)
    sites = Module(str(bench.folder / program)).sites
    assert (sites["function"][sites["form"] == Form.LOOP] % 2).any(), "none is at an odd address"
    check_loops(bench, program, program)


@pytest.mark.parametrize(
    ("address", "compiled", "past", "site"),
    [
        (63, "75e9", "75f4", (63, 0xF475E975)),
        (0, "e9f8feffff", "e903ffffff", (1, 0xFF03FEF8)),
        (62, "e9f8feffff", "e903ffffff", (63, 0)),
        (0, "e9f8fffeff", "e90300ffff", (1, 0)),
    ],
)
def test_a_branch_is_changed_only_by_one_store(address, compiled, past, site):
    assert _site(Loop(0, address, bytes.fromhex(compiled), bytes.fromhex(past))) == site


def test_entry_sleds_without_exits_give_way_to_probes(bench):
    report = bench.profile(bench.build(NO_EXITS, sleds=ENTRIES_ALONE, version=19))
    assert (report.paths, report["warnings"]) == (TREE, [])
    assert report.root["p50_ns"] < 300e6


@pytest.mark.parametrize("protected", [False, True])
def test_both_on_the_other_architecture(tmp_path, protected):
    flag = "-mbranch-protection=bti" if FOREIGN == "aarch64" else "-fcf-protection"
    with Emulated(tmp_path) as bench:
        check_loops(bench, bench.build(LOOPS, *[flag] * protected), "program.elf")
        assert bench.profile(bench.build(NO_EXITS, sleds=ENTRIES_ALONE)).paths == TREE
