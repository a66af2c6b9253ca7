"""`deepprof coverage -- COMMAND`, on programs with sleds and without."""

import gzip
import json
import os
import signal

import pytest
from harness import DEEPPROF, PROFILE, SLEDS, eventually, installed

from deepprof.binary.module import Module
from deepprof.errors import DeepprofError
from deepprof.model.coverage import HIT, NEVER_RUN, NOT_COUNTED, NOT_PROBED
from deepprof.model.file import load
from deepprof.record.coverage.scope import Scope

STOCK = {"compiler": "g++", "sleds": ()}
COUNTS = ["--counts"]


def calls(covered, *names):
    return [covered[name].calls for name in names]


def states(covered, *names):
    return [covered[name].state for name in names]


@pytest.fixture(scope="module")
def by_gcov(shared_bench):
    """Calls by symbol."""
    flags = ("-O0", "--coverage", "-fprofile-update=atomic")
    shared_bench.run(shared_bench.build("programs/covered.cpp", *flags, name="counted", **STOCK))
    shared_bench.run(installed("gcov"), "--json-format", "counted-covered.gcda")
    [result] = shared_bench.folder.glob("*.gcov.json.gz")
    files = json.loads(gzip.decompress(result.read_bytes()))["files"]
    return {one["name"]: one["execution_count"] for file in files for one in file["functions"]}


@pytest.mark.parametrize(
    ("flags", "how", "options"),
    [
        (["-O0"], STOCK, []),
        (["-O0", "-no-pie"], STOCK, COUNTS),
        (["-fcf-protection", "-fno-plt", "-fno-ipa-icf", "-fno-ipa-sra"], STOCK, COUNTS),
        ([], {"sleds": ()}, COUNTS),
        ([], {"sleds": SLEDS}, []),
        ([], {"sleds": SLEDS}, COUNTS),
        ([], {"sleds": ["-fxray-instrument"]}, COUNTS),
    ],
    ids=["gcc-once", "gcc-O0", "gcc-cet", "clang", "sleds-once", "sleds", "some-sleds"],
)
def test_the_set_and_the_counts_are_gcovs(bench, by_gcov, flags, how, options):
    bench.coverage(bench.build("programs/covered.cpp", *flags, **how), options=options)
    profile = load(str(bench.folder / PROFILE))
    pairs = zip(profile.functions, profile.coverage.functions, strict=True)
    ours = {f.symbol: c for f, c in pairs if f.module == 0}
    assert by_gcov["_Z9in_threadv"] == 800_000
    assert ours.keys() <= by_gcov.keys()
    # An optimiser drops what is never called.
    assert {symbol for symbol, count in by_gcov.items() if count} <= ours.keys()
    for symbol, covered in ours.items():
        assert covered.state == (HIT if by_gcov[symbol] else NEVER_RUN), symbol
        assert covered.calls == (by_gcov[symbol] if options else NOT_COUNTED), symbol


@pytest.mark.parametrize("flags", [[], ["-no-pie"]])
def test_awkward_first_instructions_are_moved_or_left_alone(bench, flags):
    program = bench.build("programs/odd_entries.cpp", *flags, **STOCK)
    covered = bench.coverage(program, options=COUNTS)
    thrice = "compares jumps jumps_by_table padded without_size calls calls_by_table plain"
    thrice += " enters_another across_lines last_in_line"
    assert set(calls(covered, *thrice.split())) == {3}
    assert calls(covered, "loads", "branches", "callee", "reads_flags") == [9, 6, 6, 6]
    assert [c.calls for name, c in covered.items() if "neighbour" in name and "alias" in name] == [
        3
    ]
    uncounted = {n: c.reason for n, c in covered.items() if c.hit and c.calls == NOT_COUNTED}
    assert uncounted.keys() == {"calls_early", "loops_inside", "loops_to_start", "switches"}
    assert "call returns into" in uncounted["calls_early"]
    assert "back to its first" in uncounted["loops_to_start"]
    assert "other code branches" in covered["entered_twice"].reason
    assert "shorter than a jump" in covered["cramped"].reason
    for found in (covered, bench.coverage(program)):
        missing = {name: one.state for name, one in found.items() if not one.hit}
        assert missing == {"entered_twice": NOT_PROBED, "cramped": NOT_PROBED}


