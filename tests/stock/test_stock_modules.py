"""Which modules get probes, the calls into others, and the names of stripped functions."""

import functools
import http.server
import re
import sys
import threading

import pytest
from harness import SLEDS, installed
from toolchains import gcc, on_x86, stock

LIBRARY = "LEAF(under)\nFN void inside() { under(); GO_ON; }\n"
USER = """
FN void inside();
LEAF(leaf)
FN void root() { leaf(); inside(); GO_ON; }
int main() { root(); }
"""
WHOLE = {"root": 1, "root;leaf": 1, "root;inside": 1, "root;inside;under": 1}
LINK = ("./libown.so", "-Wl,-rpath,$ORIGIN")


def build_both(bench, program=(), library=()):
    bench.build(LIBRARY, "-fPIC", "-shared", name="libown.so", sleds=library)
    return bench.build(USER, *LINK, sleds=program)


@pytest.mark.parametrize("library", [(), SLEDS])
def test_a_root_without_a_sled_has_the_programs_own_modules_probed(bench, library):
    assert bench.profile(build_both(bench, library=library)).paths == WHOLE


def test_a_root_with_a_sled_has_none_unless_they_are_named(bench):
    program = build_both(bench, program=SLEDS)
    assert bench.profile(program).paths == {"root": 1, "root;leaf": 1}
    report = bench.profile(program, options=["--module", "libown*", "--module", "absent"])
    assert (report.paths, report.warns("'absent' fits none")) == (WHOLE, True)


def test_a_root_that_lacks_its_sled(bench):
    source = "LEAF(leaf)\nNO_SLEDS void root() { leaf(); leaf(); }\nint main() { root(); }"
    assert bench.profile(bench.build(source)).paths == {"root": 1, "root;leaf": 2}


@on_x86
@pytest.mark.parametrize("compiler", [None, "g++"])
@pytest.mark.parametrize("flag", ["-fpatchable-function-entry=5", "-fpatchable-function-entry=7,4"])
def test_entry_sleds_alone(bench, compiler, flag):
    bench.toolchain = stock(compiler)
    bench.build(LIBRARY, flag, "-fPIC", "-shared", name="libown.so")
    report = bench.profile(bench.build(USER, flag, *LINK))
    assert (report.paths, report["warnings"]) == (WHOLE, [])


@pytest.mark.parametrize("threaded", [False, True])
def test_a_root_in_a_plugin_has_the_modules_before_it_probed(bench, threaded):
    bench.toolchain = stock()
    source = "FN void helper();\nFN void root() { helper(); GO_ON; }"
    bench.build(source, "-fPIC", "-shared", name="plugin.so")
    program = bench.build(
        f"""
        FN void helper() {{ usleep(1); GO_ON; }}
        int main() {{
          pthread_t thread;
          if ({threaded:d})
            pthread_create(&thread, 0, [](void *) -> void * {{ pause(); return 0; }}, 0);
          ((void (*)())dlsym(dlopen("./plugin.so", RTLD_NOW), "root"))();
        }}""",
        "-rdynamic",
    )
    assert bench.profile(program).paths == {"root": 1, "root;helper": 1}


def test_a_system_library_is_probed_when_it_is_named(bench):
    bench.toolchain = stock()
    program = bench.build(
        'FN void root() { printf("%d", atoi(getenv("N"))); }\nint main() { root(); }'
    )
    assert bench.profile(program, env={"N": "3"}).paths == {"root": 1}
    paths = bench.profile(program, options=["--module", "libc.so*"], env={"N": "3"}).paths
    assert paths["root;getenv"] == 1


def test_numpy(bench):
    script = "import numpy as np\nfor _ in range(100): np.dot(np.eye(30), np.eye(30))"
    report = bench.profile(sys.executable, "-c", script, roots=["PyArray_MatrixProduct2"])
    assert 100 <= report.root["invocations"] <= 102  # it checks itself as it is imported
    assert any("gemm" in name for name in report.calls)


