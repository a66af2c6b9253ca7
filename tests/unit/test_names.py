"""Short names and patterns; and times and text as they are typed and printed."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepprof.binary.library_calls import can_be_called_instead
from deepprof.binary.names import demangle, split_signature
from deepprof.binary.patterns import Pattern
from deepprof.errors import DeepprofError
from deepprof.text import duration, parse_duration, printable


@pytest.mark.parametrize(
    ("signature", "short"),
    [
        ("Foo::bar(int) const &", "Foo::bar"),
        ("std::vector<int> a::B<std::pair<int, char>>::c<3>(int)", "a::B::c"),
        ("unsigned long const* f<char>(char)", "f"),
        ("void (*pick<int>(int))(char)", "pick"),
        ("decltype(fp < fp0) less<int>(int, int)", "less"),
        ("std::enable_if<N < 3, void>::type small<2>()", "small"),
        ("std::function<void (int)> make<int>()", "make"),
        ("Foo::bar()::$_0::operator()(int) const", "Foo::bar::$_0::operator()"),
        ("Foo::bar(int) const::'lambda'(int)::operator()(int)", "Foo::bar::'lambda'::operator()"),
        ("(anonymous namespace)::Foo::~Foo()", "(anonymous namespace)::Foo::~Foo"),
        ("Foo::name[abi:cxx11]()", "Foo::name"),
        ("bool operator<<int>(A<int>, A<int>)", "operator<"),
        ("std::ostream& operator<<<char>(std::ostream&, A<char>)", "operator<<"),
        ("Foo::operator<<(int)", "Foo::operator<<"),
        ("Foo::operator->()", "Foo::operator->"),
        ("Foo::operator*()", "Foo::operator*"),
        ("operator new[](unsigned long)", "operator new[]"),
        ("Foo::operator unsigned long() const", "Foo::operator unsigned long"),
        ("Foo::operator char const*() const", "Foo::operator char const*"),
        ("cooperator::operators(int)", "cooperator::operators"),
        ("void (*my_operator<int>(int))(char)", "my_operator"),
    ],
)
def test_short_names(signature, short):
    assert split_signature(signature).short == short


@pytest.mark.parametrize(
    ("symbol", "short"),
    [
        ("f", "f"),
        ("_Zbroken", "_Zbroken"),
        ("_ZN3Foo3barEv.llvm.12345", "Foo::bar"),
        ("helper.__uniq.77.isra.0", "helper"),
        ("_Z3geni.resume", "gen.resume"),
        ("gen.__await_suspend_wrapper__init", "gen.__await_suspend_wrapper__init"),
        ("_ZThn8_N3Foo3barEv", "Foo::bar [thunk]"),
        ("_GLOBAL__sub_I_main.cpp", "_GLOBAL__sub_I_main.cpp"),
    ],
)
def test_symbols(symbol, short):
    assert demangle(symbol).short == short


identifiers = st.from_regex(r"[a-z_][a-z0-9]{0,5}x", fullmatch=True)
types = st.recursive(
    st.sampled_from(["int", "unsigned long", "char const*", "void (*)(int)"]),
    lambda inner: st.builds(
        "{}<{}>".format, identifiers, st.lists(inner, min_size=1).map(", ".join)
    ),
    max_leaves=5,
)


@given(st.lists(st.tuples(identifiers, st.none() | types), min_size=1, max_size=4), st.lists(types))
def test_a_signature_is_found_by_each_of_its_suffixes(scopes, parameters):
    qualified = "::".join(f"{name}<{argument}>" if argument else name for name, argument in scopes)
    name = split_signature(f"long {qualified}({', '.join(parameters)}) const")
    words = [word for word, _ in scopes]
    assert (name.short, name.qualified) == ("::".join(words), qualified)
    assert all(Pattern("::".join(words[i:])).fit("", name) for i in range(len(words)))
    assert Pattern(name.signature).fit("", name)
    assert not Pattern(name.short[:-1] + "y").fit("", name)


@given(st.lists(st.sampled_from([*"ab:<>()[]*&~ ,.\\", "operator", "re:", "_Z"])).map("".join))
def test_any_text_is_a_pattern_or_a_clear_error(text):
    try:
        pattern = Pattern(text)
    except DeepprofError:
        return
    assert pattern.fit(pattern.text, demangle(pattern.text))


@pytest.mark.parametrize(
    ("symbol", "safe"),
    [
        ("usleep", True),
        ("_ZdlPvm", True),
        ("_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE9_M_appendEPKcm", True),
        ("_ZNSoC1Ev", True),
        ("_ZNSolsEe", False),  # a long double goes on the stack
        ("_ZSt24__throw_out_of_range_fmtPKcz", False),
        ("_ZN3Foo3barEv", False),
        ("printf", False),
        ("dlopen", False),
        ("vfork", False),
    ],
)
def test_which_tail_calls_may_become_calls(symbol, safe):
    assert can_be_called_instead(symbol) == safe


@pytest.mark.parametrize(
    ("text", "ns"),
    [("0", 0), ("200us", 200_000), ("1.5s", 1_500_000_000), (" 5 MS ", 5_000_000), ("2µs", 2000)],
)
def test_times(text, ns):
    assert parse_duration(text) == ns


@pytest.mark.parametrize("text", ["", "5", "-1s", "1,5s", "fast", "nan s", "9" * 19 + "h"])
def test_what_is_not_a_time(text):
    with pytest.raises(ValueError, match="is not a time"):
        parse_duration(text)


@given(st.integers(0, 10**12))
def test_a_printed_time_reads_back(ns):
    assert parse_duration(duration(ns).replace(",", "")) == pytest.approx(ns, rel=0.0051)


@given(st.text(st.characters(codec=None)))
def test_printable_text_has_no_control_characters(text):
    assert all(byte >= 0x20 and byte != 0x7F for byte in printable(text).encode())
