import signal

import pytest
from case_checks import check_case, in_turn
from event_programs import SAID, TALKER, said, timelines
from harness import PROFILE, VERSIONS
from toolchains import gcc, on_x86, xray

SANITIZERS = ["address", "undefined", "thread"]
CASES = ["05_exception_escapes", "06_longjmp", "12_many_threads", "19_dlopen"]
CASES += ["01_nesting", "10_fork"]
FAULTS = {
    "address": ("volatile char *volatile p = (char *)malloc(4); p[4] = 1;", "heap-buffer-overflow"),
    "undefined": ("volatile int n = 1 << 30; n = n * 4;", "signed integer overflow"),
    "thread": (
        "static volatile int n; pthread_t t; static int stage;"
        "pthread_create(&t, 0, [](void *) -> void * {"
        "  n = 1; __atomic_store_n(&stage, 1, __ATOMIC_RELAXED); return 0; }, 0);"
        "while (!__atomic_load_n(&stage, __ATOMIC_RELAXED)); n = 2; pthread_join(t, 0);",
        "data race",
    ),
}


@pytest.fixture(params=["clang", pytest.param("gcc", marks=on_x86)])
def sanitized(request, bench):
    bench.toolchain = xray("--link", version=19) if request.param == "clang" else gcc("--link")
    return bench


@pytest.mark.parametrize(("case", "sanitizer"), in_turn(CASES, *SANITIZERS))
def test_no_report_is_our_doing(sanitized, sanitizer, case):
    # The sanitizers' own dlopen does not look in $ORIGIN.
    environment = {"LD_LIBRARY_PATH": "."}
    report = check_case(sanitized, case, [f"-fsanitize={sanitizer}", "-w"], env=environment)
    assert "Sanitizer" not in report.process.stderr
    assert "runtime error" not in report.process.stderr


@pytest.mark.parametrize("sanitizer", SANITIZERS)
def test_a_true_report_still_comes(sanitized, sanitizer):
    code, words = FAULTS[sanitizer]
    source = f"""FN void faulty() {{ {code} }}
        FN void root() {{ faulty(); GO_ON; }}
        int main() {{ root(); }}"""
    report = sanitized.profile("env", sanitized.build(source, f"-fsanitize={sanitizer}"))
    assert words in report.process.stderr
    assert report.paths["root;faulty"] == 1


@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_attaching_to_threads_that_never_sleep(sanitized, sanitizer):
    source = """
        #include <sys/prctl.h>
        static bool done;
        FN void leaf() { void *volatile p = malloc(9); free(p); }
        FN void root() { leaf(); for (int i = 0; i < 999; i++) GO_ON; }
        void *work(void *no) { while (!__atomic_load_n(&done, 2)) root(); return no; }
        int main() {
          prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
          signal(SIGUSR1, [](int) { __atomic_store_n(&done, true, 3); });
          pthread_t other;
          pthread_create(&other, 0, work, 0);
          puts("ready"), fflush(stdout);
          work(0), pthread_join(other, 0);
        }"""
    server = sanitized.start(sanitized.build(source, f"-fsanitize={sanitizer}"))
    assert server.stdout.readline() == "ready\n"
    for _ in range(2):
        done = sanitized.deepprof("attach", "-p", server.pid, "--root", "root", "--count", 50)
        assert done.returncode == 0, done.stderr
        assert sanitized.report().root["invocations"] == 50
    server.send_signal(signal.SIGUSR1)
    assert (server.communicate(timeout=60)[1], server.returncode) == ("", 0)


@pytest.mark.parametrize("version", VERSIONS)
def test_the_link_flags_suit_every_clang_in_one_step_or_two(bench, version):
    compiler, sleds, link = bench.toolchain = xray("--link", version=version)
    source = "LEAF(root)\nint main() { root(); }"
    assert bench.profile(bench.build(source, "-Werror", "-fsanitize=address")).paths == {"root": 1}
    bench.build(source, "-c", name="main.o", compiler=compiler, sleds=sleds)
    assert bench.run(compiler, "-Werror", "main.o", *link, "-o", "two").returncode == 0
    assert bench.profile("./two").paths == {"root": 1}
    assert "__xray_init" not in bench.run("nm", "two", "program").stdout


@on_x86
def test_events_link_without_xrays_runtime(bench):
    bench.toolchain = xray("--link", version=19)
    bench.profile(bench.build(TALKER, "-fsanitize=address"))
    assert (bench.folder / PROFILE).exists()
    assert said(timelines(bench)[0])[: len(SAID)] == SAID
