"""The collector reads memory that the program can overwrite, and must trust none of it."""

import os
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import damage, damaged

from deepprof.model.profile import Costs
from deepprof.model.validation import check_tables
from deepprof.record.collect.collector import Collector
from deepprof.record.plan.selection import Selection
from deepprof.record.plan.server import PlanServer
from deepprof.record.samples.evidence import Evidence
from deepprof.record.samples.true_times import with_true_times
from deepprof.record.shared.channel import CHANNEL_VARIABLE, open_channel
from deepprof.record.shared.clock import Clock
from deepprof.record.shared.layout import RUNTIME_PATH
from deepprof.record.shared.options import Options

COSTS = Costs(30.0, 12.0, 8.0, 30.0)
OPTIONS = Options(["root"], "")


class Copy:
    """Stands in for the channel, with other bytes."""

    def __init__(self, header, data):
        self.header, self.data, self.freed = header, data, 0

    def read(self, at, size):
        return self.data[at : at + size] if at < len(self.data) else b""

    def free(self, at, size):
        self.data = self.data[:at] + bytes(len(self.data[at : at + size])) + self.data[at + size :]
        self.freed += size


@pytest.fixture(scope="module")
def recorded(shared_bench):
    program = shared_bench.build("""
        LEAF(leaf)
        FN void root(int i) { leaf(); if (i == 2) raise(SIGKILL); GO_ON; }
        int main() { for (int i = 0;; i++) root(i); }""")
    clock = Clock()
    with open_channel(OPTIONS, clock) as channel:
        plans = PlanServer(channel, Selection(["root"], []), OPTIONS, print)
        plans.start()
        environment = {"LD_PRELOAD": RUNTIME_PATH, CHANNEL_VARIABLE: channel.path}
        subprocess.run([program], cwd=shared_bench.folder, env=environment, check=False)
        plans.stop()
        data = os.pread(channel.descriptor, channel.header.arena_used, 0)

        def collect(contents, before_decoding=lambda collector, copy: None):
            copy = Copy(channel.header, contents)
            collector = Collector(copy, OPTIONS, clock, plans.modules)
            collector.survey()
            collector.invocations()
            before_decoding(collector, copy)
            harvest = collector.snapshot()
            tables, _ = with_true_times(harvest.parts[0], Evidence(), COSTS)
            check_tables(tables, len(collector.functions.functions))
            return harvest

        in_use = np.flatnonzero(np.frombuffer(data, "u8")) * 8
        yield data, in_use[in_use >= channel.header_bytes].tolist(), collect


def test_the_intact_memory_gives_the_tree(recorded):
    data, _, collect = recorded
    harvest = collect(data)
    assert harvest.parts[0].nodes["calls"].tolist() == [3, 3]
    assert not harvest.tally["corrupt"]


def test_an_ended_process_is_freed_without_waiting_to_be_decoded(recorded):
    data, _, collect = recorded

    def with_no_time(collector, copy):
        assert not collector.snapshot(seconds=0).processes
        assert copy.freed

    assert collect(data, with_no_time).parts[0].nodes["calls"].tolist() == [3, 3]


def test_any_node_may_claim_to_be_of_untraced_invocations(recorded):
    data, in_use, collect = recorded
    roots = [
        collect(damaged(data, [(at + 7, b"\x80")])).parts[0].nodes["calls"][:1] for at in in_use
    ]
    assert [0] in [calls.tolist() for calls in roots]


@settings(max_examples=settings().max_examples * 10)
@given(st.data())
def test_damaged_memory_gives_a_valid_profile(recorded, data):
    memory, in_use, collect = recorded
    places = st.sampled_from(in_use)
    spots = [(data.draw(places) + at - 8, patch) for at, patch in data.draw(damage(24))]
    if data.draw(st.booleans()):  # a link that leads to some other record
        spots.append((data.draw(places), (data.draw(places) // 64 * 64).to_bytes(8, "little")))
    collect(damaged(memory, spots))