def test_a_probe_goes_at_its_first_hit_whatever_the_program_does_with_signals(bench):
    program = bench.build(
        """
        FN long first(long x) { return x * 1000003 + 7; }
        FN long second(long x) { return x * 1000033 + 9; }
        #define IS_PROBED(f) (*(volatile unsigned char *)(void *)f == 0xe9)
        int main() {
          for (int number : (int[]){SIGTRAP, SIGSEGV, SIGILL, SIGBUS}) signal(number, _exit);
          sigset_t all;
          sigfillset(&all);
          sigprocmask(SIG_SETMASK, &all, 0);
          int before = IS_PROBED(first);
          errno = 77;
          volatile long result = first(before);
          printf("%d %d %d %d\\n", before, IS_PROBED(first), IS_PROBED(second), errno);
          fflush(stdout);
          return system("grep -c rwx /proc/$PPID/maps") ? 3 : 0;
        }""",
        **STOCK,
    )
    done = bench.deepprof("coverage", "--no-children", "--", program)
    assert (done.returncode, done.stdout) == (3, "1 0 1 77\n0\n")
    assert states(bench.covered(), "first", "second") == [HIT, NEVER_RUN]


def test_threads_that_race_to_the_first_hits(bench):
    # Without padding, some of these lie across two cache lines.
    functions = "".join(f"FN long f{n}(long x) {{ return x + {n}; }}\n" for n in range(300))
    program = bench.build(
        f"""{functions}
        long (*all[])(long) = {{{", ".join(f"f{n}" for n in range(300))}}};
        pthread_barrier_t together;
        void *work(void *) {{
          long sum = 0;
          for (auto one : all) pthread_barrier_wait(&together), sum = one(sum);
          return (void *)sum;
        }}
        int main() {{
          pthread_t threads[4];
          pthread_barrier_init(&together, 0, 4);
          for (auto &thread : threads) pthread_create(&thread, 0, work, 0);
          for (auto &thread : threads) {{
            void *sum;
            pthread_join(thread, &sum), printf("%ld\\n", (long)sum);
          }}
        }}""",
        "-O0",
        **STOCK,
    )
    assert {one.state for one in bench.coverage(program).values()} == {HIT}


@pytest.mark.parametrize("restartable", [0, 1])
def test_no_count_is_lost_among_threads_processes_and_signals(bench, restartable):
    program = bench.build(
        """LEAF(leaf)
        volatile long signals;
        void *work(void *) { for (int i = 0; i < 2000000; i++) leaf(); return 0; }
        int main() {
          if (!fork()) work(0), _exit(0);
          pthread_t threads[4];
          for (auto &thread : threads) pthread_create(&thread, 0, work, 0);
          signal(SIGUSR1, [](int) { leaf(), __sync_fetch_and_add(&signals, 1); });
          for (int i = 0; i < 200; i++) pthread_kill(threads[i % 4], SIGUSR1), usleep(50);
          for (auto thread : threads) pthread_join(thread, 0);
          wait(0), printf("%ld", signals);
        }"""
    )
    tunables = {"GLIBC_TUNABLES": f"glibc.pthread.rseq={restartable}"}
    done = bench.deepprof("coverage", "--counts", "--", program, env=tunables)
    assert bench.covered()["leaf"].calls == 10_000_000 + int(done.stdout)


def test_libraries_plugins_and_children(bench):
    shared, whole = ("-shared", "-fPIC"), "-O0"
    bench.build("\nLEAF(linked) LEAF(unused)", *shared, whole, "-s", name="liblinked.so", **STOCK)
    bench.build("\nLEAF(plugged) LEAF(idle)", *shared, name="plugin.so")
    program = bench.build(
        """
        extern "C" void linked();
        LEAF(executed)
        int main(int count, char **words) {
          linked();
          if (count > 1) return executed(), 0;
          for (int i = 0; i < 3; i++) {
            void *plugin = dlopen("./plugin.so", RTLD_NOW);
            ((void (*)())dlsym(plugin, "plugged"))();
            dlclose(plugin);
            if (!vfork()) execl(words[0], words[0], "again", NULL);
            wait(0);
          }
          raise(SIGKILL);
        }""",
        "./liblinked.so",
        whole,
        **STOCK,
    )
    covered = bench.coverage(program, options=COUNTS)
    names = ("main", "linked", "unused", "plugged", "idle", "executed")
    assert calls(covered, *names) == [4, 4, 0, 3, 0, 3]
    assert "malloc" not in covered
    assert any("stripped: liblinked.so" in w for w in load(str(bench.folder / PROFILE)).warnings)
    alone = bench.coverage(program, options=[*COUNTS, "--no-children", "--module", "*linked*"])
    assert {name: one.calls for name, one in alone.items()} == {"linked": 1, "unused": 0}