CALLS = """
jmp_buf back;
pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
FN int compare(const void *, const void *) { return 0; }
FN void finish() { pthread_mutex_unlock(&lock); }
FN void leave() { longjmp(back, 1); }
FN void root(int last) {
  int pair[2] = {};
  for (int i = 0; i < 3; i++) free(malloc(9));
  pthread_mutex_lock(&lock), finish();
  qsort(pair, 2, sizeof *pair, compare);
  if (!setjmp(back)) leave();
  if (!vfork()) _exit(0);
  write(1, "x", 1);
  if (last) exit(3);
}
int main() { root(0), root(1); }
"""


@pytest.mark.parametrize("flags", ["", "-fno-plt", "-fcf-protection -Wl,-z,now,-z,ibtplt"])
@pytest.mark.parametrize("build", ["clang", "g++", "xray", "gcc's sleds"])
@on_x86
def test_library_calls(bench, build, flags):
    bench.toolchain = {"clang": stock(), "g++": stock("g++"), "gcc's sleds": gcc()}.get(build)
    program = bench.build(CALLS, "-w", "-fno-builtin", "-U_FORTIFY_SOURCE", *flags.split())
    paths = bench.profile(program, options=["--library-calls"]).paths
    twice = "finish finish;pthread_mutex_unlock pthread_mutex_lock qsort qsort;compare _setjmp"
    twice += " leave leave;longjmp vfork write"
    assert {path: calls for path, calls in paths.items() if not re.search("_exit|exit;", path)} == {
        **{"root": 2, "root;malloc": 6, "root;free": 6, "root;exit": 1},
        **{f"root;{path}": 2 for path in twice.split()},
    }


def test_a_library_call_gets_its_time(bench):
    bench.toolchain = stock()
    program = bench.build("FN void root() { usleep(200000); GO_ON; }\nint main() { root(); }")
    times = bench.profile(program, options=["--library-calls"]).by_path("total_ns")
    assert times["root;usleep"] > times["root"] / 2


HIDDEN = """
static KEEP void hidden() { usleep(1); GO_ON; }
static KEEP void root() { hidden(); hidden(); GO_ON; }
int main() { root(); }
"""


def build_stripped(bench):
    """Gives the addresses that `program` no longer has names for."""
    bench.toolchain = stock()
    bench.build(HIDDEN, "-g", "-Wl,--build-id", name="whole")
    assert bench.run("strip", "whole", "-o", "program").returncode == 0
    listed = re.findall(r"(\w+) t (\w+)\(\)", bench.run("nm", "-C", "whole").stdout)
    return {name: f"{int(address, 16):#x}" for address, name in listed}


def test_a_stripped_program_is_shown_by_addresses(bench):
    at = build_stripped(bench)
    root, hidden = (f"program+{at[name]}" for name in ("root", "hidden"))
    for name in (root, at["root"]):
        assert bench.profile("./program", roots=[name]).paths == {root: 1, f"{root};{hidden}": 2}
    assert "is stripped" in bench.refusal("run", "--root", "root", "--", "./program")
    assert "no function begins at 0x3" in bench.refusal("run", "--root", "0x3", "--", "./program")


def test_names_from_mini_debug_info(bench):
    build_stripped(bench)
    steps = "objcopy --only-keep-debug whole mini && strip -g mini && xz mini"
    steps += " && objcopy --add-section .gnu_debugdata=mini.xz program"
    assert bench.run("sh", "-c", steps).returncode == 0
    assert bench.profile("./program").paths == {"root": 1, "root;hidden": 2}


def test_names_from_debuginfod(bench):
    installed("debuginfod-find")
    build_stripped(bench)
    build_id = re.search(r"Build ID: (\w+)", bench.run("readelf", "-n", "whole").stdout)[1]
    folder = bench.folder / "served" / "buildid" / build_id
    folder.mkdir(parents=True)
    (bench.folder / "whole").rename(folder / "debuginfo")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder.parents[1])
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {
            "DEBUGINFOD_URLS": f"http://127.0.0.1:{server.server_port}",
            "DEBUGINFOD_CACHE_PATH": str(bench.folder / "cache"),
            "no_proxy": "127.0.0.1",
        }
        try:
            assert bench.profile("./program", env=env).paths == {"root": 1, "root;hidden": 2}
        finally:
            server.shutdown()
