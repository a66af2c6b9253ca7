"""The runtime's side of points, driven directly: changing sleds under threads that run them."""

import random
from collections import Counter
from contextlib import ExitStack, closing

import pytest
from harness import eventually

import deepprof
from deepprof.binary.matching import find
from deepprof.binary.patterns import Pattern
from deepprof.record.plan.selection import Selection
from deepprof.record.process.control import controlling
from deepprof.record.process.target import Target
from deepprof.record.recording import Recording
from deepprof.record.shared.channel import open_channel
from deepprof.record.shared.clock import Clock
from deepprof.record.shared.options import Options
from deepprof.record.shared.point_specs import Handler, PointSpec

PROGRAM = """
#include <sys/prctl.h>
volatile int one = 1;
FN int leaf(int i) { return i + one; }
FN int direct(int i) { return leaf(i); }
int (*volatile pointer)(int) = leaf;
FN int indirect(int i) { return pointer(i); }
FN int branch(int i) { if (i & 1) return leaf(i); return 0; }
FN size_t library(const char *text) { return strlen(text); }
FN int root(int i) { return direct(i) + indirect(i) + branch(1) + branch(0) + library("ab" + one); }
NO_SLEDS void *serve(void *) {
  for (int i = 0; root(i) == 2 * (i + 1) + 3; i = (i + 1) % 1000)
    if (!i) usleep(100);
  abort();
}
int main() {
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  pthread_t thread;
  for (int i = 0; i < 2; i++) pthread_create(&thread, 0, serve, 0);
  rendezvous("ready");
}
"""
NAMES = ("root", "direct", "indirect", "branch", "library", "leaf")


@pytest.mark.parametrize(("version", "level"), [(14, "-Os"), (19, "-O2")])
def test_points_come_and_go_on_every_kind_of_sled_and_the_tree_stays_exact(bench, version, level):
    process = bench.start(bench.build(PROGRAM, level, "-w", version=version))
    process.stdout.readline()
    options, clock, selection = Options(["root"], ""), Clock(), Selection(["root"], [])
    with closing(Target(process.pid)) as target, ExitStack() as held:
        selection.add(target.modules())
        control, memory = held.enter_context(controlling(target))
        channel = held.enter_context(open_channel(options, clock, memory))
        recording = Recording([], options, selection, channel, clock, print)
        recording.plans.start()
        held.callback(recording.plans.stop)
        control.start()

        functions = {name: find(Pattern(name), selection.modules[:1])[1][0] for name in NAMES}
        points, choices, names, live, seen = recording.points, random.Random(1), {}, [], Counter()

        def has_fired(number):
            for hit in points.read():
                assert 0 <= hit.frames[0][1] - functions[names[hit.point]].address < 8
                seen[hit.point, hit.at_exit] += 1
            return seen[number, False] and seen[number, True]

        for _ in range(60):
            name = choices.choice(NAMES)
            handler = choices.choice([Handler.PROFILE, Handler.DESCENDANTS])
            names[number := points.add(PointSpec(functions[name], handler))] = name
            live.append(number)
            points.apply(control.repatch)
            eventually(lambda number=number: has_fired(number), f"{name} has fired")
            while live and choices.random() < 0.6:
                points.remove(live.pop(choices.randrange(len(live))))
                points.apply(control.repatch)

        recording.admit_no_more()
        eventually(lambda: not recording.collector.any_open(), "the invocations have ended")
        control.stop()
        profile = recording.profile()

    assert process.poll() is None
    [root] = [root.tree for root in deepprof.Profile(profile).roots if root.name == "root"]
    calls = {node.path: node.calls / root.calls for node in root.walk()}
    assert calls == {"root": 1, "root;library": 1, "root;branch": 2} | dict.fromkeys(
        (
            "root;direct",
            "root;indirect",
            "root;direct;leaf",
            "root;indirect;leaf",
            "root;branch;leaf",
        ),
        1,
    )
