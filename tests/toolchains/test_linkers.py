"""The cases, linked by each linker: with unused sections dropped, and with equal ones folded."""

import functools
import itertools
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest
from case_checks import CASES, CLANG_ONLY, counts, header
from harness import TESTS, installed
from toolchains import gcc, on_x86, xray

pytestmark = on_x86

LINKERS = {"bfd": "ld.bfd", "gold": "ld.gold", "lld": "ld.lld-19", "mold": "ld.mold"}
TOOLCHAINS = {"clang": functools.partial(xray, version=19), "gcc": gcc}
BUILDS = [
    build
    for build in itertools.product(LINKERS, ("gc", "icf"), TOOLCHAINS, ("alone", "link"))
    if build[:2] != ("bfd", "icf")
]
# gold drops XRay's map from the first. The matrix's slice draws more.
ALWAYS = {
    ("gold", "gc", "clang", "link"): "19_dlopen",
    ("mold", "icf", "gcc", "alone"): "04_exception_caught",
}


def linking(linker, way="gc"):
    folder = Path(shutil.which(installed(LINKERS[linker]))).resolve().parent
    options = [f"-B{folder}", f"-fuse-ld={linker}", "-ffunction-sections", "-fdata-sections"]
    return [*options, "-w", "-Wl,--gc-sections", *["-Wl,--icf=all"] * (way == "icf")]


def pytest_generate_tests(metafunc):
    if "build" not in metafunc.fixturenames:
        return
    chosen = []
    for build in BUILDS:
        for case in [case for case in CASES if build[2] == "clang" or case not in CLANG_ONLY]:
            marks = [pytest.mark.matrix] * (ALWAYS.get(build) != case)
            chosen.append(pytest.param(case, build, id="-".join((case, *build)), marks=marks))
    metafunc.parametrize(("case", "build"), chosen)


def folded_names(bench, files):
    """One name for all the functions at an address, by nm."""
    one = {}
    for file in files:
        first = {}
        for address, name in re.findall(r"(\w+) [TtWw] (\S+)", bench.run("nm", file).stdout):
            one.setdefault(name, first.setdefault(address, name))
    return one


def test_case(bench, case, build):
    linker, way, compiler, link = build
    bench.toolchain = TOOLCHAINS[compiler](*["--link"] * (link == "link"))
    file, options = f"cases/{case}.cpp", linking(linker, way)
    source = (TESTS / file).read_text()
    files = [
        bench.build(file, *options, "-DPLUGIN", "-fPIC", "-shared", name=plugin)
        for plugin in header(source, "plugin")
    ]
    program = bench.build(file, *" ".join(header(source, "flags")).split(), *options)
    report = bench.profile(program)
    one = folded_names(bench, [program, *files]) if way == "icf" else {}

    def merged(calls):
        totals = Counter()
        for path, count in calls.items():
            names = (name.partition(" [also ")[0] for name in path.split(";"))
            totals[";".join(one.get(name, name) for name in names)] += count
        return totals

    paths, expected = merged(report.paths), merged(counts(source, "expect"))
    if header(source, "other-paths"):
        paths = Counter({path: paths[path] for path in expected})
    assert paths == expected
    calls, expected = merged(report.calls), merged(counts(source, "calls"))
    assert {name: calls[name] for name in expected} == expected


CATCHER = """
    FN void fail() { throw 1; }
    FN void root() { try { fail(); } catch (...) {} usleep(1); GO_ON; }
    int main() { for (int i = 0; i < 10; i++) root(); }
"""


@pytest.mark.parametrize("sleds", [[], ["-finstrument-functions"]])
def test_molds_plt_leads_to_the_libraries(bench, sleds):
    """Its entries are bound lazily, by a number that they pass in r11."""
    program = bench.build(CATCHER, *linking("mold"), "-Wl,-z,lazy", compiler="g++", sleds=sleds)
    paths = bench.profile(program, options=["--library-calls"] * (not sleds)).paths
    assert (paths["root"], paths["root;fail"], paths.get("root;usleep")) == (
        (10, 10, None if sleds else 10)
    )
    assert "$plt" not in bench.deepprof("symbols", program).stdout
