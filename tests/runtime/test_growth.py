"""Memory does not grow with the plugins, threads and children that come and go."""

import os
from pathlib import Path

from harness import DEEPPROF, eventually

ROOT = """
#include <sys/prctl.h>
FN void right(int);
FN void left(int depth) { if (depth) left(depth - 1), right(depth - 1); GO_ON; }
FN void right(int depth) { if (depth) left(depth - 1), right(depth - 1); asm volatile("nop"); }
FN void root(int depth) { left(depth); GO_ON; }
"""
RUN = (DEEPPROF, "run", "--root", "root", "--")


def shared_bytes(deepprof):
    entries = Path(f"/proc/{deepprof.pid}/fd").iterdir()
    shared = (entry for entry in entries if os.path.realpath(entry).startswith("/memfd:deepprof"))
    return next(shared).stat().st_blocks * 512


def test_a_plugin_that_is_loaded_again_and_again_while_attached(bench):
    bench.build("LEAF(plugged)\n", "-shared", "-fPIC", name="plugin.so")
    source = f"""{ROOT}
        int main() {{
          prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
          puts("started"), fflush(stdout);
          EVENTUALLY(IS_ON(root));
          for (;; rendezvous("loaded"))
            for (int i = 0; i < 200; i++) root(0), dlclose(dlopen("./plugin.so", RTLD_NOW));
        }}"""
    program = bench.start(bench.build(source))
    program.stdout.readline()
    bench.start(DEEPPROF, "attach", "-p", program.pid, "--root", "root")
    mappings = []
    for _ in range(2):
        assert program.stdout.readline()
        mappings.append(Path(f"/proc/{program.pid}/maps").read_text().count("\n"))
        program.stdin.write("\n")
    assert mappings[1] - mappings[0] < 20


def test_threads_that_begin_together_take_no_more_than_their_share(bench):
    source = f"""{ROOT}
        pthread_barrier_t all;
        NO_SLEDS void *work(void *) {{
          pthread_barrier_wait(&all), root(0), pthread_barrier_wait(&all);
          return pause(), nullptr;
        }}
        int main() {{
          pthread_t thread;
          pthread_barrier_init(&all, 0, 401);
          for (int i = 0; i < 400; i++) pthread_create(&thread, 0, work, 0);
          pthread_barrier_wait(&all), pthread_barrier_wait(&all);
          rendezvous("recorded");
        }}"""
    deepprof = bench.start(*RUN, bench.build(source))
    assert deepprof.stdout.readline()
    assert shared_bytes(deepprof) < 400 * 100_000


def test_ended_children_give_their_memory_back(bench):
    source = f"""{ROOT}
        int main() {{
          for (int i = 0; i < 200; i++, wait(0))
            if (!fork()) root(8), _exit(0);
          rendezvous("reaped");
        }}"""
    deepprof = bench.start(*RUN, bench.build(source))
    assert deepprof.stdout.readline()
    eventually(lambda: shared_bytes(deepprof) < 200 * 20_000, "the children's memory is freed")
    deepprof.stdin.write("\n")
    assert deepprof.wait() == 0
    assert bench.report().calls["root"] == 200
