"""A small server to attach to, and what the tests of `attach` do with it."""

from pathlib import Path

from harness import DEEPPROF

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
