"""Attaching to processes that were started without deepprof, and leaving them as they were."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from example_server import start_example_server
from harness import DEEPPROF, PROFILE, eventually, installed

import deepprof
from deepprof.record.process import denials
from deepprof.record.process.target import Target
from deepprof.record.shared.layout import RUNTIME_PATH

# Yama would keep deepprof out, since it is not the program's parent.
START = """
#include <sys/prctl.h>
__attribute__((constructor)) static void welcome() { prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); }
LEAF(leaf)
FN void other() { leaf(); GO_ON; }
FN void root() { leaf(); leaf(); GO_ON; }
volatile int done;
NO_SLEDS void *serve(void *) {
  while (!done) root(), other(), usleep(100);
  return 0;
}
INLINE void say(const char *text) { printf("%s\\n", text), fflush(stdout); }
"""
SERVER = f"""{START}
int main() {{
  pthread_t threads[2];
  for (auto &thread : threads) pthread_create(&thread, 0, serve, 0);
  while (rendezvous(IS_ON(root) || IS_ON(leaf) || IS_ON(other) ? "on" : "off"), 1) continue;
}}
"""


def start(bench, *command, **options):
    process = bench.start(*command, **options)
    assert process.stdout.readline()
    return process


def answer(process):
    process.stdin.write("\n")
    return process.stdout.readline().split()[0]


def attach(bench, who, *options, root="root", count=50, prefix=()):
    limit = ("--count", count) if count else ()
    done = bench.run(*prefix, DEEPPROF, "attach", "-p", who, "--root", root, *limit, *options)
    assert done.returncode == 0, done.stderr
    return bench.report()


def attach_in_background(bench, process):
    attached = bench.start(DEEPPROF, "attach", "-p", process.pid, "--root", "root")
    eventually(lambda: answer(process) == "on", "the sleds are on")
    return attached


def state(pid):
    folder = Path(f"/proc/{pid}")
    return {
        "mappings": [line.split()[0] for line in (folder / "maps").read_text().splitlines()],
        "descriptors": {entry.name: entry.readlink() for entry in (folder / "fd").iterdir()},
        "signals": [
            line
            for line in (folder / "status").read_text().split("\n")
            if line[:6] in ("SigBlk", "SigIgn")
        ],
    }


def threads(pid):
    return psutil.Process(pid).num_threads()


@pytest.fixture
def server(bench):
    return start(bench, bench.build(SERVER))


def test_it_can_be_repeated_with_other_roots_and_leaks_nothing(bench, server):
    before, states = state(server.pid), []
    for root, options, expected in [
        ("root", (), {"root": 50, "root;leaf": 100}),
        ("other", ("--timing", "all"), {"other": 50, "other;leaf": 50}),
        ("leaf", ("--linger", "0"), {"leaf": 50}),
        ("root", ("--depth", "0"), {"root": 50}),
        ("other", ("--exclude", "leaf"), {"other": 50}),
        ("root", (), {"root": 50, "root;leaf": 100}),
    ]:
        report = attach(bench, server.pid, *options, root=root)
        assert (report.paths, report["warnings"]) == (expected, [])
        assert answer(server) == "off"
        eventually(lambda: threads(server.pid) == 3, "the runtime's threads have ended")
        states.append(state(server.pid))
    assert all(later == states[0] for later in states)
    assert {**states[0], "mappings": None} == {**before, "mappings": None}
    assert "rw-s" not in Path(f"/proc/{server.pid}/maps").read_text()


ROUNDS = """
import sys
from deepprof.model.profile import Costs
from deepprof.record import attach
from deepprof.record.shared.options import Options

for number in range(int(sys.argv[2])):
    options = Options([("Foo::bar", "parse", "Foo::reply")[number % 3]], "/dev/null", count=100)
    nodes = attach.attach(int(sys.argv[1]), options, None, print).profile.tables.nodes
    assert nodes["calls"][:2].tolist() == [100, 100], nodes
