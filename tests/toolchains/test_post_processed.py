"""Files that were changed after they were linked, or whose debug information lies elsewhere."""

import re

import pytest
from event_programs import SAID, TALKER, said, timelines
from harness import DEEPPROF, PROFILE, installed
from toolchains import gcc, on_x86, stock, xray

from deepprof.binary import inlining
from deepprof.binary.module import Module
from deepprof.binary.patterns import Pattern
from deepprof.model.file import load

SOURCE = """
    LEAF(leaf)
    FN void middle() { leaf(); GO_ON; }
    FN void root() { middle(); leaf(); GO_ON; }
    int main(int count, char **) {
      if (count > 1) rendezvous("ready");
      for (int i = 0; i < 10; i++) root();
    }
"""
TREE = {"root": 10, "root;middle": 10, "root;middle;leaf": 10, "root;leaf": 10}


def tool(bench, *command):
    done = bench.run(installed(command[0]), *command[1:])
    assert done.returncode == 0, done.stderr


def split_off(bench, program, *options):
    tool(bench, "objcopy", "--only-keep-debug", *options, program, "program.debug")
    tool(bench, "objcopy", "--strip-all", "--add-gnu-debuglink=program.debug", program)


@on_x86
@pytest.mark.parametrize(
    ("toolchain", "options"),
    [(xray, "--use-old-text --align-text=16"), (xray, "--skip-funcs=root,leaf"), (gcc, "")],
)
def test_bolt_leaves_sleds_that_are_stale_or_only_in_some_functions(bench, toolchain, options):
    bench.toolchain = toolchain("--link")
    program = bench.build(SOURCE, "-Wl,--emit-relocs")
    tool(bench, "/usr/lib/llvm-19/bin/llvm-bolt", program, "-o", "bolted", *options.split())
    assert not len(Module(str(bench.folder / "bolted")).sleds)
    report = bench.profile("./bolted")
    assert report.paths == TREE
    assert not report.warns("could not be probed")


@on_x86
@pytest.mark.parametrize(("version", "level"), [(14, "-O0"), (19, "-O2")])
def test_without_the_compilers_comment_events_are_judged_by_their_code(bench, version, level):
    program = bench.build(TALKER, level, version=version)
    tool(bench, "objcopy", "--remove-section=.comment", program)
    report = bench.profile(program, options=["--timing", "all"])
    assert report.warns("stayed off") == (version == 14)
    if version != 14:
        assert said(timelines(bench)[0])[: len(SAID)] == SAID


@on_x86
@pytest.mark.parametrize("compiler", ["g++", "clang++-19"])
def test_without_the_comment_the_code_tells_who_calls_the_exit_hook(bench, compiler):
    source = """
        struct Guard { ~Guard() { GO_ON; } };
        FN void fail() { throw 1; }
        int main() { try { Guard guard; fail(); } catch (int) {} }
    """
    program = bench.build(source, compiler=compiler, sleds=["-finstrument-functions"])
    tool(bench, "objcopy", "--remove-section=.comment", program)
    assert Module(str(bench.folder / program)).exceptions_skip_exit_hook == (compiler != "g++")


def test_without_the_comment_rust_is_known_by_its_symbols(bench):
    (bench.folder / "empty.rs").write_text("fn main() {}")
    tool(bench, "rustc", "empty.rs")
    for program in ("empty", bench.build(SOURCE)):
        tool(bench, "objcopy", "--remove-section=.comment", program)
        assert Module(str(bench.folder / program)).is_rust == (program == "empty")


@pytest.mark.parametrize("toolchain", [xray, lambda: stock("g++")])
def test_split_dwarf_gives_lines_without_its_dwo_files(bench, toolchain):
    bench.toolchain = toolchain()
    module = Module(str(bench.folder / bench.build(SOURCE, "-g", "-gsplit-dwarf")))
    [dwo] = bench.folder.glob("*.dwo")
    dwo.unlink()
    address = int(module.symbols.addresses[module.symbols.names.index("root")])
    assert module.source_lines([address]) == {address: (str(bench.folder / "program.cpp"), 5)}


@pytest.mark.parametrize("place", ["inside", "/usr/lib/debug"])
def test_a_debug_file_that_only_the_process_can_see(bench, place):
    """Its lines are looked up when the process, and so its root, has gone."""
    split_off(bench, program := bench.build(SOURCE, "-g"))
    (bench.folder / "inside").mkdir()
    mount = "mount -t tmpfs none"
    if place == "inside":
        script = f"{mount} inside && mv program program.debug inside && exec inside/program wait"
    else:
        script = (
            "mkdir upper work && mkdir upper/debug && mv program.debug upper/debug && "
            f"mount -t overlay -o lowerdir=/usr/lib:upper none /usr/lib && exec {program} wait"
        )
    if bench.run("unshare", "-m", "true").returncode:
        pytest.skip("mount namespaces are not allowed here")
    process = bench.start("unshare", "-m", "sh", "-c", script)
    assert process.stdout.readline().startswith("ready"), process.stderr.read()
    attached = bench.start(DEEPPROF, "attach", "-p", process.pid, "--root", "root")
    assert any("recording" in line for line in attached.stderr)
    process.communicate("\n")
    attached.communicate()
    assert bench.report().paths == TREE
    assert all(function.line for function in load(str(bench.folder / PROFILE)).functions)


@pytest.mark.parametrize("packing", ["none", "zlib"])
def test_the_limit_on_dwarf_is_for_the_debug_file_as_it_is_loaded(bench, monkeypatch, packing):
    members = "".join(f"int m{number};" for number in range(4000))
    source = f"""
        struct Large {{ {members} }} *volatile large;
        inline void tiny() {{ GO_ON; }}
        int main() {{ tiny(); }}
    """
    program = bench.build(source, "-g", "-fstandalone-debug", sleds=())
    sections = bench.run("readelf", "-SW", program).stdout
    size = int(re.search(r"\.debug_info +\w+ +\w+ +\w+ +(\w+)", sections)[1], 16)
    split_off(bench, program, f"--compress-debug-sections={packing}")
    module = Module(str(bench.folder / program))
    assert inlining.inlined_into(Pattern("tiny"), module) == ["main"]
    assert module.identity.size < size
    monkeypatch.setattr(inlining, "LARGEST_DWARF", size - 1)
    assert inlining.inlined_into(Pattern("tiny"), module) == []
