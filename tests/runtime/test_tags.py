"""deepprof.h in real programs, and recording only the invocations of one query."""

import json
import sys
from collections import Counter

import pytest
from fleet_profiles import code_in
from harness import DEEPPROF, PROFILE, SLEDS, VERSIONS, clang, installed

import deepprof

RUN = """
import os, sys
from deepprof.model.profile import Keep
from deepprof.record.shared.options import Options
from deepprof.record.run import run
options = Options(["root"], "profile.deepprof", keep=Keep(all=True), tag=sys.argv[1])
sys.exit(run(sys.argv[2:], options, os.environb, print).status)
"""
# Its root ends by a tail call into libc, and so is seen to have ended only later.
PLAIN_C = """
#include <deepprof.h>
#include <stdio.h>
__attribute__((noinline)) void root(void) { printf("[%s]", deepprof_thread_tag.text); }
int main(void) {
  deepprof_tag saved;
  root();
  deepprof_set_tag("one");
  root();
  saved = deepprof_get_tag();
  deepprof_set_tag_bytes("two and more", 3);
  root();
  deepprof_set_tag(NULL);
  root();
  deepprof_put_tag(saved);
  root();
  return 0;
}
"""
QUERIES = """
#include <deepprof.h>
#include <string>
#include <thread>
LEAF(leaf)
FN void root(int calls) { while (calls--) leaf(); GO_ON; }
NO_SLEDS void query(const char *id, int calls) {
  deepprof_scope scope(id);
  root(calls);
  std::thread([=, tag = deepprof_get_tag()] {
    root(1000);
    deepprof_scope carried(tag);
    root(calls);
  }).join();
}
int main() {
  query("select-1", 1), query("select-22", 10), query("insert-1", 100);
  root(1000);
  deepprof_set_tag(("\\033\\xff" + std::string(100, 'x')).c_str());
  root(0);
}
"""
LIBRARY = """
#include <deepprof.h>
FN void root() { GO_ON; }
FN __attribute__((visibility("default"))) void serve(const char *id) {
  deepprof_scope scope(id);
  root();
}
"""


def tags(bench):
    timelines = deepprof.load(bench.folder / PROFILE).timelines
    return [timeline.tag for timeline in sorted(timelines, key=lambda t: t.start_ns)]


def recorded(bench, pattern, program):
    done = bench.run(sys.executable, "-c", RUN, pattern, program)
    assert done.returncode == 0, done.stderr
    return bench.report()


@pytest.fixture(scope="module")
def include(shared_bench):
    return shared_bench.deepprof("flags", "--include").stdout.strip()


@pytest.fixture(scope="module")
def queries(shared_bench):
    return shared_bench.build(QUERIES)


def compile_c(bench, compiler, *flags):
    (bench.folder / "tags.c").write_text(PLAIN_C)
    strict = ("-O2", "-Wall", "-Wextra", "-Wpedantic", "-Werror")
    done = bench.run(compiler, *strict, *flags, "tags.c", "-o", "program")
    assert done.returncode == 0, done.stderr
    return "./program"


@pytest.mark.parametrize("version", VERSIONS[::2])
def test_a_c_program_tags_its_invocations(bench, include, version):
    flags = (include, "-xc", "-std=c89", *SLEDS, "-ffunction-sections", "-Wl,--gc-sections")
    report = bench.profile(compile_c(bench, clang(version), *flags), options=["--keep-all"])
    assert report.paths == {"root": 5}
    assert tags(bench) == ["", "one", "two", "", "one"]


@pytest.mark.parametrize("language", ["c", "c++"])
def test_it_needs_neither_deepprof_nor_sleds(bench, include, language):
    program = compile_c(bench, installed("gcc"), include, "-fno-exceptions", f"-x{language}")
    assert bench.run(program).stdout == "[][one][two][][one]"