"""


def test_200_rounds_on_the_example_server(bench):
    server, results = start_example_server(bench)

    def runtime_memory():
        """The server's own threads come and go, so its heaps and stacks are left out."""
        eventually(lambda: "rw-s" not in Path(f"/proc/{server.pid}/maps").read_text(), "it is over")
        mappings = psutil.Process(server.pid).memory_maps(grouped=False)
        return sum(m.size for m in mappings if m.size < 4 << 20 and m.path != "[heap]")

    sizes = []
    for _ in range(4):
        done = bench.run(sys.executable, "-c", ROUNDS, server.pid, 50)
        assert done.returncode == 0, done.stderr
        sizes.append(runtime_memory())
    assert sizes[-1] - sizes[0] < 150 * 4096  # less than a page a round
    server.stdin.close()
    assert server.wait(60) == 0
    assert len(set(results.read_text().splitlines())) == 1


def test_by_name_for_a_duration_with_waits(bench):
    name = f"a-long-name-for-{os.getpid()}"
    program = bench.build(SERVER.replace("leaf(); leaf();", "usleep(1000);"), name=name)
    first = start(bench, program)
    report = attach(bench, name, "--duration", "1s", count=None)
    assert [process["pid"] for process in report["processes"]] == [first.pid]
    assert report["run"]["ending"] == "was left running"
    timelines = deepprof.load(bench.folder / PROFILE).timelines
    assert timelines
    assert all(any(not wait.preempted for wait in timeline.waits) for timeline in timelines)

    second = start(bench, program)
    said = bench.refusal("attach", "-p", name, "--root", "root", status=2)
    assert f"{first.pid}  ./{name}" in said
    assert f"{second.pid}  ./{name}" in said


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_recording_and_not_the_program(bench, server, number):
    attached = attach_in_background(bench, server)
    said = bench.refusal("attach", "-p", server.pid, "--root", "other", status=2)
    assert f"deepprof attach (pid {attached.pid})" in said
    attached.send_signal(number)
    assert attached.wait() == 0
    assert bench.report().root["name"] == "root"
    assert answer(server) == "off"


def test_all_ends_with_a_deepprof_that_is_killed(bench, server):
    attach_in_background(bench, server).kill()
    eventually(lambda: threads(server.pid) == 3, "the runtime's threads have ended")
    assert answer(server) == "off"
    assert "rw-s" not in Path(f"/proc/{server.pid}/maps").read_text()
    assert attach(bench, server.pid).paths["root"] == 50


def test_a_program_that_dies_meanwhile_gives_its_profile(bench, server):
    attached = attach_in_background(bench, server)
    eventually((bench.folder / PROFILE).exists, "it has saved")
    server.kill()
    assert attached.wait() == 0
    assert bench.report()["run"]["ending"].startswith("ended")
    assert bench.report().paths["root"] > 0


BLOCKED = {
    "epoll_wait": "epoll_event event = {EPOLLIN}; int all = epoll_create(1);"
    "epoll_ctl(all, EPOLL_CTL_ADD, 0, &event); ok = epoll_wait(all, &event, 1, -1) == 1;",
    "poll": "pollfd input = {0, POLLIN}; ok = poll(&input, 1, 600000) == 1;",
    "read": "char letter; ok = read(0, &letter, 1) == 1;",
    "select": "fd_set set = {1}; timeval limit = {600}; ok = select(1, &set, 0, 0, &limit) == 1;",
    "sigtimedwait": "sigset_t set = {}; sigaddset(&set, SIGIO); sigprocmask(SIG_BLOCK, &set, 0);"
    "fcntl(0, F_SETOWN, getpid()); fcntl(0, F_SETFL, O_ASYNC); ok = sigwaitinfo(&set, 0) == SIGIO;",
}


@pytest.mark.parametrize("call", BLOCKED)
def test_a_blocked_system_call_sees_no_failure(bench, call):
    program = bench.build(f"""{START}
        #include <poll.h>
        #include <sys/epoll.h>
        int main() {{
          bool ok;
          say("ready");
          errno = 77;
          {BLOCKED[call]}
          root();
          return ok && errno == 77 ? 0 : 1;
        }}""")
    process = start(bench, program)
    for _ in range(2):
        assert attach(bench, process.pid, "--duration", "1ms").warns("never called")
    process.communicate("\n")
    assert process.returncode == 0


