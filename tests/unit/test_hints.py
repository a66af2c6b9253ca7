"""Instances and overloads get the shortest hint that tells them apart."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepprof.analysis.naming import Names
from deepprof.binary.hints import hints
from deepprof.binary.names import split_signature
from deepprof.binary.patterns import Pattern
from deepprof.model.profile import Function
from deepprof.report.screen import shortened

STRING = "std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char>>"
LIST = f"std::vector<{STRING}, std::allocator<{STRING}>>"


@pytest.mark.parametrize(
    "wanted",
    [
        {
            f"Cache<{STRING}, {LIST}>::put({STRING} const&, {LIST} const&)": " <…, vector>",
            f"Cache<{STRING}, {STRING}>::put({STRING} const&, {STRING} const&)": " <…, string>",
        },
        {"f(int)": "(int)", f"f({STRING} const&)": "(string const&)", "f()": "()"},
        {"T::get()": "()", "T::get() const": "() const"},
        {"void f<a::X>()": " <a::X>", "void f<b::X>()": " <b::X>"},
        {"void f<P<int, A>>()": " <P<…, A>>", "void f<P<int, B>>()": " <P<…, B>>"},
        {
            "F<A>::operator()(int)": " <A>(int)",
            "F<A>::operator()()": " <A>()",
            "F<B>::operator()()": " <B>",
        },
        {"make_operator<A>()": " <A>", "make_operator<B>()": " <B>"},
        {"int f<int>()": " #1", "long f<int>()": " #2"},
        {f"void f<{'A' * 11_000}>()": " #1", "void f<int>()": " <int>"},
    ],
)
def test_hints(wanted):
    names = [split_signature(signature) for signature in wanted]
    assert hints(names) == [*wanted.values()]
    for name, hint in zip(names, wanted.values(), strict=True):
        assert Pattern(name.short + hint).fit("", name)


def test_a_name_from_a_stack_takes_no_number():
    names = Names([Function("f", "f", "f", 0, 16), Function("f", "f")])
    assert (names[0], names[1]) == ("f", "f")


TYPES = st.recursive(
    st.sampled_from(["int", "char const*", "a::X", "b::X", STRING, "void (*)(int, long)"]),
    lambda inner: st.builds(
        lambda name, types: f"{name}<{', '.join(types)}>",
        st.sampled_from(["std::pair", "Box"]),
        st.lists(inner, min_size=1, max_size=3),
    ),
    max_leaves=4,
)
SIGNATURES = st.builds(
    lambda own, parameters, const: f"C<{', '.join(own)}>::f({', '.join(parameters)}){const}",
    st.lists(TYPES, min_size=1, max_size=2),
    st.lists(TYPES, max_size=3),
    st.sampled_from(["", " const"]),
)


@given(st.lists(SIGNATURES, min_size=2, max_size=5, unique=True))
def test_hints_differ_and_fit_their_functions(signatures):
    names = [split_signature(signature) for signature in signatures]
    found = hints(names)
    assert len(set(found)) == len(names)
    for name, hint in zip(names, found, strict=True):
        pattern = Pattern(name.short + hint)
        assert pattern.fit("", name) and pattern.identifier == "f"


def test_a_hint_chooses_its_instance():
    signatures = [f"Cache<int, {LIST}>::put(char*)", f"Cache<int, {STRING}>::put(char*)"]
    candidates = [(n, "", split_signature(signature)) for n, signature in enumerate(signatures)]

    def chosen(text):
        return [n for n, _ in Pattern(text).best(candidates)[1]]

    assert chosen("Cache::put <…, vector>") == chosen("put <int, vector>(char*)") == [0]
    assert chosen("Cache::put <…, string>") == [1]
    assert chosen("Cache::put <…, map>") == []
    assert chosen("Cache::put #2") == [0, 1]


def test_a_narrow_screen_cuts_the_hint_before_the_name():
    assert shortened("Cache::put <…, pair<…, vector>>", 16) == "Cache::put <…, …"
