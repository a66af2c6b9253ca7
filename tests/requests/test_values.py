"""--capture and --by: which request an invocation was."""

import json

import pytest
from harness import PROFILE, clang, installed
from toolchains import Emulated, gcc, on_x86, stock, xray

import deepprof

VALUES = {
    "scalars": {
        **{"tiny": "-3", "verb": "Get", "ratio": "0.1", "flag": "true", "count": "4000000000"},
        **{"scale": "2.5", "seventh": "77", "return": "-77"},
    },
    "texts": {
        **{"plain": "plain", "view": "view", "text": "short", "copy": "x" * 40},
        **{"*plain": "112", "arg0:str": "plain", "return": "lain"},
    },
    "structs": {
        **{"pair.y": "-2", "pair.z": "3.25", "large.third": "3", "client.id": "41"},
        **{"c->command->code": "abcd", "c->queue[1]->low": "-2", "c->user": "ann"},
        "c->owned->name": "get",
    },
    "odd": {"packed.number": "123", "after": "41", "large.second": "8", "u->second": "5"},
    "half": {"whole": "3.0", "return": "1.5"},
}
BUILDS = {
    "clang": lambda: (xray(), []),
    "clang, -O0, libc++": lambda: (stock(clang(19)), ["-O0", "-stdlib=libc++"]),
    "gcc": lambda: (stock("g++"), []),
    "gcc, -O0, DWARF 4": lambda: (stock("g++"), ["-O0", "-gdwarf-4"]),
}


def capturing(*expressions):
    return [word for one in expressions for word in ("--capture", one)]


def captured(report):
    return [timeline["captured"] for timeline in report["timelines"]]


def check_values(bench, program):
    for root, values in VALUES.items():
        report = bench.profile(program, roots=[root], options=capturing(*values))
        assert captured(report) == [values]


@pytest.mark.parametrize("build", BUILDS)
def test_types_come_from_the_debug_information(bench, build):
    bench.toolchain, flags = BUILDS[build]()
    check_values(bench, bench.build("programs/values.cpp", "-g", "-std=c++17", *flags))


def test_types_on_the_other_architecture(tmp_path):
    with Emulated(tmp_path) as bench:
        check_values(bench, bench.build("programs/values.cpp", "-g", "-O0", "-std=c++17"))


def test_rust(bench):
    (bench.folder / "words.rs").write_text("""
        use std::hint::black_box;
        struct Request { kind: u8, path: String }
        #[inline(never)] fn root(verb: &str, request: &Request, n: i32) -> u32 {
            black_box((verb, request.kind, &request.path, n)); black_box(9)
        }
        fn main() {
            let request = Request { kind: 3, path: "/index".into() };
            black_box(root(black_box(&"GETS"[..3]), black_box(&request), black_box(-4)));
        }""")
    bench.run(installed("rustc"), "-O", "-g", "words.rs")
    values = {
        "verb": "GET",
        "request.kind": "3",
        "request.path": "/index",
        "n": "-4",
        "return": "9",
    }
    assert captured(bench.profile("./words", options=capturing(*values))) == [values]


POINTERS = r"""
#include <sys/mman.h>
struct Node { Node *next; const char *text; };
FN void root(Node *node) { asm volatile("" : : "r"(node)); }
int main() {
  char *pages = (char *)mmap(0, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memset(pages, 'a', 4096);
  mprotect(pages + 4096, 4096, PROT_NONE);
  Node nodes[] = {{0, 0}, {0, pages + 4090}, {0, pages}, {0, "<b>\x1b[2J\xff'"}};
  root(0), root((Node *)0xdead00000000), root((Node *)(pages + 4084));
  for (Node &node : nodes) root(&node);
}"""


def test_bad_pointers_are_unreadable_and_texts_stay_text(bench):
    options = [*capturing("node->text"), "--by", "node->text"]
    report = bench.profile(bench.build(POINTERS, "-g"), options=options)
    counts = {key["key"]: key["invocations"] for key in report.root["keys"]}
    assert counts == {"(unreadable)": 5, "a" * 256 + "…": 1, r"<b>\x1b[2J\xff'": 1}
    assert {one["node->text"] for one in captured(report)} == set(counts)
    assert "\x1b" not in report.process.stderr


