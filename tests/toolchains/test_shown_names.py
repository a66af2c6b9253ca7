"""The names that deepprof shows: readable, true of shared code, and accepted back."""

import random
import re
import subprocess

import pytest
from harness import installed
from toolchains import flags, gcc, on_x86, xray

from deepprof.analysis.naming import short_name
from deepprof.binary.folding import Sharers
from deepprof.binary.matching import find
from deepprof.binary.module import Module
from deepprof.binary.names import demangle
from deepprof.binary.patterns import Fit, Pattern
from deepprof.model.profile import Function

MANGLED = re.compile(r"(?<![A-Za-z\d])_[ZR][A-Z\d]|@|_MOD_|\$LT\$")
CLOSURES = """
    #[inline(never)] fn call(f: &dyn Fn()) { std::hint::black_box(f)() }
    trait Go { fn go(&self); }
    impl<T> Go for fn(T) -> T { #[inline(never)] fn go(&self) { std::hint::black_box(self); } }
    fn main() {
        call(&|| { call(&|| println!("inner")); println!("outer") });
        ((|x| x) as fn(u8) -> u8).go();
        ((|x| x) as fn(u16) -> u16).go();
    }
"""
FOLDED = """
    LEAF(leaf)
    FN void on_read() { leaf(); GO_ON; }
    FN void on_write() { leaf(); GO_ON; }
    FN void serve() { for (int i = 0; i < 100; i++) on_read(); on_write(); GO_ON; }
    int main() { serve(); }
"""
FOLDING = ("-ffunction-sections", "-fuse-ld=lld-19", "-Wl,--icf=all")


def check_names(path, most):
    module = Module(str(path))
    symbols = range(len(module.symbols.names))
    assert symbols
    for count, symbol in enumerate(random.Random(1).sample(symbols, min(most, len(symbols)))):
        mangled, shown = module.symbols.names[symbol], module.name(symbol)
        assert not MANGLED.search(f"{shown.short} {shown.signature}"), mangled
        for text in {shown.short, shown.signature, short_name(Function(shown.short, ""))}:
            pattern = Pattern(text)
            assert pattern.identifier in mangled, text
            assert pattern.fit(mangled, module.own_name(symbol)) == Fit.WHOLE, text
        numbered = Pattern(f"{shown.short} #2")
        assert numbered.identifier in mangled, shown.short
        assert numbered.fit(mangled, module.own_name(symbol)), shown.short
        if count < 3:  # a search can demangle every symbol
            found = find(Pattern(shown.short), [module])[1]
            assert module.symbols.addresses[symbol] in [match.address for match in found]


@pytest.mark.parametrize("library", ["libstdc++.so.6", "libc.so.6", "libclang-cpp.so.19.1"])
def test_a_librarys_names_are_accepted_back(library):
    command = [installed("clang++-19"), f"-print-file-name={library}"]
    check_names(subprocess.check_output(command, text=True).strip(), 1500)


@pytest.mark.parametrize("mangling", ["legacy", "v0"])
def test_rusts_names_are_accepted_back(bench, mangling):
    (bench.folder / "nest.rs").write_text(CLOSURES)
    options = [*flags("--compiler", "rustc"), "-Zunstable-options"]
    options.append(f"-Csymbol-mangling-version={mangling}")
    bench.run(installed("rustc"), *options, "nest.rs", env={"RUSTC_BOOTSTRAP": "1"})
    check_names(bench.folder / "nest", 1500)
    closure = "::{closure#0}" if mangling == "v0" else "::{closure}"
    inner = f"nest::main{closure}{closure}"
    method = "fn(u8) -> u8::go" if mangling == "v0" else "fn(T) -> T::go #1"
    paths = bench.profile("./nest", roots=[inner, method]).paths
    assert paths[inner] == 1
    assert method.removesuffix(" #1") in paths


def test_functions_with_one_signature_are_numbered(bench):
    helper = 'static __attribute__((noinline)) void helper() { asm volatile(""); }'
    (bench.folder / "other.cpp").write_text(f"{helper} void other() {{ helper(); helper(); }}")
    source = f"""
        {helper} void other();
        FN void root() {{ helper(); other(); GO_ON; }}
        int main() {{ root(); }}
    """
    program = bench.build(source, "-O0", "other.cpp")
    bench.profile(program)
    flat = bench.deepprof("report", "--flat", "--all").stdout
    assert sorted(re.findall(r"helper.*", flat)) == ["helper #1", "helper #2"]
    callers = [bench.deepprof("report", "--callers", f"helper #{n}").stdout for n in (1, 2)]
    assert sorted("other" in text for text in callers) == [False, True]


def test_the_names_of_odd_cxx_functions_are_accepted_back(bench):
    check_names(bench.folder / bench.build("programs/names.cpp", "-O0", "-std=c++20"), 1500)


@pytest.mark.parametrize(
    ("symbol", "short", "signature"),
    [
        ("dlopen@GLIBC_2.2.5", "dlopen", "dlopen"),
        ("_Z1fi@@LIB_1.0", "f", "f(int)"),
        ("__solver_MOD_step.constprop.0", "solver::step", "solver::step.constprop.0"),
        ("_QMsolverPstep", "solver::step", "solver::step"),
        ("dot.sse4.2.0", "dot", "dot.sse4.2.0"),
        ("_Z3doti.arch_haswell", "dot", "dot(int) (.arch_haswell)"),
        ("dot.resolver", "dot.resolver", "dot.resolver"),
        ("_GLOBAL__sub_I__Z1fi", "_GLOBAL__sub_I_f", "_GLOBAL__sub_I_f(int)"),
        ("__wrap__ZN1A1fEv", "__wrap_A::f", "__wrap_A::f()"),
        ("_ZGVbN2v_sin", "sin [simd]", "sin [simd]"),
        ("_ZGTtN1A1fEv", "A::f [transaction]", "A::f() [transaction]"),
        ("_ZThn8_N1AclEv", "A::operator() [thunk]", "non-virtual thunk to A::operator()()"),
        ("_ZZ4rootENK3$_0clIiEEDaT_", "root::$_0::operator()", None),
        ("_ZNK1AcvN1n1BIiNS0_1CIiEEEEEv", None, None),
    ],
)
def test_symbols(symbol, short, signature):
    name = demangle(symbol)
    assert (name.short, name.signature) == (short or name.short, signature or name.signature)
    for text in (name.short, name.signature):
        assert not MANGLED.search(text)
        assert Pattern(text).identifier in symbol
        assert Pattern(text).fit(symbol, name) == Fit.WHOLE


