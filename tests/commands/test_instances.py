"""A template's instances are shown with hints, which are taken back as names."""

import json

from harness import PROFILE

STORES = """
#include <string>
#include <vector>
template <class K, class V>
struct Store { KEEP void add(const K &, const V &) { asm volatile(""); } };
KEEP void root() {
  Store<std::string, std::vector<std::string>>().add("", {});
  for (int i = 0; i < 2; i++) Store<std::string, std::string>().add("", "");
}
int main() { root(); }
"""


def test_a_hinted_name_is_shown_and_taken_back(bench):
    program, name = bench.build(STORES), "Store::add <…, string>"
    assert name in bench.profile(program).process.stderr
    assert f"{name}: 2 calls" in bench.deepprof("report", "--callers", name).stdout
    assert name in bench.refusal("report", "--callers", "Store::add #2", status=2)
    assert bench.profile(program, roots=[name.replace("…", "...")]).root["invocations"] == 2
    bench.profile(program, roots=["Store::add"])
    explained = json.loads(bench.deepprof("explain", "--json").stdout)["roots"]
    compared = json.loads(bench.deepprof("diff", PROFILE, PROFILE, "--json").stdout)["roots"]
    assert [root["name"] for root in explained] == ["Store::add"] * 2
    assert all(root["name"].startswith("Store<std::") for root in compared)
    assert all(name in [root["label"] for root in roots] for roots in (explained, compared))
    refusal = bench.refusal("run", "--root", "Store::add<int>", "--", program)
    assert name in refusal and "allocator" not in refusal
