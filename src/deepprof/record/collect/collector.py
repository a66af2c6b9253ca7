"""Gathering the recorders of all processes into one set of tables, at any moment."""

import contextlib
import math
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from deepprof.binary.module import Module
from deepprof.model.merge import merge
from deepprof.model.profile import NODE, Costs, Process, Tables, invocation_counts, table
from deepprof.record.collect.decode import Decoder, finished_invocations
from deepprof.record.collect.functions import FunctionTable
from deepprof.record.collect.remains import Remains
from deepprof.record.collect.waits import RecorderWaits, Waits
from deepprof.record.process import liveness
from deepprof.record.samples.sampler import Sampler
from deepprof.record.samples.true_times import modelled_costs
from deepprof.record.shared.arena import Arena, CorruptError
from deepprof.record.shared.channel import Channel
from deepprof.record.shared.clock import Clock
from deepprof.record.shared.layout import runtime
from deepprof.record.shared.options import Options
from deepprof.text import printable

# Parts are folded together when they reach this many, which bounds the memory they take.
_MOST_PARTS = 256
_MOST_WAITING_BYTES = 256 << 20


@dataclass
class Harvest:
    parts: list[Tables] = field(default_factory=list)
    processes: list[Process] = field(default_factory=list)
    tally: Counter[str] = field(default_factory=Counter)


@dataclass
class Followed:
    """One program in one process: an exec starts another."""

    at: int
    pid: int
    parent_pid: int
    forked_from: int
    started: int
    last_seen: int
    ended: bool = False


