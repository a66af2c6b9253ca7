"""The polls of an async root are one invocation."""

import json

import pytest
from harness import PROFILE, TESTS, installed
from toolchains import flags, on_x86, stock, xray

import deepprof


def check_joined(bench, report, decodes):
    assert (report.root["invocations"], report.calls["(suspended)"] >= 40) == (40, True)
    assert sum(calls for name, calls in report.calls.items() if name.endswith("decode")) == decodes
    assert report.root["raw_min_ns"] >= 2e6 and report.root["raw_max_ns"] >= 50e6
    profile = deepprof.load(bench.folder / PROFILE)
    assert profile.explain("45ms").causes[0].path.endswith(";(suspended)")
    banded = deepprof.sql("select sum(calls) as n from bands where name like '%decode'", profile)
    assert banded == [{"n": 80}]
    assert len({part.tid for part in profile.timelines[0].parts}) == 2
    profile.export("chrome", trace := bench.folder / "trace.json")
    assert "future" in {event.get("cat") for event in json.loads(trace.read_text())["traceEvents"]}


@on_x86
@pytest.mark.parametrize("build", ["inlined", "inlined, with sleds", "apart"])
def test_rust(bench, build):
    options = ["-O"] * (build != "apart") + flags("--compiler", "rustc") * ("sleds" in build)
    command = [installed("rustc"), "--edition=2021", *options, TESTS / "programs" / "polled.rs"]
    bench.run(*command, env={"RUSTC_BOOTSTRAP": "1"})
    report = bench.profile("./polled", roots=["polled::root"])
    check_joined(bench, report, 81)
    assert report.warns("1 invocation of an async root had not finished")
    assert report.warns("has been inlined into polled::main::{closure") == (build != "apart")


COROUTINE = """
#include <coroutine>
#include <thread>
struct Task {
  struct promise_type {
    Task get_return_object() { return {std::coroutine_handle<promise_type>::from_promise(*this)}; }
    std::FIRST initial_suspend() { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() {}
  };
  std::coroutine_handle<promise_type> handle;
};
int decoded;
FN void decode() { decoded++; GO_ON; }
__attribute__((noinline)) Task root() { decode(); co_await std::suspend_always{}; decode(); }
int main() {
  for (int i = 0; i < 40; i++) {
    Task task = root();
    if (decoded % 2 == 0) task.handle.resume();
    usleep(i % 10 == 7 ? 50000 : 2000);
    std::thread([&] { task.handle.resume(); }).join();
    task.handle.destroy();
  }
}"""


@pytest.mark.parametrize("first", ["suspend_always", "suspend_never"])
@pytest.mark.parametrize("toolchain", [lambda: xray(version=19), lambda: stock("g++")])
def test_coroutines(bench, toolchain, first):
    bench.toolchain = toolchain()
    report = bench.profile(bench.build(COROUTINE, "-std=c++20", f"-DFIRST={first}"))
    assert (report.root["name"], report.paths["root;decode"]) == ("root", 80)
    check_joined(bench, report, 80)
    assert not report.warns("async") and not report.warns("coroutine")