def test_a_tag_is_carried_to_a_worker_and_cut_to_size(shared_bench, queries):
    report = shared_bench.profile(queries, options=["--keep-all"])
    assert report.calls.keys() == {"root", "leaf"}
    own = [tag for query in ("select-1", "select-22", "insert-1") for tag in (query, "", query)]
    assert tags(shared_bench) == [*own, "", "\\x1b\\xff" + "x" * 61]


@pytest.mark.parametrize(
    ("pattern", "invocations", "calls"),
    [("select-*", 4, 22), ("*-?", 4, 202), ("*", 7, 222)],
)
def test_a_pattern_records_only_its_queries(shared_bench, queries, pattern, invocations, calls):
    report = recorded(shared_bench, pattern, queries)
    assert report.paths == {"root": invocations, "root;leaf": calls}
    assert report.root["invocations"] == len(tags(shared_bench)) == invocations


def test_a_pattern_that_matches_nothing_says_why(shared_bench, queries):
    assert recorded(shared_bench, "select", queries).warns("never called with a tag")
    untagged = shared_bench.build("LEAF(root)\nint main() { root(); }", name="untagged")
    assert recorded(shared_bench, "*", untagged).warns("does not include deepprof.h")


@pytest.mark.parametrize("loaded", ["linked", "opened"])
def test_a_shared_library_may_set_it(bench, loaded):
    library = bench.build(LIBRARY, "-shared", "-fPIC", "-fvisibility=hidden", name="libserve.so")
    main = """
    #include <dlfcn.h>
    int main() {
      auto serve = (void (*)(const char *))dlsym(dlopen("./libserve.so", RTLD_NOW), "serve");
      serve("a"), serve("b"), serve("a");
    }
    """
    flags = ["-Wl,--no-as-needed", library] * (loaded == "linked")
    assert recorded(bench, "a", bench.build(main, *flags)).paths == {"root": 2}
    assert tags(bench) == ["a", "a"]


def test_a_tag_that_the_root_sets_itself_is_shown(bench):
    source = """
    #include <deepprof.h>
    FN void root(const char *id) { deepprof_set_tag(id); GO_ON; }
    int main() { root("first"), deepprof_set_tag(0), root("second"); }
    """
    bench.profile(bench.build(source), options=["--keep-all"])
    assert tags(bench) == ["first", "second"]


def test_a_tag_that_was_set_before_attaching_is_seen(bench):
    source = """
    #include <deepprof.h>
    #include <sys/prctl.h>
    LEAF(root)
    int main() {
      prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
      deepprof_set_tag("early");
      puts("ready"), fflush(stdout);
      for (;;) root(), usleep(100);
    }
    """
    process = bench.start(bench.build(source))
    assert process.stdout.readline() == "ready\n"
    done = bench.run(DEEPPROF, "attach", "-p", process.pid, "--root", "root", "--count", 5)
    assert done.returncode == 0, done.stderr
    assert tags(bench) == ["early"] * 5


def test_an_extension_is_recorded_by_tag_from_python(bench):
    bench.build(LIBRARY, "-shared", "-fPIC", name="libserve.so")
    code = """if True:
        import ctypes, deepprof, json
        library = ctypes.CDLL("./libserve.so")
        with deepprof.profile(root="root", tag="q?") as p:
            for query in b"q1", b"other", b"q2", b"q1":
                library.serve(query)
        print(json.dumps([timeline.tag for timeline in p.timelines]))
    """
    done = bench.run(sys.executable, "-c", code)
    assert Counter(json.loads(done.stdout)) == {"q1": 2, "q2": 1}, done.stderr


def test_the_examples_in_the_docs(bench):
    program = bench.build("\n".join(code_in("record.md", "cpp")), "-std=c++17")
    bench.profile(program, roots=["execute"])
    [query] = code_in("record.md", "sql")
    rows = deepprof.sql(query, bench.folder / PROFILE)
    assert [tuple(row.values()) for row in rows] == [
        ("query-17", "lookup", "argument", 42, None),
        ("query-17", "lookup", "custom", None, "cache miss"),
    ] * 2
