"""Whatever the runtime takes from glibc: old ones, changed ones, and programs that go round it."""

import re
from pathlib import Path

import pytest
from harness import DEEPPROF, eventually
from old_glibc import old_glibc
from toolchains import on_x86

from deepprof.record.shared.layout import RUNTIME_PATH

pytestmark = on_x86

ROOT = """
#include <sys/prctl.h>
LEAF(leaf)
FN void root() { leaf(); GO_ON; }
"""
XOR_GUARD = rb"\x64[\x48\x4c]\x33.\x25\x30\0\0\0"  # xor %fs:0x30, REGISTER
ROTATE = rb"[\x48\x49]\xc1[\xc0-\xcf]"  # rol or ror, without its count
PLUGIN = "LEAF(inner)\nFN void plugged() { inner(); GO_ON; }\n"


@pytest.fixture(params=["this", "2.17"])
def either_glibc(bench, request):
    bench.toolchain = old_glibc() if request.param == "2.17" else None


def changed_copy(bench, path, pattern, replacement):
    """In the bench's folder, under the same name."""
    changed, count = re.subn(pattern, replacement, Path(path).read_bytes(), flags=re.DOTALL)
    assert count
    copy = bench.folder / Path(path).name
    copy.write_bytes(changed)
    return copy


@pytest.mark.parametrize("loader", ["of 2.17", "with a breakpoint"])
def test_memory_where_a_plugin_was_is_left_alone(bench, loader):
    bench.toolchain = old_glibc() if loader == "of 2.17" else None
    bench.build(PLUGIN, "-shared", "-fPIC", name="plugin.so")
    # A nop before its `ret` spoils the loader's function for the runtime, as a breakpoint does.
    source = f"""{ROOT}
        #include <link.h>
        #include <poll.h>
        INLINE void serve(const char *stage, char *buffer) {{
          puts(stage), fflush(stdout);
          for (pollfd in = {{0, POLLIN}}; !poll(&in, 1, 1);) root(), ++*buffer;
          getchar();
        }}
        int main() {{
          prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
          if ({int(loader != "of 2.17")}) {{
            char *at = (char *)_r_debug.r_brk;
            mprotect((void *)((long)at & -4096), 4096, PROT_READ | PROT_WRITE | PROT_EXEC);
            memcpy(at, "\\x90\\xc3", 2);
          }}
          void *plugin = dlopen("./plugin.so", RTLD_NOW);
          void *page = (void *)((long)dlsym(plugin, "plugged") & -4096);
          char byte;
          serve("loaded", &byte);
          dlclose(plugin);
          void *buffer = mmap(page, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
          serve(buffer == page ? "reused" : "elsewhere", (char *)buffer);
          ++*(volatile char *)buffer;
        }}"""
    program = bench.start(bench.build(source))
    assert program.stdout.readline() == "loaded\n"
    attached = bench.start(DEEPPROF, "attach", "-p", program.pid, "--root", "root", "--patch=all")
    tasks = Path(f"/proc/{program.pid}/task")
    eventually(lambda: len(list(tasks.iterdir())) == 3, "the watcher has started")
    program.stdin.write("\n")
    assert program.stdout.readline() == "reused\n"
    attached.terminate()
    attached.wait()
    program.stdin.write("\n")
    assert program.wait() == 0
    assert bench.report().paths["root;leaf"]
    assert bench.report().warns("loader cannot be patched") == (loader != "of 2.17")


@pytest.mark.usefixtures("either_glibc")
def test_constructors_and_plugins_are_seen_past_a_cached_list_of_modules(bench):
    bench.build(PLUGIN, "-shared", "-fPIC", name="plugin.so")
    library = """
        FN void root(void (*call)()) { call(); GO_ON; }
        LEAF(early)
        __attribute__((constructor)) static void construct() { root(early); GO_ON; }"""
    bench.build(library, "-shared", "-fPIC", name="libearly.so")
    source = """
        #include <link.h>
        typedef int visitor(dl_phdr_info *, size_t, void *);
        static dl_phdr_info cache[64], *end = cache;
        NO_SLEDS int dl_iterate_phdr(visitor *visit, void *data) {
          if (end == cache)
            ((int (*)(visitor *, void *))dlsym(RTLD_NEXT, "dl_iterate_phdr"))(
                [](dl_phdr_info *info, size_t, void *) { return *end++ = *info, 0; }, 0);
          int result = 0;
          for (auto *info = cache; info < end && !result; info++)
            result = visit(info, sizeof *info, data);
          return result;
        }
        extern "C" void root(void (*)());
        int main() { root((void (*)())dlsym(dlopen("./plugin.so", RTLD_NOW), "plugged")); }"""
    program = bench.build(source, "-L.", "-learly", "-rdynamic", "-Wl,-rpath,$ORIGIN")
    paths = bench.profile(program).paths
    assert paths == {"root": 2, "root;early": 1, "root;plugged": 1, "root;plugged;inner": 1}


