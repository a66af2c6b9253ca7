"""No profile is empty without a reason; and `symbols`, `doctor` and `flags`."""

import json
import re
import shutil

import pytest
from harness import PROFILE

from deepprof.binary.debug_files import find_debug_file
from deepprof.binary.elf import ElfFile

NAMES = "programs/names.cpp"


@pytest.fixture(scope="module")
def programs(shared_bench):
    shared_bench.build(NAMES, "-g")
    shared_bench.build(NAMES, "-gdwarf-4", name="dwarf4")
    shared_bench.build(NAMES, name="plain", sleds=[])
    shared_bench.build(NAMES, name="threshold", sleds=["-fxray-instrument"])
    shared_bench.build(NAMES, "-s", name="stripped")
    shared_bench.build(NAMES, "-static", "-Wl,--no-warnings", name="static")
    return shared_bench


@pytest.mark.parametrize(
    ("program", "root", "words"),
    [
        ("program", "Foo::Bar", ["no function matches", "did you mean  db::Foo::bar", "symbols"]),
        ("program", "Foo::barier", ["did you mean  db::Foo::barrier"]),
        ("program", "close", ["2 different functions", "db::File::close", "db::Foo::close"]),
        ("program", "Foo::bar(long)", ["no overload", "db::Foo::bar(int) const"]),
        ("program", "re:[[:alpha:]]", ["not a valid regular expression"]),
        ("program", "folded", ["was inlined", "inlined into  main", "noinline"]),
        ("dwarf4", "folded", ["was inlined", "inlined into  main"]),
        ("program", "re:(", ["not a valid regular expression"]),
        ("program", "", ["name is empty"]),
        ("plain", "Foo::Bar", ["no function matches", "did you mean  db::Foo::bar"]),
        ("plain", "frame_dummy", ["the compiler's own"]),
        ("stripped", "Foo::bar", ["is stripped", "debug file"]),
        ("static", "Foo::bar", ["statically linked", "without -static"]),
    ],
)
def test_refusals_before_launch(programs, program, root, words):
    message = programs.refusal("run", "--root", root, "-o", "never", "--", f"./{program}")
    assert [word for word in words if word not in message] == []
    assert not (programs.folder / "never").exists()


@pytest.mark.parametrize(
    ("program", "root", "words"),
    [
        ("program", "Foo::Bar", "did you mean  db::Foo::bar"),
        ("program", "close", "2 different functions"),
        ("program", "puts", "add --module libc.so.6"),
        ("stripped", "Foo::bar", "is stripped"),
        ("static", "Foo::bar", "if it is static"),
    ],
)
def test_behind_a_wrapper_the_reason_comes_afterwards(programs, program, root, words):
    done = programs.deepprof("run", "--root", root, "-o", "never", "--", "env", f"./{program}")
    assert (done.returncode, done.stdout) == (125, "folded\nhalf\n")
    assert words in done.stderr


@pytest.mark.parametrize(
    ("program", "root"),
    [("program", "bare"), ("program", "puts"), ("plain", "barrier"), ("threshold", "barrier")],
)
def test_a_root_without_a_sled_is_probed(programs, program, root):
    assert programs.profile(f"./{program}", roots=[root]).root["invocations"]


@pytest.mark.parametrize(
    ("root", "words"), [("never_called", "input that reaches it"), ("half_folded", "into  main")]
)
def test_a_root_that_is_never_called(programs, root, words):
    report = programs.profile("./program", roots=[root])
    assert report.root["invocations"] == 0
    for text in (report.process.stderr, programs.deepprof("report").stdout):
        assert f"'{root}' was never called" in text
        assert words in text


def test_what_was_matched_is_said(programs):
    report = programs.profile("./program", roots=["Foo::bar"])
    assert "root 'Foo::bar' is 6 functions" in report.process.stderr
    assert "db::Foo::bar(char const*) in program" in report.process.stderr
    assert [root["invocations"] for root in report["roots"]] == [1] * 6


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (["run", "--root", "f", "--", "./missing"], 127, "not found"),
        (["run", "--root", "f", "--", "program"], 127, "write ./program"),
        (["run", "--root", "f", "--", "/etc/passwd"], 126, "not executable"),
        (["run", "--root", "f", "--", "/etc"], 126, "a folder"),
        (["run", "--root", "f"], 125, "no program"),
        (["run", "--", "./program"], 125, "--root"),
        (["run", "--root", "f", "--linger", "5", "--", "./program"], 125, "a unit"),
        (["run", "--root", "f", "--depth", "-1", "--", "./program"], 125, "whole number"),
        (["run", "--root", "f", "--exclude", "barier", "--", "./program"], 125, "did you mean"),
        (["run", "--root", "f", "-o", "program", "--", "./program"], 125, "the program itself"),
        (["run", "--root", "f", "--sample", "0/5", "--", "./program"], 125, "such as 1/100"),
        (["run", "--root", "f", "--max-overhead", "x", "--", "./program"], 125, "percentage"),
        (["report", "missing"], 2, "cannot read missing"),
        (["report", "program"], 2, "not a deepprof profile"),
        (["report", "."], 2, "not a regular file"),
        (["symbols", "/etc/passwd"], 2, "not an ELF file"),
        (["symbols", "program", "barier"], 2, "did you mean"),
        (["flags", "--compiler", "icc"], 2, "invalid choice"),
        (["frobnicate"], 2, "invalid choice"),
    ],
)
def test_statuses_and_messages(programs, words, status, said):
    assert said in programs.refusal(*words, status=status)


