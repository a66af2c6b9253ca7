"""Attaching to processes that were started without deepprof, and leaving them as they were."""

import os
import signal
import sys
from pathlib import Path

import psutil
import pytest
from attaching import SERVER, START, answer, attach, start, state
from example_server import start_example_server
from harness import DEEPPROF, PROFILE, eventually, installed

import deepprof
from deepprof.record.shared.layout import RUNTIME_PATH


def attach_in_background(bench, process):
    attached = bench.start(DEEPPROF, "attach", "-p", process.pid, "--root", "root")
    eventually(lambda: answer(process) == "on", "the sleds are on")
    return attached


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