@pytest.mark.parametrize(
    ("symbols", "short"),
    [
        ("_ZN1AC1Ev _ZN1AC2Ev", "A::A"),
        ("malloc __libc_malloc __GI___libc_malloc malloc.localalias", "malloc"),
        ("__libc_malloc malloc", "__libc_malloc"),
        ("open open64 __open64 open@V1", "open"),
        ("_Z1fIiEvv _Z1fIlEvv", "f"),
        ("__stub on_read on_write", "__stub [also on_read, on_write]"),
        ("read on_read", "read [also on_read]"),
        ("f a b c d e", "f [also a, b, c and 2 more]"),
    ],
)
def test_only_other_functions_are_named_as_sharing_code(symbols, short):
    names = [demangle(symbol) for symbol in symbols.split()]
    shown = Sharers(names, may_be_libcs=True).named(names[0])
    assert shown.short == short
    assert shown.signature.endswith("[also f<long>()]") == (short == "f")


@pytest.mark.parametrize("pair", [("parse64", "parse"), ("db_free", "_db_free")])
def test_a_programs_own_functions_are_no_aliases(pair):
    names = [demangle(symbol) for symbol in pair]
    assert Sharers(names, may_be_libcs=False).named(names[0]).short == "{} [also {}]".format(*pair)


def test_folded_functions_are_all_named(bench):
    installed("ld.lld-19")
    program = bench.build(FOLDED, *FOLDING, version=19)
    point = ["--instrument", "ADD 'on_write' LOG ENTRY 'w'"]
    report = bench.profile(program, roots=["on_write"], options=point)
    shown = "on_write [also on_read]"
    assert report.paths == {shown: 101, f"{shown};leaf": 101}
    assert f"root {shown} in" in report.process.stderr
    assert shown in bench.deepprof("sql", "select symbol from system.instrumentation").stdout
    for name in ("on_read", shown):
        assert shown in bench.deepprof("report", "--callers", name).stdout
    assert {"on_read [also on_write]", shown} & bench.coverage(program).keys()
    check_names(bench.folder / program, 100)


@on_x86
@pytest.mark.parametrize("toolchain", [xray, gcc])
def test_a_function_with_clones_goes_by_its_name(bench, toolchain):
    bench.toolchain = toolchain()
    program = bench.build("""
        LEAF(leaf)
        __attribute__((target_clones("avx2", "sse4.2", "default"))) void dot() { leaf(); GO_ON; }
        extern "C" auto pick() { return leaf; }
        void chosen() __attribute__((ifunc("pick")));
        int main() { for (int i = 0; i < 5; i++) dot(), chosen(); }
    """)
    assert bench.profile(program, roots=["dot"]).paths == {"dot": 5, "dot;leaf": 5}
    assert "is an IFUNC" in bench.refusal("run", "--root", "chosen", "--", program)


@on_x86
def test_fortrans_procedures_go_by_their_source_names(bench):
    (bench.folder / "solver.f90").write_text("""
        module solver
          integer, volatile :: steps
        contains
          subroutine step(); steps = steps + 1; end subroutine
          subroutine solve(); call step(); call step(); end subroutine
        end module
        use solver
        call solve()
        end
    """)
    bench.run(installed("gfortran"), *flags("--compiler", "gcc"), "solver.f90", "-o", "program")
    paths = bench.profile("./program", roots=["solve"]).paths
    assert paths == {"solver::solve": 1, "solver::solve;solver::step": 2}
    check_names(bench.folder / "program", 100)


@on_x86
@pytest.mark.parametrize("options", [["-O0"], ["-O2", "-fcf-protection", "-fno-pie", "-no-pie"]])
def test_gccs_nested_functions_are_warned_of_or_probed(bench, options):
    (bench.folder / "nested.c").write_text("""
        #define KEEP __attribute__((noipa))
        volatile int sink;
        KEEP void leaf(void) { sink++; }
        KEEP int root(int sum) {
          KEEP void inner(void) { leaf(); sum += 3; }
          inner(), inner();
          return sum;
        }
        int main(void) { return root(1); }
    """)
    bench.run("gcc", *options, *flags("--compiler", "gcc"), "nested.c", "-o", "program")
    report = bench.profile("./program")
    assert report.paths == {"root": 1, "root;leaf": 2}
    assert report.warns("1 nested function of program")
    report = bench.profile("./program", options=["--module", "program"])
    assert report.paths == {"root": 1, "root;inner": 2, "root;inner;leaf": 2}
    assert not report.warns("nested")


@pytest.mark.parametrize("debugging", ["-g", "-g0"])
def test_only_a_build_without_dwarf_is_told_to_add_it(bench, debugging):
    program = bench.build("int main() {}\n", debugging)
    said = bench.refusal("run", "--root", "no_such_function", "--", program)
    assert ("-g build" in said) == (debugging == "-g0")