def test_a_busy_thread_keeps_its_registers_and_its_heap(bench):
    program = bench.build(f"""{START}
        #include <math.h>
        FN double work(int seed) {{
          double sum = 0;
          for (int i = 0; i < 2000; i++) {{
            void *volatile block = malloc(16 + i * 8);
            for (int j = 0; j < 20; j++) sum = sum * 0.5 + sqrt(seed + i + j);
            free(block);
          }}
          root();
          return sum;
        }}
        int main() {{
          volatile int seed = 3;
          double expected = work(seed);
          say("ready");
          while (work(seed) == expected) continue;
          return 1;
        }}""")
    process = start(bench, program)
    for _ in range(3):
        assert attach(bench, process.pid, count=5).paths == {"root": 5, "root;leaf": 10}
    assert process.poll() is None


def test_a_thread_that_sleeps_holding_the_allocators_lock(bench):
    program = bench.build(f"""{START}
        extern "C" void *__libc_calloc(size_t, size_t);
        pthread_mutex_t heap = PTHREAD_MUTEX_INITIALIZER;
        NO_SLEDS void *calloc(size_t count, size_t size) {{
          pthread_mutex_lock(&heap);
          void *block = __libc_calloc(count, size);
          pthread_mutex_unlock(&heap);
          return block;
        }}
        INLINE bool runtime_is_waiting() {{ return *(volatile int *)&heap == 2; }}
        int main() {{
          pthread_mutex_lock(&heap);
          say("ready");
          EVENTUALLY(runtime_is_waiting());
          pthread_mutex_unlock(&heap);
          serve(0);
        }}""")
    assert attach(bench, start(bench, program).pid).paths["root"] == 50


@pytest.mark.parametrize("locks", [0, 1])
def test_a_busy_program_with_an_allocator_of_its_own(bench, locks):
    program = bench.build(f"""{START}
        volatile int inside;
        alignas(64) char heap[1 << 20];
        size_t used;
        static __attribute__((noinline, xray_never_instrument)) void *carve(size_t size) {{
          while (__atomic_exchange_n(&inside, 1, __ATOMIC_ACQUIRE))
            if (!{locks}) abort();
          for (int i = 0; i < 300; i++) GO_ON;
          void *block = heap + used;
          used += (size + 63) / 64 * 64;
          __atomic_store_n(&inside, 0, __ATOMIC_RELEASE);
          return block;
        }}
        NO_SLEDS void *malloc(size_t size) {{ return carve(size); }}
        NO_SLEDS void *calloc(size_t count, size_t size) {{ return carve(count * size); }}
        NO_SLEDS void *realloc(void *old, size_t size) {{
          return old ? memmove(carve(size), old, size) : carve(size);
        }}
        NO_SLEDS void free(void *) {{}}
        void *(*volatile allocate)(size_t) = malloc;
        int main() {{
          for (say("ready");; root()) allocate(0);
        }}""")
    process = start(bench, program)
    for _ in range(2):
        assert attach(bench, process.pid).paths["root"] == 50
    assert process.poll() is None


def test_a_thread_on_a_tiny_stack_keeps_it_and_its_errno(bench):
    program = bench.build(
        f"""{START}
        ucontext_t fiber;
        NO_SLEDS void wait_for_a_line() {{
          char letter;
          errno = 77;
          _exit(read(0, &letter, 1) == 1 && errno == 77 ? 0 : 1);
        }}
        int main() {{
          char *pages = (char *)mmap(0, 8192, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
          mprotect(pages, 4096, PROT_NONE);
          getcontext(&fiber);
          fiber.uc_stack = {{pages + 4096, 0, 1024}};
          makecontext(&fiber, wait_for_a_line, 0);
          root(), say("ready");
          setcontext(&fiber);
        }}""",
        "-Wl,-z,now",
    )
    process = start(bench, program)
    attach(bench, process.pid, "--duration", "1ms")
    process.communicate("\n")
    assert process.returncode == 0


def test_of_two_at_once_one_is_told_of_the_other(bench, server):
    both = [bench.start(DEEPPROF, "attach", "-p", server.pid, "--root", "root") for _ in range(2)]
    [loser] = eventually(lambda: [p for p in both if p.poll() is not None], "one has given up")
    [winner] = set(both) - {loser}
    assert f"deepprof attach (pid {winner.pid})" in loser.stderr.read()