def test_a_missing_library_is_named(bench):
    bench.build("LEAF(root)\n", "-shared", "-fPIC", name="libgone.so")
    bench.build('extern "C" void root();\nint main() { root(); }', "-L.", "-lgone")
    assert "libgone.so" in bench.refusal("run", "--root", "root", "--", "./program", status=127)


def test_a_script_saved_with_crlf(bench):
    (bench.folder / "script").write_bytes(b"#!/bin/sh\r\necho ran\r\n")
    (bench.folder / "script").chmod(0o755)
    assert "line endings" in bench.refusal("run", "--root", "f", "--", "./script", status=127)


@pytest.mark.parametrize("how", ["link", "build id"])
def test_a_separate_debug_file_names_a_stripped_program(bench, how):
    bench.build(NAMES, "-g", *["-Wl,--build-id=0xabcdef0123"] * (how == "build id"))
    debug = bench.folder / ("program.debug" if how == "link" else ".build-id/ab/cdef0123.debug")
    debug.parent.mkdir(parents=True, exist_ok=True)
    bench.run("objcopy", "--only-keep-debug", "program", debug)
    bench.run("objcopy", "-S", *[f"--add-gnu-debuglink={debug}"] * (how == "link"), "program")
    env = {"DEEPPROF_DEBUG_DIRS": str(bench.folder)}
    assert bench.profile("./program", roots=["barrier"], env=env).paths == {"db::Foo::barrier": 1}
    assert "inlined" in bench.refusal("run", "--root", "folded", "--", "./program", env=env)

    shutil.copy(bench.folder / bench.build(NAMES, "-O1", name="other"), debug)
    assert "is stripped" in bench.refusal("run", "--root", "barrier", "--", "./program", env=env)


@pytest.mark.parametrize("target", ["/store/app.debug", "../../../../../store/app.debug"])
def test_a_link_to_a_debug_file_stays_in_its_container(bench, target):
    bench.build(NAMES, "-g", "-Wl,--build-id=0xabcdef0123")
    root = bench.folder / "container"
    link, debug = root / "usr/lib/debug/.build-id/ab/cdef0123.debug", root / "store/app.debug"
    for path in (link, debug):
        path.parent.mkdir(parents=True)
    bench.run("objcopy", "--only-keep-debug", "program", debug)
    link.symlink_to(target)
    with ElfFile(str(bench.folder / "program"), "/bin/app", str(root)) as program:
        assert debug.samefile(find_debug_file(program))


def test_a_profile_opens_without_its_program(bench):
    bench.profile(bench.build(NAMES), roots=["barrier"])
    (bench.folder / "program").unlink()
    assert "db::Foo::barrier" in bench.deepprof("report", PROFILE).stdout


def test_symbols(programs):
    rows = {
        r["name"]: r for r in json.loads(programs.deepprof("symbols", "program", "--json").stdout)
    }
    assert (rows["f"]["sleds"], rows["f"]["module"]) == (["entry", "exit"], "program")
    assert (rows["bare"]["sleds"], rows["bare"]["function_id"]) == ([], None)
    assert rows["half_folded"]["sleds"] == ["entry", "tail"]
    assert rows["never_called"]["function_id"] == rows["f"]["function_id"] + 1
    listed = programs.deepprof("symbols", "program", "close").stdout.splitlines()
    assert sorted(line.split()[-1] for line in listed[1:]) == [
        "db::File::close()",
        "db::Foo::close()",
    ]


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ([], 0, "code can be patched"),
        (["program", "--root", "barrier"], 0, "21 of 22 functions have sleds (95%)"),
        (["program", "--root", "half_folded"], 0, "is also inlined"),
        (["program", "--root", "bare"], 0, "root bare"),
        (["plain"], 0, "has no sleds, so it gets probes"),
        (["static"], 1, "statically linked"),
        (["stripped"], 0, "is stripped"),
    ],
)
def test_doctor(programs, words, status, said):
    done = programs.deepprof("doctor", *words)
    assert done.returncode == status
    assert said in done.stdout


@pytest.mark.parametrize("sleds", [{}, {"sleds": []}], ids=["sleds", "probes"])
def test_doctor_on_inlining_without_debug_information(bench, sleds):
    source = """
        volatile int sink;
        LEAF(called)
        extern "C" void copied() { sink = 1; }
        LEAF(pointed)
        void (*volatile pointer)() = pointed;
        int main() { copied(), called(), pointer(); }"""
    program = bench.build(source, **sleds)
    roots = [f"--root={name}" for name in ("copied", "called", "pointed", "main")]
    said = bench.deepprof("doctor", program, *roots).stdout
    assert re.findall(r"nothing is seen to call '(\w+)'", said) == ["copied"]
    assert "whether 'called' is also inlined could not be checked" in said


@pytest.mark.parametrize("kind", ["dynamic loader", "debug file"])
def test_a_file_that_only_goes_with_a_program(programs, kind):
    programs.run("objcopy", "--only-keep-debug", "program", "only.debug")
    with ElfFile(str(programs.folder / "program")) as program:
        path = program.interpreter if kind == "dynamic loader" else "./only.debug"
    doctor = programs.deepprof("doctor", path, "--root", "barrier")
    assert doctor.returncode == 1
    for said in (
        doctor.stdout,
        programs.refusal("run", "--root", "barrier", "--", path, "./program"),
        programs.refusal("coverage", "--", path, "./program"),
    ):
        assert kind in said
        assert "static" not in said and "--module" not in said


def test_flags_give_sleds_to_the_smallest_function(bench):
    flags = bench.deepprof("flags").stdout.split()
    assert bench.profile(bench.build(NAMES, sleds=flags), roots=["f"]).paths == {"f": 1}