class Collector:
    """What an ended process recorded is taken once and its memory freed; the rest is read anew."""

    def __init__(
        self,
        channel: Channel,
        options: Options,
        clock: Clock,
        loaded: Mapping[int, Module],
    ) -> None:
        self.functions = FunctionTable(loaded)
        self.any_process = False
        self.starts: list[tuple[int, int]] = []
        """The pid and the ticks of each process that the runtime has been in."""
        self.waits: Waits | None = None
        self.outer_pid: Callable[[int], int] = lambda pid: pid
        """For processes in another pid namespace, which has numbers of its own. 0 if it is gone."""
        self.exit_users: dict[int, int] = {}
        """By pid, the user that our own child ended as."""
        self._channel, self._options, self._clock, self._loaded = channel, options, clock, loaded
        self._decoder = Decoder(clock, self.functions, options.depth)
        self._followed: list[Followed] = []
        self._waiting = deque[tuple[Followed, Remains]]()
        self._waiting_bytes = self._newest = 0
        self._done = Harvest()

    def _arena(self) -> Arena:
        return Arena(self._channel.read, 3 * self._options.limits.memory)

    @property
    def sampler(self) -> Sampler | None:
        return self.waits.ledger.sampler if self.waits and self.waits.ledger else None

    def _arrival(self, at: int, record: Any) -> Followed:
        own, parent = (int(record[name]) % 2**31 for name in ("pid", "parent_pid"))
        pid, parent, started = self.outer_pid(own), self.outer_pid(parent), int(record["started"])
        last_seen = started if pid else self._clock.ticks()
        forked_from = int(record["forked_from"])
        return Followed(at, pid or own, parent, forked_from, started, last_seen, ended=not pid)

    def survey(self) -> None:
        """Finds the processes that have started, and those that have ended."""
        newest, arrivals = int(self._channel.header.newest_process), []
        try:
            for at, process in self._arena().chain("dp_process", newest, until=self._newest):
                arrivals.append(self._arrival(at, process))
        except CorruptError:
            self._done.tally["corrupt"] += 1
        self._newest = newest
        self.any_process |= bool(arrivals)
        self.starts += [(process.pid, process.started) for process in arrivals]
        running = {process.pid: process for process in self._followed if not process.ended}
        for process in reversed(arrivals):
            self._followed.append(process)
            if process.ended:
                continue
            if before := running.get(process.pid):
                before.ended, before.last_seen = True, process.started
            running[process.pid] = process
            if sampler := self.sampler:
                sampler.add_process(self._arena(), process.pid, process.at, process.forked_from)
        for process in running.values():
            if liveness.is_running(process.pid):
                process.last_seen = self._clock.ticks()
            else:
                process.ended = True

    def note_exit(self, pid: int, ticks: int, user: int) -> None:
        """For our own child, whose end we know more exactly than by looking."""
        self.exit_users[pid] = user
        self.survey()
        for process in reversed(self._followed):
            if process.pid == pid:
                process.ended, process.last_seen = True, ticks
                return

    def _plain_children(self) -> set[int]:
        return {self.outer_pid(pid % 2**31) for pid in self._channel.header.plain_child_pids if pid}

    def pids(self) -> set[int]:
        """Of the processes that the runtime has been in, and that have not been seen to end."""
        self.survey()
        return {p.pid for p in self._followed if not p.ended} | self._plain_children()

    def running(self) -> list[tuple[Followed, bool]]:
        """The processes that still run our runtime, and whether each holds a root."""
        result = []
        for process in self._followed:
            if not process.ended and liveness.has_runtime(process.pid):
                record = self._arena().record("dp_process", process.at)
                result.append((process, bool(record["has_roots"] and not record["stopped"])))
        for pid in self._plain_children() - {process.pid for process, _ in result}:
            if liveness.is_running(pid) and liveness.has_runtime(pid):
                result.append((Followed(0, pid, 0, 0, 0, 0), True))
        return result

    @property
    def costs(self) -> Costs:
        pair = self._channel.header.clock_pair % 2**32 / runtime.DP_FIXED
        return modelled_costs(pair * self._clock.ns_per_tick)

    def _recorders(self, arena: Arena) -> Iterator[tuple[int, int, Any]]:
        for process in self._followed:
            with contextlib.suppress(CorruptError):  # it is reported with the profile
                newest = arena.record("dp_process", process.at)["newest_recorder"]
                for at, recorder in arena.chain("dp_recorder", newest):
                    yield process.pid, at, recorder

    def _counts_in_children(self) -> dict[int, int]:
        """By root, in those that had no record of their own."""
        places = (place for place in self._channel.header.root_counts if place.function)
        return {place.function - 1: place.count % 2**48 for place in places if place.count}

    def invocations(self) -> int:
        count, arena = sum(process.invocations for process in self._done.processes), self._arena()
        with contextlib.suppress(CorruptError):
            for _, _, recorder in self._recorders(arena):
                count += finished_invocations(arena, recorder)
        return count + sum(self._counts_in_children().values())

    def any_open(self) -> bool:
        """Whether an invocation is in progress."""
        self.survey()
        return any(recorder["began"] for _, _, recorder in self._recorders(self._arena()))

    def follow_waits(self) -> None:
        """Surveys the processes too."""
        now, arena = self._clock.ticks(), self._arena()
        self.survey()
        if self.waits:
            self.waits.catch_up(arena, now, self._recorders(arena))

    def _invocations_in(self, part: Tables) -> int:
        """Work that was handed over is none."""
        counts, base_of = invocation_counts(part), self._decoder.functions.base_of
        roots = np.flatnonzero(counts)
        pairs = zip(part.nodes["function"][roots].tolist(), counts[roots].tolist(), strict=True)
        return sum(count for function, count in pairs if base_of(function) is not None)

    def _read(self, arena: Arena, process: Followed, into: Harvest) -> None:
        record = arena.record("dp_process", process.at)
        ended = int(record["stopped"]) or (process.last_seen if process.ended else None)
        threads = invocations = careful = 0
        self._decoder.costs = self.costs
        for at, recorder in arena.chain("dp_recorder", record["newest_recorder"]):
            known = self.waits.recorders if self.waits else {}
            waits = (known.pop if process.ended else known.get)(at, RecorderWaits())
            try:
                part = self._decoder.decode(arena, at, process.pid, ended, waits, into.tally)
            except CorruptError:
                into.tally["corrupt"] += 1
                continue
            threads += int(recorder["threads"]) % 2**40
            careful += int(recorder["careful"]) % 2**48
            invocations += self._invocations_in(part)
            for counter in ("interrupted", "not_kept", "guessed", "cut_short"):
                into.tally[counter.replace("_", " ")] += int(recorder[counter])
            into.parts.append(part)
            if len(into.parts) >= _MOST_PARTS:
                into.parts[:] = [merge(into.parts, self._options.keep)]
        if threads:
            module = self._loaded.get(int(record["executable"]))
            into.processes.append(
                Process(
                    pid=process.pid,
                    parent_pid=process.parent_pid,
                    executable=printable(module.path) if module else "",
                    threads=threads,
                    invocations=invocations,
                    switchings=int(record["switchings"]) % 2**63,
                    careful_events=careful,
                )
            )

    def _decode_remains(self, process: Followed, remains: Remains) -> None:
        try:
            self._read(
                Arena(remains.reader(), 3 * self._options.limits.memory), process, self._done
            )
        except CorruptError:
            self._done.tally["corrupt"] += 1
        remains.free()

    def reclaim(self) -> int:
        """Frees the shared memory of the processes that have ended. Gives their number."""
        ended = [process for process in self._followed if process.ended]
        for process in ended:
            if sampler := self.sampler:
                sampler.forget_process(process.pid, process.at)
            try:
                remains = Remains(self._channel, self._arena(), process.at)
            except CorruptError:
                self._done.tally["corrupt"] += 1
                continue
            if remains.copied_bytes:
                self._waiting_bytes += remains.copied_bytes
                self._waiting.append((process, remains))
            else:
                self._decode_remains(process, remains)
        self._followed = [process for process in self._followed if not process.ended]
        return len(ended)

    def harvest_ended(self, seconds: float = math.inf) -> None:
        """Decodes as many of the processes that have ended as there is time for."""
        deadline = time.monotonic() + seconds
        self.reclaim()
        while self._waiting and (
            time.monotonic() < deadline or self._waiting_bytes > _MOST_WAITING_BYTES
        ):
            process, remains = self._waiting.popleft()
            self._waiting_bytes -= remains.copied_bytes
            self._decode_remains(process, remains)

    def snapshot(self, seconds: float = math.inf) -> Harvest:
        """Everything so far, as a single part; but of ended processes what `seconds` allow."""
        self.harvest_ended(seconds)
        done, arena = self._done, self._arena()
        whole = Harvest(list(done.parts), list(done.processes), Counter(done.tally))
        for process in self._followed:
            try:
                self._read(arena, process, whole)
            except CorruptError:
                whole.tally["corrupt"] += 1
        counts = self._counts_in_children()
        functions = self.functions.of_keys(np.array([*counts], np.uint64))
        counted = table(NODE, function=functions, parent=-1, only_counted=[*counts.values()])
        whole.parts[:] = [merge([*whole.parts, Tables(nodes=counted)], self._options.keep)]
        return whole