def test_threads_that_hold_the_loaders_lock_and_a_dlopen_that_refuses(bench):
    bench.build(
        "__attribute__((constructor)) static void slow() { usleep(2000); }\nLEAF(plugged)",
        "-shared",
        "-fPIC",
        name="plugin.so",
    )
    program = bench.build(f"""{START}
        NO_SLEDS void *dlopen(const char *, int) {{ abort(); }}
        int main() {{
          auto load = (void *(*)(const char *, int))dlsym(RTLD_NEXT, "dlopen");
          say("ready");
          for (;; usleep(500)) {{
            void *plugin = load("./plugin.so", RTLD_NOW);
            root();
            ((void (*)())dlsym(plugin, "plugged"))();
            dlclose(plugin);
          }}
        }}""")
    process = start(bench, program)
    for _ in range(3):
        assert attach(bench, process.pid, count=20).paths == {"root": 20, "root;leaf": 40}
    assert process.poll() is None


def test_invocations_that_outlast_a_recording(bench):
    program = bench.build(f"""{START}
        FN void session() {{ other(); rendezvous("inside"); other(); GO_ON; }}
        int main() {{ for (;;) session(); }}""")
    process = start(bench, program)

    def record(sessions):
        """Each answer ends one invocation, and begins the next."""
        attached = bench.start(DEEPPROF, "attach", "-p", process.pid, "--root", "session")
        eventually(lambda: "Ctrl-C" in attached.stderr.readline(), "it is recording")
        for _ in range(sessions):
            answer(process)
        attached.terminate()
        assert attached.wait() == 0
        return bench.report()

    for _ in range(2):
        report = record(3)
        assert report.paths == {"session": 3, "session;other": 5, "session;other;leaf": 5}
        assert [call["name"] for call in report["open_calls"]] == ["session"]


def test_threads_that_come_and_go_and_children(bench):
    program = bench.build(f"""{START}
        NO_SLEDS void *once(void *) {{ root(); return 0; }}
        int main() {{
          say("ready");
          for (int status = 0; !status;) {{
            pthread_t threads[4];
            for (auto &thread : threads) pthread_create(&thread, 0, once, 0);
            if (!fork()) other(), root(), _exit(0);
            for (auto &thread : threads) pthread_join(thread, 0);
            wait(&status);
          }}
        }}""")
    process = start(bench, program)
    for _ in range(3):
        report = attach(bench, process.pid, count=200)
        assert report.paths == {"root": 200, "root;leaf": 400}
        assert len(report["processes"]) == 1
    assert process.poll() is None


def test_a_binary_that_was_replaced_on_disk(bench, server):
    (bench.folder / "program").unlink()
    bench.build("LEAF(unrelated)\nint main() {}")
    assert attach(bench, server.pid).paths == {"root": 50, "root;leaf": 100}


def test_a_process_in_namespaces_of_its_own(bench):
    bench.build(SERVER.replace("leaf(); leaf();", "usleep(500);"))
    (bench.folder / "private").mkdir()
    hidden = Path(RUNTIME_PATH).parent
    script = f"mount -t tmpfs none private; cp program private/; mount -t tmpfs none '{hidden}'"
    unshare = (installed("unshare"), "--map-root-user", "--mount-proc", "--pid", "--fork")
    outer = start(bench, *unshare, "sh", "-ec", f"{script}; exec private/program")
    [inner] = psutil.Process(outer.pid).children()
    report = attach(bench, inner.pid)
    assert report.paths == {"root": 50}
    assert [process["pid"] for process in report["processes"]] == [inner.pid]
    assert all(timeline["switch_count"] for timeline in report["timelines"])


TRACER = """
#include <sys/ptrace.h>
int main(int, char **argv) {
  for (int i = 1; argv[i]; i++) ptrace(PTRACE_SEIZE, atoi(argv[i]), 0, 0);
  rendezvous("tracing");
}
"""


def trace(bench, process):
    tids = [thread.id for thread in psutil.Process(process.pid).threads()]
    return start(bench, bench.build(TRACER, name="debugger", sleds=[]), *tids)


