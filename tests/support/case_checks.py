"""Each program in cases/ must behave as it does alone, and give the tree in its header.

// flags: ...              extra compiler flags
// plugin: NAME.so         also build the file with -DPLUGIN as this library
// expect: a;b;c N         this path was entered N times; no other path exists...
// other-paths: allowed    ...unless this line is there
// calls: f N              f was entered N times over all paths
"""

import re
from collections import Counter

import pytest
from harness import TESTS

CASES = sorted(path.stem for path in (TESTS / "cases").glob("*.cpp"))
CLANG_ONLY = {"18_coroutines", "21_odd_conventions"}
X86_OWN = {"13_avx", "21_odd_conventions", "25_tail_call_through_r11"}
HELPER = re.compile(r"::|^__|\.__|\+0x")


def in_turn(cases, *variants):
    """Pairs each case with one variant, and with the others only in the whole matrix."""
    return [
        pytest.param(case, variant, marks=[pytest.mark.matrix] * bool((n - k) % len(variants)))
        for n, case in enumerate(cases)
        for k, variant in enumerate(variants)
    ]


def header(source, key):
    return [value.strip() for value in re.findall(rf"^// {key}:(.*)$", source, re.M)]


def counts(source, key):
    return {name: int(n) for name, n in (line.rsplit(" ", 1) for line in header(source, key))}


def without_helpers(paths):
    """Unoptimised builds also call the C++ library's small functions, and the cases' own."""
    kept = Counter()
    for path, calls in paths.items():
        names = path.split(";")
        if not HELPER.search(names[-1]):
            kept[";".join(name for name in names if not HELPER.search(name))] += calls
    return dict(kept)


def check_case(bench, case, flags=(), version=None, helpers=False, **keywords):
    file = f"cases/{case}.cpp"
    source = (TESTS / file).read_text()
    for plugin in header(source, "plugin"):
        shared = [flag for flag in flags if "pie" not in flag]
        bench.build(file, *shared, "-DPLUGIN", "-fPIC", "-shared", name=plugin, version=version)
    own = " ".join(header(source, "flags")).split()
    report = bench.profile(bench.build(file, *own, *flags, version=version), **keywords)

    paths, expected = report.paths, counts(source, "expect")
    if helpers:
        paths = without_helpers(paths)
    if header(source, "other-paths"):
        paths = {path: paths.get(path) for path in expected}
    assert paths == expected
    assert {name: report.calls[name] for name in counts(source, "calls")} == counts(source, "calls")
    return report