@pytest.mark.parametrize(
    ("second", "state"),
    [
        ("touch program; ./program x", HIT),
        ("env -i ./program x", NOT_PROBED),
        ("LD_PRELOAD= ./program x", NOT_PROBED),
        ("env -i /bin/true; ./program", NEVER_RUN),
    ],
)
def test_a_second_run_of_the_program(bench, second, state):
    bench.build("LEAF(rare)\nint main(int n, char **) { if (n > 1) rare(); }", "-O0", **STOCK)
    covered = bench.coverage("sh", "-c", f"./program; {second}", options=["--module", "program"])
    profile = load(str(bench.folder / PROFILE))
    assert (states(covered, "main", "rare"), len(profile.modules)) == ([HIT, state], 1)
    assert any("ran without the runtime" in text for text in profile.warnings) == (state != HIT)


@pytest.mark.parametrize("stripping", [[], ["-s", "-rdynamic"]])
def test_a_cold_part_that_jumps_back_to_the_entry_is_no_call(bench, stripping):
    source = """
        volatile int left, g;
        static __attribute__((cold, noinline)) void slow() { left--; }
        extern "C" __attribute__((noinline)) void retry() {
          for (;;) { g++, g++, g++, g++, g++, g++, g++, g++, g++; if (left <= 0) return; slow(); }
        }
        int main() { for (int i = 0; i < 10; i++) left = 4, retry(); }"""
    retry = bench.coverage(bench.build(source, *stripping, **STOCK), options=COUNTS)["retry"]
    assert (retry.state, retry.calls) == (HIT, NOT_COUNTED)
    assert "back to its first" in retry.reason


def test_what_an_ifunc_resolver_calls_is_not_taken_for_never_run(bench):
    library = """
        LEAF(chosen)
        static KEEP int has_feature() { volatile int yes = 1; return yes; }
        extern "C" { static void *pick() { return has_feature() ? (void *)chosen : 0; } }
        static void versioned() __attribute__((ifunc("pick")));
        FN void use() { versioned(); GO_ON; }"""
    bench.build(library, "-shared", "-fPIC", name="lib.so", **STOCK)
    program = bench.build('extern "C" void use();\nint main() { use(); }', "./lib.so", **STOCK)
    assert states(bench.coverage(program), "has_feature", "chosen") == [NOT_PROBED, HIT]


def test_the_list_of_patchable_entries_is_no_jump_table(bench):
    source = """LEAF(leaf) void (*volatile next)() = leaf;
        FN void dispatch() { next(); }
        int main() { dispatch(), dispatch(); }"""
    program = bench.build(source, "-fcf-protection", "-fpatchable-function-entry=5", **STOCK)
    assert calls(bench.coverage(program, options=COUNTS), "dispatch") == [2]


def test_each_function_of_a_gcc_build_has_its_file(bench):
    source = "".join(f"LEAF(f{n})\n" for n in range(9)) + "int main() {}"
    bench.coverage(bench.build(source, "-g", "-O0", **STOCK), options=["--module", "program"])
    files = {f.file for f in load(str(bench.folder / PROFILE)).functions}
    assert files == {str(bench.folder / "program.cpp")}


def test_the_c_library_can_be_probed_too(bench):
    program = bench.build("programs/covered.cpp", **STOCK)
    covered = bench.coverage(program, options=[*COUNTS, "--module", "*"])
    assert calls(covered, "pthread_create", "__cxa_throw", "in_thread") == [8, 4, 800_000]