def test_what_cannot_be_read_is_refused_before_the_run(bench):
    program = bench.build(
        """
        struct Client { int id; };
        static __attribute__((noinline)) int root(Client *client, int unused) { return client->id; }
        int main(int n, char **) { Client c = {n}; asm("" : : "r"(&c) : "memory");
          printf("%d", root(&c, n)); }""",
        "-g",
    )
    for expression, words in {
        "clinet": "unused (optimised away)",
        "unused": "the optimiser has removed it",
        "a b": "is not an expression",
    }.items():
        assert words in bench.refusal("run", "--root", "root", "--by", expression, "--", program)
    program = bench.build(POINTERS, "-g")
    assert "it has  next" in bench.refusal(
        "run", "--root", "root", "--by", "node->x", "--", program
    )
    program = bench.build(POINTERS)
    assert "arg1:str" in bench.refusal("run", "--root", "root", "--by", "node", "--", program)


COMMANDS = """
#include <thread>
FN void lookup() { usleep(100); }
FN void scan() { usleep(30000); }
FN int root(const char *name, int number) {
  lookup();
  if (name[0] == 'k') scan();
  GO_ON;
  return number % 3;
}
int main() {
  auto serve = [] { for (int i = 0; i < 300; i++) root(i % 50 == 9 ? "keys" : "get", i); };
  std::thread other(serve);
  serve(), other.join();
}"""


@pytest.fixture(scope="module")
def commands(shared_bench):
    shared_bench.toolchain = stock()
    options = ["--by", "name", *capturing("number")]
    shared_bench.profile(shared_bench.build(COMMANDS, "-g"), options=options)
    return shared_bench


def test_each_key_has_its_counts_percentiles_and_tree(commands):
    report = commands.report()
    assert report.paths == {"root": 600, "root;lookup": 600, "root;scan": 12}
    keys = {key["key"]: key for key in report.root["keys"]}
    assert {key: row["invocations"] for key, row in keys.items()} == {"get": 588, "keys": 12}
    assert keys["keys"]["p50_ns"] > 25e6 > keys["get"]["p50_ns"]
    nodes = json.loads(commands.deepprof("report", "--json", "--key", "KEYS").stdout)["nodes"]
    assert {node["name"]: node["calls"] for node in nodes} == {"root": 12, "lookup": 12, "scan": 12}
    assert "it has  'get'" in commands.refusal("explain", "--key", "set", status=2)


def test_explain_names_the_key_of_the_slow_ones(commands):
    words = " ".join(commands.deepprof("explain", "--slow", "20ms").stdout.split())
    assert "mostly one key: name is 'keys'" in words
    assert "had number = " in words


def test_keys_and_values_reach_sql_the_trace_and_a_merge(commands):
    path = commands.folder / PROFILE
    rows = deepprof.sql(
        """select value from captures c join invocations i on c.invocation = i.id
        where key = 'keys' and expression = 'number'""",
        path,
    )
    assert sorted(int(row["value"]) for row in rows) == sorted([*range(9, 300, 50)] * 2)
    assert deepprof.sql("select sum(invocations) as n from keys", path) == [{"n": 600}]
    deepprof.load(path).export("chrome", trace := commands.folder / "trace.json")
    arguments = [event.get("args", {}) for event in json.loads(trace.read_text())["traceEvents"]]
    assert ("keys", {"number": "9"}) in [(one.get("key"), one.get("captured")) for one in arguments]
    assert deepprof.merge([path, path]).key("keys").tree.calls == 24


@pytest.mark.parametrize("options", [[], ["--max-overhead", "1%"], ["--depth", "0"]])
def test_past_256_keys_the_rest_are_other(bench, options):
    program = bench.build("""
        FN void root(int n) { asm volatile("" : : "r"(n)); }
        int main() { for (int i = 0; i < 30000; i++) root(i % 300); }""")
    report = bench.profile(program, options=["--by", "arg0", *options])
    counts = {key["key"]: key["invocations"] for key in report.root["keys"]}
    assert counts == {str(key): 100 for key in range(256)} | {"(other)": 4400}
    assert (report.root["invocations"], report.warns("under (other)")) == (30000, True)


@on_x86
def test_the_result_as_the_key(bench):
    bench.toolchain = gcc()
    report = bench.profile(bench.build(COMMANDS, "-g"), options=["--by", "return"])
    counts = {key["key"]: key["invocations"] for key in report.root["keys"]}
    assert (counts, report.root["invocations"]) == (dict.fromkeys("012", 200), 600)
