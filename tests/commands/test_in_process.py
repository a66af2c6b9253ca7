"""`with deepprof.profile(...)`, on real extension modules in a Python process of their own."""

import json
import subprocess
import sys
import textwrap

import pytest
from harness import SLEDS, clang, eventually

import deepprof
from deepprof.api.keywords import options_of
from deepprof.model.profile import Keep
from deepprof.record.shared.options import Options

# Declared here, so that Python's headers need not be installed. It is the stable ABI.
EXTENSION = """
#define KEPT extern "C" __attribute__((noinline, disable_tail_calls))
extern "C" {
struct Method { const char *name; void *(*call)(void *, void *); int flags; const char *doc; };
struct Module { long count; void *head[4]; const char *name, *doc; long size; Method *methods;
                void *rest[4]; };
void *PyModule_Create2(Module *, int), *PyLong_FromLong(long), *PyObject_CallNoArgs(void *);
long PyLong_AsLong(void *);
void *PyEval_SaveThread(), PyEval_RestoreThread(void *);
}
static volatile long total;
KEPT void NAME_leaf() { total = total + 1; }
KEPT void NAME_work(long n) { while (n--) NAME_leaf(); }
KEPT void *NAME_outer(void *callback) { return PyObject_CallNoArgs(callback); }
#define BARE __attribute__((xray_never_instrument))
BARE static void *held(void *, void *n) { NAME_work(PyLong_AsLong(n)); return PyLong_FromLong(0); }
BARE static void *released(void *, void *n) {
  long count = PyLong_AsLong(n);
  void *state = PyEval_SaveThread();
  NAME_work(count);
  PyEval_RestoreThread(state);
  return PyLong_FromLong(0);
}
BARE static void *call(void *, void *callback) { return NAME_outer(callback); }
static Method methods[] = {{"held", held, 8}, {"released", released, 8}, {"call", call, 8}, {}};
static Module module = {1, {}, "NAME", 0, -1, methods};
extern "C" BARE void *PyInit_NAME() { return PyModule_Create2(&module, 3); }
"""
PRELUDE = """
import json, os, signal, sys, threading, time
import deepprof, first, psutil
def paths(p):
    return {n.path: n.calls for root in p.roots if root.tree for n in root.tree.walk()}
def show(*values):
    print(json.dumps(values), flush=True)
"""
# A seccomp filter, which children inherit, that makes ptrace fail with EPERM.
NO_PTRACE = """
import ctypes, struct
rules = [(0x20, 0, 0, 0), (0x15, 0, 1, 101), (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
libc = ctypes.CDLL(None)
assert libc.prctl(38, 1, 0, 0, 0) == 0
assert libc.prctl(22, 2, struct.pack("HP", len(rules), ctypes.addressof(code)), 0, 0) == 0
"""


@pytest.fixture(scope="module")
def python(shared_bench):
    for name in ("first", "second"):
        command = [clang(), "-O2", *SLEDS, "-fPIC", "-shared", "-xc++", "-", "-o", f"{name}.so"]
        source = EXTENSION.replace("NAME", name).encode()
        subprocess.run(command, input=source, cwd=shared_bench.folder, check=True)

    def run(code, status=0, before=""):
        done = shared_bench.run(sys.executable, "-c", before + PRELUDE + textwrap.dedent(code))
        assert (done.returncode, done.stderr) == (status, "")
        return [json.loads(line) for line in done.stdout.splitlines()]

    return run


def test_it_records_again_and_again_without_ptrace(python, shared_bench):
    held, released, alone, left = python(
        """
        first.held(9)
        with deepprof.profile(root="first_work") as p:
            first.held(3), first.held(4)
        first.held(9)
        show(paths(p), len(p.timelines), len(p.explain().roots), isinstance(p, deepprof.Profile))
        me = psutil.Process()
        before = me.num_fds(), me.num_threads()
        with deepprof.profile(["first_work", "first_outer"], output="saved", timing="all") as p:
            threads = [threading.Thread(target=first.released, args=[1000]) for _ in range(3)]
            [t.start() for t in threads], [t.join() for t in threads]
            first.call(lambda: first.released(2))
        show(paths(p), paths(deepprof.load("saved")) == paths(p))
        with deepprof.profile(root="first_work", exclude="first_leaf", count=2) as p:
            [first.held(1) for _ in range(5)]
        show(paths(p))
        show(before == (me.num_fds(), me.num_threads()), len(me.children()))
        """,
        before=NO_PTRACE,
    )
    assert held == [{"first_work": 2, "first_work;first_leaf": 7}, 2, 1, True]
    assert released == [
        {
            "first_work": 3,
            "first_work;first_leaf": 3000,
            "first_outer": 1,
            "first_outer;first_work": 1,
            "first_outer;first_work;first_leaf": 2,
        },
        True,
    ]
    assert (alone, left) == ([{"first_work": 2}], [True, 0])