def test_a_debug_file_gives_names_and_lines_and_cold_parts_are_no_functions(bench):
    program = bench.build(
        """
        __attribute__((cold)) KEEP static void complain() { puts("odd"); }
        KEEP static int check(int x) { if (x > 0) complain(), complain(); return x; }
        __attribute__((target_clones("avx2", "default"))) int cloned(int x) { return x - 1; }
        int main(int count, char **) { return cloned(check(count)); }""",
        "-g",
        **STOCK,
    )
    assert any(".cold" in name for name in Module(str(bench.folder / program)).symbols.names)
    bench.run("objcopy", "--only-keep-debug", program, "program.debug")
    bench.run("objcopy", "--strip-all", "--add-gnu-debuglink=program.debug", program)
    covered = bench.coverage(program, options=COUNTS)
    assert calls(covered, "complain", "check") == [2, 1]
    assert not any("cold" in name for name in covered)
    assert "loader calls it" in covered["cloned.resolver"].reason
    [check] = [f for f in load(str(bench.folder / PROFILE)).functions if f.name == "check"]
    assert (os.path.basename(check.file), check.line) == ("program.cpp", 4)


def test_a_program_that_forbids_patching_goes_on_and_nothing_is_called_never_run(bench):
    program = bench.build(
        """
        #include <linux/filter.h>
        #include <linux/seccomp.h>
        #include <sys/prctl.h>
        LEAF(before) LEAF(first_after) LEAF(unseen)
        int main() {
          before();
          sock_filter rules[] = {
              BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
              BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mprotect, 0, 1),
              BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
              BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
          sock_fprog filter = {4, rules};
          prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
          printf("%d", prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
          first_after(), unseen();
        }""",
        **STOCK,
    )
    covered = bench.coverage(program)
    assert states(covered, "before", "first_after", "unseen") == [HIT, HIT, NOT_PROBED]


def test_when_deepprof_is_killed_the_probes_go_and_a_saved_profile_stays(bench):
    program = bench.build(
        """
        FN long counted(long x) { return x * 1000003 + 7; }
        int main() {
          for (volatile long x = 0;;)
            x = counted(x), rendezvous(*(volatile char *)(void *)counted == '\\xe9' ? "on" : "off");
        }""",
        **STOCK,
    )
    deepprof = bench.start(DEEPPROF, "coverage", *COUNTS, "--", program)
    assert deepprof.stdout.readline().startswith("on")
    eventually((bench.folder / PROFILE).exists, "it has saved")
    deepprof.send_signal(signal.SIGKILL)
    deepprof.wait()
    deepprof.stdin.write("\n")
    assert deepprof.stdout.readline().startswith("off")
    assert bench.covered()["counted"].calls == 1


@pytest.fixture(scope="module")
def stock(shared_bench):
    return shared_bench.folder / shared_bench.build("programs/covered.cpp", "-O0", **STOCK)


def chosen(stock, *only):
    scope, module = Scope(only, [], counts=False), Module(str(stock))
    scope.add([module])
    return {module.name(entry.symbol).qualified for entry in scope.chosen[module]}, scope


def test_only_takes_names_as_root_does(stock):
    assert chosen(stock, "in_*")[0] == {"in_thread", "in_child"}
    assert chosen(stock, "twice")[0] == {"shapes::twice<long>", "shapes::twice<double>"}
    assert chosen(stock, "Square::area", "re:^nev")[0] == {"shapes::Square::area", "never"}
    assert "fits 2 different" in str(chosen(stock, "area")[1].refusal)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_only_takes_a_file_of_names(stock, tmp_path, encoding):
    file = tmp_path / "names.txt"
    file.write_bytes("never\r\n\r\n# a comment\r\n  _Z5emptyv \r\nabsent".encode(encoding))
    for given in (f"@{file}", str(file)):
        names, scope = chosen(stock, given)
        assert names == {"never", "empty"}
        assert "absent" in "".join(scope.warnings())
    for bad in ("@", f"@{stock}", "missing.txt"):
        with pytest.raises(DeepprofError, match=r"cannot read|no list of names"):
            chosen(stock, bad)


def test_the_gate_and_the_refusals(bench, stock):
    def gate(least):
        only = ("--only", "never", "--only", "empty", "--fail-under", least)
        return bench.deepprof("coverage", *only, "--", stock).returncode

    assert (gate("50%"), gate("51")) == (0, 1)
    assert "did you mean  never" in bench.refusal("coverage", "--only", "nevr", "--", stock)
    assert "--module libc.so.6" in bench.refusal("coverage", "--only", "malloc", "--", stock)
    assert "either a program" in bench.refusal("coverage")
