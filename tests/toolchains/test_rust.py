import json
import re
import shutil

import pytest
from harness import TESTS, TOP, installed
from hypothesis import given
from hypothesis import strategies as st
from toolchains import flags

from deepprof.binary.names import demangle
from deepprof.binary.patterns import Fit, Pattern

HASH = "17h0123456789abcdefE"


def legacy(*parts):
    return "_ZN" + "".join(f"{len(part)}{part}" for part in parts) + HASH


@pytest.mark.parametrize("scheme", ["v0", "legacy"])
def test_names_and_panics(bench, scheme):
    words = ["-O", "--crate-name=my_crate", "-Zunstable-options", *flags("--compiler", "rustc")]
    words += [f"-Csymbol-mangling-version={scheme}", TESTS / "programs" / "panics.rs"]
    built = bench.run(installed("rustc"), *words, env={"RUSTC_BOOTSTRAP": "1"})
    assert built.returncode == 0, built.stderr
    report = bench.profile("./my_crate", roots=["my_crate::foo"])
    own = {
        ";".join(re.findall(r"my_crate::([\w:]+)", path)): calls
        for path, calls in report.paths.items()
        if path.rpartition(";")[2].startswith("my_crate::")
    }
    assert own == {"foo": 6, "foo;check": 6, "foo;Square::area": 4, "foo;Guard::drop": 6}
    assert report.root["invocations"] == 6
    listed = json.loads(bench.deepprof("symbols", "my_crate", "--json").stdout)
    names = "\n".join(
        row["name"] + row["signature"] for row in listed if row["symbol"][:2] in "_Z_R"
    )
    assert not re.search(r"\$LT\$|\$u\w+\$|::h[0-9a-f]{16}|_ZN\d|::::", names)


def test_the_example_by_the_documented_cargo_line(bench):
    [line] = re.findall(r"(?m)^RUSTC_BOOTSTRAP=1 .*", (TOP / "docs" / "build.md").read_text())
    (bench.folder / "src").mkdir()
    shutil.copy(TOP / "examples" / "shop.rs", bench.folder / "src" / "main.rs")
    (bench.folder / "Cargo.toml").write_text(
        '[package]\nname="shop"\nversion="1.0.0"\nedition="2021"'
    )
    installed("cargo")
    line = line.replace(
        "$(deepprof flags --compiler rustc)", " ".join(flags("--compiler", "rustc"))
    )
    built = bench.run("sh", "-c", line)
    assert built.returncode == 0, built.stderr
    report = bench.profile("target/release/shop", roots=["shop::checkout"])
    assert (report.calls["shop::Prices::get"], report.calls["shop::compute"]) == (40_000, 100)


@pytest.mark.parametrize(
    ("symbol", "short", "spellings"),
    [
        (legacy("a", "foo") + ".llvm.123", "a::foo", ["foo"]),
        (legacy("a", "foo", "_$u7b$$u7b$closure$u7d$$u7d$"), "a::foo::{closure}", ["a::foo::*"]),
        (legacy("a", "Cache$LT$K$C$V$GT$", "get"), "a::Cache::get", ["Cache::get"]),
        (
            legacy("_$LT$a..Cache$LT$K$GT$$u20$as$u20$core..fmt..Debug$GT$", "fmt"),
            "a::Cache::fmt",
            ["<a::Cache<K> as core::fmt::Debug>::fmt"],
        ),
        (legacy("b", "_$LT$impl$u20$c..Trait$u20$for$u20$a..Id$GT$", "run"), "a::Id::run", []),
        (legacy("a", "gr$uf6$$udf$e"), "a::größe", []),
        ("_RINvCs1234_1a5parsehEB2_", "a::parse", ["parse::<u8>", "a::parse<u8>"]),
        ("_RNvMCs1234_1aNtB2_5Cache3get", "a::Cache::get", ["Cache::get"]),
    ],
)
def test_symbols(symbol, short, spellings):
    name = demangle(symbol)
    assert name.short == short
    for text in (short, name.signature, *spellings):
        pattern = Pattern(text)
        assert pattern.fit(symbol, name) != Fit.NONE, text
        assert pattern.identifier in symbol


PIECES = ["$LT$", "$GT$", "impl$u20$", "$u20$as$u20$", "$u20$for$u20$", "..", "a", "$ud800$", "$"]


@given(st.lists(st.lists(st.sampled_from(PIECES), min_size=1).map("".join), min_size=1))
def test_any_symbol_gets_a_printable_name(parts):
    name = demangle(legacy(*parts))
    assert name.short
    assert name.short.isprintable()
