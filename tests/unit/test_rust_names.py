"""From Rust's symbols to short names."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepprof.binary.names import demangle
from deepprof.binary.patterns import Fit, Pattern

HASH = "17h0123456789abcdefE"


def legacy(*parts):
    return "_ZN" + "".join(f"{len(part)}{part}" for part in parts) + HASH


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