@pytest.mark.usefixtures("either_glibc")
def test_a_dormant_runtime_lets_the_last_thread_end_the_program(bench):
    """On one CPU, the dormant thread has seldom run by then."""
    source = """
        #include <sched.h>
        #include <sys/stat.h>
        int main() {
          cpu_set_t one = {};
          CPU_SET(sched_getcpu(), &one);
          sched_setaffinity(0, sizeof one, &one);
          for (int i = 0; i < 20; i++) {
            if (!fork()) printf("child "), pthread_exit(0);
            wait(0);
          }
          struct stat threads;
          stat("/proc/self/task", &threads);
          printf("%d threads", (int)threads.st_nlink - 2);
          pthread_exit(0);
        }"""
    done = bench.run(bench.build(source), env={"LD_PRELOAD": RUNTIME_PATH})
    assert (done.returncode, done.stdout) == (0, "child " * 20 + "2 threads")


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        (XOR_GUARD, lambda found: found[0][:-4] + b"\x28\0\0\0"),
        (rb"(?<=%s%s)\x11|(?<=%s)\x11(?=%s)" % (XOR_GUARD, ROTATE, ROTATE, XOR_GUARD), b"\x13"),
    ],
    ids=["another secret", "another rotation"],
)
def test_a_glibc_that_scrambles_jump_buffers_otherwise(bench, pattern, replacement):
    libc = bench.run("cc", "-print-file-name=libc.so.6").stdout.strip()
    changed_copy(bench, libc, pattern, replacement)
    source = """
        jmp_buf back;
        FN void fail() { longjmp(back, 1); }
        FN void work() { fail(); GO_ON; }
        LEAF(after)
        FN void guarded() { if (!setjmp(back)) work(); usleep(2000); after(); GO_ON; }
        FN void root() { guarded(); after(); GO_ON; }
        int main() { for (int i = 0; i < 20; i++) root(); }"""
    report = bench.profile(bench.build(source, "-Wl,-rpath,$ORIGIN"), options=["--timing", "all"])
    inside = ("", ";work", ";work;fail", ";after")
    paths = ["root", "root;after", *(f"root;guarded{path}" for path in inside)]
    assert report.paths == dict.fromkeys(paths, 20)
    if pattern == XOR_GUARD:  # the jump is understood, so the sleep is not put down to `fail`
        assert report.by_path("self_ns")["root;guarded"] > 20 * 1_000_000


@pytest.mark.parametrize("sleds", [{}, {"sleds": []}], ids=["sleds", "probes"])
def test_a_clone_with_a_thread_block_of_its_own(bench, sleds):
    source = """
        #include <sched.h>
        char text[8];
        LEAF(leaf)
        FN void fill(int letter, size_t count) { memset(text, letter, count); }
        FN void work(int letter) { leaf(); fill(letter, 7); GO_ON; }
        FN void root() { work('p'); GO_ON; }
        NO_SLEDS int child(void *) { work('c'); root(); work('c'); return 7; }
        alignas(4096) void *block[1 << 14], *stack[1 << 14];
        int main() {
          for (int i = 0; i < 1000; i++) root();
          void **self = block + (1 << 13);
          self[0] = self[2] = self;
          int status, used = 0;
          waitpid(clone(child, stack + (1 << 14), CLONE_VM | CLONE_SETTLS | SIGCHLD, 0, 0, self),
                  &status, 0);
          for (void *word : block) used += word != 0;
          printf("%#x %s %d\\n", status, text, used);
          root();
        }"""
    program = bench.build(source, "-Wl,-z,now", **sleds)
    report = bench.profile(program, options=["--linger", "60s"])
    assert report.process.stdout == "0x700 ccccccc 2\n"
    paths = ("root", "root;work", "root;work;leaf", "root;work;fill")
    assert report.paths == dict.fromkeys(paths, 1001)
    assert report.warns("a thread that libc did not set up")


def test_a_process_with_a_shadow_stack_is_left_alone(bench):
    """Few machines have one, so the runtime's `rdssp` is made to say yes."""
    assert "SHSTK" not in bench.run("readelf", "-n", RUNTIME_PATH).stdout
    copy = changed_copy(bench, RUNTIME_PATH, rb"\xf3\x48\x0f\x1e\xc8", b"\xb8\1\0\0\0")
    program = bench.build(ROOT + 'int main() { root(); printf("%d", IS_ON(root)); }')
    done = bench.deepprof("run", "--root", "root", "--", "env", f"LD_PRELOAD={copy}", program)
    assert done.stdout == "0"
    assert "has a hardware shadow stack" in done.stderr


def with_plugin_in_a_hole(bench):
    """The kernel leaves one between the code and the data of an old loader."""
    spread = "-Wl,-z,max-page-size=0x200000,-z,noseparate-code"
    bench.build("LEAF(host)\n", "-shared", "-fPIC", spread, name="host.so")
    return bench.build("""
        FN void root(void (*call)()) { call(); GO_ON; }
        int main() {
          char *host = (char *)dlsym(dlopen("./host.so", RTLD_NOW), "host");
          char *hole = (char *)((long)host & -4096) + (1 << 16), *end = hole + (1 << 20);
          munmap(hole, end - hole);
          for (char *page = end; page >= end;)
            page = (char *)mmap(0, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
          char *plugged = (char *)dlsym(dlopen("./plugin.so", RTLD_NOW), "plugged");
          if (plugged < hole || plugged >= end) return 1;
          root((void (*)())host), root((void (*)())plugged);
        }""")


def test_a_plugin_in_a_hole_of_another_module_is_seen(bench):
    bench.build(PLUGIN, "-shared", "-fPIC", name="plugin.so")
    report = bench.profile(with_plugin_in_a_hole(bench))
    assert report.process.returncode == 0
    assert report.paths == {"root": 2, "root;host": 1, "root;plugged": 1, "root;plugged;inner": 1}


def test_the_samples_in_such_a_plugin_are_its_own(bench):
    source = """
        FN void plugged() { while (clock() < 300000) for (int i = 0; i < 99999; i++) GO_ON; }"""
    bench.build(source, "-shared", "-fPIC", name="plugin.so", sleds=[])
    report = bench.profile(with_plugin_in_a_hole(bench))
    [root] = [node for node in report["nodes"] if node["name"] == "root"]
    assert root["inside"][0]["name"] == "plugged"
