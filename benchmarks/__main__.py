"""Measures deepprof beside its peers, and writes the figures into docs/accuracy.md."""

import argparse
import compileall
import re

from benchmarks import results, scale, truth
from benchmarks.side_by_side import Comparison
from benchmarks.workshop import TOP, clang, run


def _compare() -> None:
    compiler = re.search(r"clang version [\d.]+", run(clang(), "--version").stdout)[0]
    uftrace = run("uftrace", "--version").stdout.partition(" (")[0]
    machine = f"{results.machine()}, {compiler}, {uftrace}"
    results.write_section("machine", f"The figures are from `make bench` on: {machine}.")
    comparison = Comparison()
    peers = results.table(comparison.table())
    print(peers, flush=True)
    results.write_section("peers", peers)
    results.write_chart(comparison.slowdown)
    results.publish("overhead", comparison.targets())


_PARTS = {
    "peers": _compare,
    "scale": lambda: results.publish("scale", scale.targets()),
    "truth": lambda: results.publish("truth", truth.targets()),
}
_parser = argparse.ArgumentParser(description=__doc__)
_parser.add_argument("--only", action="append", choices=_PARTS, help="default: all of them")
# An installed wheel comes compiled, and an editable one may not be.
compileall.compile_dir(TOP / "src", quiet=1)
for _name in _parser.parse_args().only or _PARTS:
    _PARTS[_name]()