def test_the_block_may_import_take_signals_fork_and_raise(python):
    [[mask, paths, warnings]] = python(
        """
        try:
            with deepprof.profile(root=["first_outer", "*_work"]) as p:
                first.call(lambda: __import__("second").held(5))
                sys.modules["second"].released(2)
                if not (child := os.fork()):
                    first.held(100)
                    raise SystemExit
                assert os.waitpid(child, 0)[1] == 0
                first.held(1)
                mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
                os.kill(os.getpid(), signal.SIGINT)
                time.sleep(60)
        except KeyboardInterrupt:
            show(list(mask), paths(p), p.warnings)
        """,
        before="import signal; signal.signal(signal.SIGINT, signal.default_int_handler)",
    )
    assert mask == []
    assert paths == {
        "first_outer": 1,
        "first_outer;second_work": 1,
        "first_outer;second_work;second_leaf": 5,
        "second_work": 1,
        "second_work;second_leaf": 2,
        "first_work": 1,
        "first_work;first_leaf": 1,
    }
    assert not any("not recorded" in warning for warning in warnings)


def test_errors_name_their_cause_and_leave_it_usable(python):
    [missing], [early], [nested], [died], [after] = python(
        """
        import contextlib
        @contextlib.contextmanager
        def refused():
            try:
                yield
            except deepprof.DeepprofError as error:
                show(str(error))
        with refused(), deepprof.profile(root="first_wrok"):
            show("ran")
        with refused(), deepprof.profile(root="first_work") as p:
            with refused():
                p.roots
            with refused(), deepprof.profile(root="first_leaf"):
                show("ran")
            psutil.Process().children()[0].kill()
        with deepprof.profile(root="first_work") as p:
            first.held(2)
        show(paths(p))
        """
    )
    assert all(words in missing for words in ("first_wrok", "first_work", "before the block"))
    assert "after the with block" in early
    assert "already" in nested
    assert "has died" in died
    assert after == {"first_work": 1, "first_work;first_leaf": 2}


def test_the_output_survives_a_kill(python, shared_bench):
    code = """
        with deepprof.profile(root="first_work", output="killed"):
            first.held(6)
            os.kill(os.getpid(), signal.SIGKILL)
    """
    python(code, status=-9)
    eventually((shared_bench.folder / "killed").exists, "it is saved")
    assert shared_bench.report("killed").paths == {"first_work": 1, "first_work;first_leaf": 6}


def test_keywords_become_options():
    given = {"exclude": "g", "depth": 0, "linger": "1s", "timing": "all", "sample": "1/4"}
    given |= {"max_overhead": "5%", "keep_last": 3, "keep_all": True, "count": None}
    assert options_of("f", given) == Options(
        ["f"], "", ["g"], 0, 10**9, False, 0.25, 0.05, Keep(last=3, all=True), follow_children=False
    )


@pytest.mark.parametrize(
    "keywords",
    [
        {"root": []},
        {"root": [len]},
        {"depth": -1},
        {"linger": 5},
        {"timing": "some"},
        {"sample": "1/0"},
        {"sample": float("nan")},
        {"max_overhead": 0},
        {"keep_last": 1.5},
        {"count": 0},
        {"tag": 7},
        {"tag": ""},
        {"output": ""},
        {"deep": 1},
    ],
    ids=str,
)
def test_a_bad_keyword_is_refused(keywords):
    refused = pytest.raises(deepprof.DeepprofError, match=next(iter(keywords)))
    with refused, deepprof.profile(**{"root": "f"} | keywords):
        pytest.fail("the block ran")
