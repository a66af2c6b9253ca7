"""deepprof reads memory that the program can overwrite, and must trust none of it."""

import os
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import damage, damaged

from deepprof.model import file
from deepprof.record.plan.selection import Selection
from deepprof.record.recording import Ending, Recording
from deepprof.record.shared.arena import Arena
from deepprof.record.shared.channel import CHANNEL_VARIABLE, open_channel
from deepprof.record.shared.clock import Clock
from deepprof.record.shared.layout import RUNTIME_PATH, ffi, runtime
from deepprof.record.shared.options import Options

SOURCE = """
    #include "deepprof.h"
    LEAF(leaf)
    FN void *task(void *token) { deepprof_work work(*(deepprof_token *)token); leaf(); return 0; }
    FN void root(int i, const char *name) {
      pthread_t worker;
      deepprof_token token = deepprof_hand_over();
      pthread_create(&worker, 0, task, &token);
      pthread_join(worker, 0);
      leaf();
      if (i == 2) raise(SIGKILL);
      asm volatile("" : : "r"(name));
    }
    int main(int, char **words) { for (int i = 0;; i++) root(i, words[0]); }"""
VARIED = {"by": "arg0", "captures": ["arg1:str"], "follow_threads": True}


class Memory:
    """What a program that was killed in its third invocation has left."""

    def __init__(self, channel, options, clock, bench):
        self.channel, self.options, self.clock = channel, options, clock
        self.selection = Selection.of(options)
        self.modules = {}
        plans = self.recording().plans
        plans.start()
        environment = {"LD_PRELOAD": RUNTIME_PATH, CHANNEL_VARIABLE: channel.path}
        subprocess.run(["./program"], cwd=bench.folder, env=environment, check=False)
        plans.stop()
        self.modules = plans.modules
        self.data = os.pread(channel.descriptor, channel.header.arena_used, 0)
        in_use = np.flatnonzero(np.frombuffer(self.data, "u8")) * 8
        self.in_use = in_use[in_use > ffi.offsetof("struct dp_header", "settings")].tolist()

    def recording(self):
        shared = (self.options, self.selection, self.channel, self.clock)
        recording = Recording(["program"], *shared, say=lambda message: None)
        recording.plans.modules.update(self.modules)
        return recording

    def overwritten(self, spots=()):
        os.pwrite(self.channel.descriptor, damaged(self.data, spots), 0)
        recording = self.recording()
        recording.collector.survey()
        recording.collector.invocations()
        return recording

    def profile(self, spots=()):
        """Loading checks all that a file says."""
        ending = Ending("killed", self.clock.ticks(), 0)
        file.save(self.overwritten(spots).profile(ending), self.options.output)
        return file.load(self.options.output)

    def words_of_nodes(self):
        self.overwritten()
        arena = Arena(self.channel.read, len(self.data))
        process = arena.record("dp_process", self.channel.header.newest_process)
        recorders = arena.chain("dp_recorder", process["newest_recorder"])
        starts = [int(recorder["newest_nodes"]) for _, recorder in recorders]
        size = 8 * ffi.sizeof("struct dp_node")
        return [at for at in self.in_use if any(0 <= at - start < size for start in starts)]


@pytest.fixture(scope="module", params=[{}, VARIED], ids=["plain", "keys and work"])
def memory(request, shared_bench):
    shared_bench.build(SOURCE)
    options = Options(["root"], str(shared_bench.folder / "damaged.deepprof"), **request.param)
    clock = Clock()
    with open_channel(options, clock) as channel:
        yield Memory(channel, options, clock, shared_bench)


def calls_in(profile):
    nodes = profile.tables.nodes[["function", "calls"]].tolist()
    return [(profile.functions[function].name, calls) for function, calls in nodes]


def test_the_intact_memory_gives_the_tree(memory):
    profile = memory.profile()
    work = [("(other threads)", 6), ("task", 3), ("leaf", 3)] * memory.options.follow_threads
    assert calls_in(profile) == [("root", 3), *work, ("leaf", 3)]
    assert list(profile.keyed) == (["0", "1", "2"] if memory.options.by else [])
    assert not memory.overwritten().collector.snapshot().tally["corrupt"]


def test_an_ended_process_is_freed_without_waiting_to_be_decoded(memory):
    collector = memory.overwritten().collector
    assert not collector.snapshot(seconds=0).processes
    assert memory.channel.header.arena_freed
    [process] = collector.snapshot().processes
    assert process.invocations == memory.profile().processes[0].invocations >= 3


CLAIMS = {"untraced": 1 << runtime.DP_UNTRACED_BIT, "of a key": 999 << runtime.DP_VARIANT_SHIFT}


@pytest.mark.parametrize("claim", CLAIMS)
def test_any_node_may_claim_to_be_untraced_or_of_a_key(memory, claim):
    high = CLAIMS[claim].to_bytes(8, "little")[5:]
    trees = [calls_in(memory.profile([(at + 5, high)])) for at in memory.words_of_nodes()]
    intact = calls_in(memory.profile())
    assert any(tree != intact for tree in trees)


PLACES = st.integers(0, 2**16)


@settings(max_examples=settings().max_examples * 2)
@given(st.lists(PLACES, min_size=4, max_size=4), damage(24), st.none() | st.tuples(PLACES, PLACES))
def test_damaged_memory_gives_a_valid_profile(memory, places, patches, link):
    def word(number):
        return memory.in_use[number % len(memory.in_use)]

    spots = [(word(n) + at - 8, patch) for n, (at, patch) in zip(places, patches, strict=False)]
    if link:  # one that leads to some other record
        spots.append((word(link[0]), (word(link[1]) // 64 * 64).to_bytes(8, "little")))
    memory.profile(spots)