def test_a_debugger_is_named_and_a_dormant_runtime_gets_round_it(bench, server):
    debugger = trace(bench, server)
    said = bench.refusal("attach", "-p", server.pid, "--root", "root", status=2)
    assert f"debugger (pid {debugger.pid})" in said
    assert "deepprof flags --preload" in said

    preload = bench.deepprof("flags", "--preload").stdout.strip()
    dormant = start(bench, "./program", env=os.environ | {"LD_PRELOAD": preload})
    eventually(lambda: "deepprof-control" in Path(f"/proc/{dormant.pid}/maps").read_text(), "ready")
    trace(bench, dormant)
    for root in ("root", "other"):
        assert attach(bench, dormant.pid, root=root).paths[root] == 50
        assert answer(dormant) == "off"
    assert state(dormant.pid)["descriptors"].keys() == {"0", "1", "2"}


def test_a_dormant_runtime_follows_a_daemon_and_keeps_no_program_alive(bench):
    program = bench.build(f"""{START}
        NO_SLEDS void *work(void *) {{
          pthread_t thread;
          pthread_create(&thread, 0, serve, 0);
          rendezvous("daemon");
          done = 1;
          printf("flushed at exit");
          return 0;
        }}
        int main() {{
          if (fork()) _exit(0);
          pthread_t thread;
          pthread_create(&thread, 0, work, 0);
          pthread_join(thread, 0);
          pthread_exit(0);
        }}""")
    parent = bench.start(program, env=os.environ | {"LD_PRELOAD": RUNTIME_PATH})
    assert attach(bench, parent.stdout.readline().split()[1]).paths["root"] == 50
    assert parent.communicate("\n")[0] == "flushed at exit"


def test_a_program_that_run_records_is_refused_until_that_ends(bench):
    running = bench.start(DEEPPROF, "run", "--root", "root", "-o", "run", "--", bench.build(SERVER))
    pid = running.stdout.readline().split()[1]
    said = bench.refusal("attach", "-p", pid, "--root", "other", status=2)
    assert f"deepprof run (pid {running.pid})" in said
    running.kill()
    running.wait()
    assert attach(bench, pid, root="other").paths == {"other": 50, "other;leaf": 50}


def test_refusals_come_before_the_process_is_touched(bench, server):
    plain = start(bench, bench.build(SERVER, name="plain", sleds=[]))
    ended = subprocess.Popen(["true"])
    ended.wait()
    for who, options, words in [
        (server.pid, ("--root", "rooot"), "did you mean"),
        (server.pid, ("--root", "root", "-o", "/nowhere/file"), "cannot write"),
        (server.pid, ("--root", "root", "--count", "0"), "more than 0"),
        (plain.pid, ("--root", "rooot"), "did you mean"),
        (ended.pid, ("--root", "root"), "there is no process"),
        ("no such program", ("--root", "root"), "no process is called"),
    ]:
        assert words in bench.refusal("attach", "-p", who, *options, status=2)
    server.send_signal(signal.SIGSTOP)
    eventually(lambda: psutil.Process(server.pid).status() == "stopped", "it has stopped")
    assert "kill -CONT" in bench.refusal("attach", "-p", server.pid, "--root", "root", status=2)
    assert "deepprof" not in Path(f"/proc/{server.pid}/maps").read_text()


def test_a_process_that_is_not_ours_to_inspect(bench):
    program = bench.build(SERVER.replace("int main() {", "int main() { prctl(PR_SET_DUMPABLE, 0);"))
    process = start(bench, program, env=os.environ | {"LD_PRELOAD": RUNTIME_PATH})
    powerless = (installed("setpriv"), "--bounding-set=-all") if os.geteuid() == 0 else ()
    done = bench.run(*powerless, DEEPPROF, "attach", "-p", process.pid, "--root", "root")
    assert done.returncode == 2
    assert "as that user, or as root" in done.stderr


@pytest.mark.parametrize(("scope", "words"), [("1", "own children"), ("3", "next boot")])
def test_yama_is_named(tmp_path, monkeypatch, scope, words):
    (tmp_path / "scope").write_text(f"{scope}\n")
    monkeypatch.setattr(denials, "YAMA", tmp_path / "scope")
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    target = Target(os.getpid())
    said = str(denials.ptrace_denied(target, PermissionError(1, "Operation not permitted")))
    target.close()
    assert words in said
    assert "LD_PRELOAD" in said
