"""From what a user types to the functions of a real program."""

import pytest

from deepprof.binary.matching import find
from deepprof.binary.module import Module
from deepprof.binary.patterns import Pattern


@pytest.fixture(scope="module")
def module(shared_bench):
    return Module(str(shared_bench.folder / shared_bench.build("programs/names.cpp")))


BARS = {
    "db::Foo::bar()",
    "db::Foo::bar(int)",
    "db::Foo::bar(int) const",
    "db::Foo::bar(char const*)",
    "void db::Foo::bar<int>(int, int)",
    "void db::Foo::bar<double>(double, double)",
}
OPEN = (
    "db::File::open(std::__cxx11::basic_string<char, std::char_traits<char>, "
    "std::allocator<char>> const&, db::Foo const*, unsigned int)"
)
CLOSES = {"db::Foo::close()", "db::File::close()"}


@pytest.mark.parametrize(
    ("text", "signatures"),
    [
        ("db::Foo::bar", BARS),
        ("Foo::bar", BARS),
        (" bar\r\n", BARS),
        ("db::Foo::bar(int)", {"db::Foo::bar(int)"}),
        ("Foo::bar( int )const", {"db::Foo::bar(int) const"}),
        ("Foo::bar(const char *)", {"db::Foo::bar(char const*)"}),
        ("Foo::bar(void)", {"db::Foo::bar()"}),
        ("void db::Foo::bar<int>(int, int)", {"void db::Foo::bar<int>(int, int)"}),
        ("Foo::bar<double>", {"void db::Foo::bar<double>(double, double)"}),
        ("_ZN2db3Foo7barrierEv", {"db::Foo::barrier()"}),
        ("Box::put", {"db::Box<int>::put(int)", "db::Box<char>::put(char)"}),
        ("Box<char>::put", {"db::Box<char>::put(char)"}),
        ("Foo::operator()", {"db::Foo::operator()(int)"}),
        ("Foo::operator[]", {"db::Foo::operator[](int)"}),
        ("Foo::label", {"db::Foo::label[abi:cxx11]()"}),
        ("hidden", {"(anonymous namespace)::hidden()"}),
        ("f", {"f"}),
        ("::f", {"f"}),
        ("Foo::bar(const char *text)", {"db::Foo::bar(char const*)"}),
        ("Foo::bar(int32_t)", {"db::Foo::bar(int)"}),
        ("File::open(const std::string &, const Foo *, unsigned)", {OPEN}),
        ("open(std::string const& path, const db::Foo* owner, unsigned int)", {OPEN}),
        ("open(std::string, const Foo *, unsigned)", set()),
        ("Box<*>::put", {"db::Box<int>::put(int)", "db::Box<char>::put(char)"}),
        ("Foo::operator ()", {"db::Foo::operator()(int)"}),
        ("Write", set()),  # XRay's own runtime has one
        ("oo::bar", set()),
        ("db::*::close", CLOSES),
        ("F*::cl?se", CLOSES),
        ("Foo::barr*", {"db::Foo::barrier()"}),
        ("db::F[io]??::close", {"db::File::close()"}),
        ("re:^db::F.*::close$", CLOSES),
        (r"re:bar\(char", {"db::Foo::bar(char const*)"}),
    ],
)
def test_what_a_name_matches(module, text, signatures):
    assert {match.name.signature for match in find(Pattern(text), [module])[1]} == signatures
