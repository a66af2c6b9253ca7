"""Taking samples while there is something to learn from them, at a rate that the program can
afford."""

import contextlib
import random
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from deepprof.binary.module import Module
from deepprof.model.profile import Table, table
from deepprof.model.spinning import SPINNING, SPINNING_LIBRARY
from deepprof.record.kernel.sleepers import look_at_sleeper, thread_name
from deepprof.record.kernel.stacks import Look, StackTimer
from deepprof.record.kernel.switch_costs import switch_costs
from deepprof.record.samples.code import Whose
from deepprof.record.samples.duty import Duty
from deepprof.record.samples.unwinding import AddressSpace, Files, Stack
from deepprof.record.shared.arena import Arena
from deepprof.record.shared.clock import Clock
from deepprof.record.shared.options import Options

SAMPLE = np.dtype([(name, "i8") for name in ("tid", "at", "stack", "thread", "ns", "blocked")])
"""`at` is in ticks, and `ns` the time that it stands for. `stack` is -1 if it was not unwound."""

_COST_SHARE = 0.015
_SHARE_OF_BUDGET = 0.2
_SHORTEST_PERIOD_NS = 251_000
# The first samples come this much faster, so that a short run has some.
_HASTE, _HASTY_SAMPLES = 4, 250
_IDLE_SECONDS = 1.0
# Unwinding is held to about a quarter of a core. Past that, a random share stands for all.
_MOST_UNWOUND_IN_SECOND = 5_000
_MOST_SLEEPERS = 8
_LONGEST_POLL_NS, _LONGEST_BETWEEN_TURNS_NS = 50_000_000, 200_000_000
_MOST_STACKS, _OUTER_FRAMES = 500_000, 8
_MOST_NAMES = 100_000


def _spins(stack: Stack) -> bool:
    for spot in stack:
        if not spot.code or spot.code.sledded:
            break
        if SPINNING_LIBRARY.fullmatch(spot.code.module.file_name):
            return True
    return bool(stack[0].code and SPINNING.fullmatch(stack[0].code.name(stack[0].function)))


class Sampler:
    """Raises OSError where the kernel forbids it."""

    def __init__(
        self,
        tids: Sequence[int],
        options: Options,
        clock: Clock,
        modules: Mapping[int, Module],
        cost_ns: float,
    ) -> None:
        self.cost_ns = cost_ns
        share = min(_COST_SHARE, (options.max_overhead or 1) * _SHARE_OF_BUDGET)
        self.period_ns = max(int(cost_ns / share), _SHORTEST_PERIOD_NS)
        self.duty = Duty(switch_costs(self.period_ns), share) if options.max_overhead else None
        self._timers = [StackTimer(tids, self.period_ns)]
        self.sees_kernel = self._timers[0].sees_kernel
        self.cpu_ns = 0.0
        """The program's, by the samples."""
        if not options.max_overhead:
            with contextlib.suppress(OSError):
                self._timers.append(StackTimer(tids, self.period_ns // _HASTE))
        self.in_runtime = 0.0
        """Samples that fell in the runtime's code or a hook, on any thread."""
        self._clock, self._files, self._chance = clock, Files(modules), random.Random(0)
        self.local_tid: Callable[[int], int] = lambda tid: tid
        """For a process in another pid namespace, which has numbers of its own."""
        self._outer_tids: dict[int, int] = {}
        self._spaces: dict[int, AddressSpace] = {}
        self._by_record: dict[int, AddressSpace] = {}
        self.stacks: list[Stack] = []
        self.spinning: list[int] = []
        """The stacks of threads that wait by spinning."""
        self._stack_numbers: dict[Stack, int] = {}
        self.threads: list[str] = []
        self._thread_numbers: dict[str, int] = {}
        self._tid_names: dict[int, int] = {}
        self._lock = threading.Lock()
        self._running: StackTimer | None = None
        self._hasty = len(self._timers) > 1
        self._busy_at = time.monotonic()
        self._drained_at = self._polled_at = time.monotonic_ns()
        self._inside: Sequence[tuple[int, int]] = ()
        self._asleep: list[tuple[Look, float, bool]] = []
        self.follow(busy=True)

    def follow(self, busy: bool, useful_samples: int = 0) -> None:
        """Any thread may call it. `busy` says that a root has run of late."""
        with self._lock:
            self._busy_at = time.monotonic() if busy else self._busy_at
            self._hasty &= useful_samples < _HASTY_SAMPLES
            idle = time.monotonic() > self._busy_at + _IDLE_SECONDS
            idle |= bool(self.duty and not self.duty.is_on(self.taken * self.period_ns))
            wanted = None if idle or not self._timers else self._timers[self._hasty]
            if wanted is not self._running:
                for timer in filter(None, (self._running, wanted)):
                    timer.switch(timer is wanted)
                self._running = wanted

    def note_switches(self, count: int | None) -> None:
        if self.duty:
            with self._lock:
                self.duty.note_switches(count, self._running is not None)

    @property
    def spent_ns(self) -> float:
        """What it has cost the program."""
        return self.taken * self.cost_ns + (self.duty.spent_ns if self.duty else 0)

    @property
    def fill(self) -> float:
        return max((timer.fill for timer in self._timers), default=0.0)

    @property
    def taken(self) -> int:
        return sum(timer.taken + timer.lost for timer in self._timers)

    @property
    def worth(self) -> float:
        """How many samples each stands for, with those that the kernel had no room for."""
        return 1 + sum(t.lost for t in self._timers) / max(sum(t.taken for t in self._timers), 1)

    @property
    def spacing_ns(self) -> int:
        """The CPU time for each sample, with that between turns."""
        turns = self.cpu_ns / (self.taken * self.period_ns) if self.duty and self.taken else 1
        return int(self.period_ns * max(turns, 1))

    def add_process(self, arena: Arena, pid: int, at: int, forked_from: int) -> None:
        if parent := self._by_record.get(forked_from):
            parent.refresh(arena)
        self._spaces[pid] = self._by_record[at] = AddressSpace(self._files, at, parent)

    def forget_process(self, pid: int, at: int) -> None:
        if self._by_record.pop(at, None) is self._spaces.get(pid):
            self._spaces.pop(pid, None)

    def _stack_number(self, stack: Stack) -> int:
        if len(self.stacks) >= _MOST_STACKS and stack not in self._stack_numbers:
            in_hook = stack[:1] if stack[0].whose != Whose.PROGRAM else ()
            stack = in_hook + stack[-_OUTER_FRAMES:]
        if stack not in self._stack_numbers:
            self._stack_numbers[stack] = len(self.stacks)
            self.stacks.append(stack)
            if _spins(stack):
                self.spinning.append(self._stack_numbers[stack])
        return self._stack_numbers[stack]

    def _thread_number(self, look: Look) -> int:
        if look.tid not in self._tid_names:
            if len(self._tid_names) >= _MOST_NAMES:
                self._tid_names.clear()
            name = thread_name(look.pid, look.tid)
            if name not in self._thread_numbers:
                self._thread_numbers[name] = len(self.threads)
                self.threads.append(name)
            self._tid_names[look.tid] = self._thread_numbers[name]
        return self._tid_names[look.tid]

    def know_threads(self, tids: Iterable[int]) -> None:
        self._outer_tids |= {self.local_tid(tid): tid for tid in tids}

    def look_at_sleepers(self) -> None:
        """It is quick, and so can be done more often than `drain`."""
        inside, before, self._polled_at = self._inside, self._polled_at, time.monotonic_ns()
        chosen = self._chance.sample(inside, min(len(inside), _MOST_SLEEPERS))
        rarely = self.duty and not self.duty.wants_records
        passed = min(
            self._polled_at - before, _LONGEST_BETWEEN_TURNS_NS if rarely else _LONGEST_POLL_NS
        )
        ns = passed * len(inside) / max(len(chosen), 1)
        looks = [look_at_sleeper(pid, self._outer_tids.get(tid, tid)) for pid, tid in chosen]
        self._asleep += [(look, ns, True) for look in looks if look]

    def drain(self, arena: Arena, inside: Sequence[tuple[int, int]]) -> Table:
        """The samples since the last call. `inside` are the processes and threads that are in a
        root, or have just been."""
        ticks, ns = self._clock.reading()
        passed, self._drained_at = ns - self._drained_at, ns
        self._inside = inside
        self.look_at_sleepers()
        looks, self._asleep = self._asleep, []
        running = [(look, timer.period_ns) for timer in self._timers for look in timer.drain()]
        share = min(_MOST_UNWOUND_IN_SECOND * (passed / 1e9 + 0.02) / (len(running) + 1), 1)
        turns = self.duty.worth if self.duty else 1
        self.cpu_ns += turns * sum(period for _, period in running)
        for look, period in running:
            unwound = share == 1 or self._chance.random() < share
            looks.append((look, unwound * max(period - self.cost_ns, 1) * turns / share, False))
        for pid in {look.pid for look, _, _ in looks} & self._spaces.keys():
            self._spaces[pid].refresh(arena)
        rows = []
        for look, worth, blocked in looks:
            if space := self._spaces.get(look.pid):
                stack = self._stack_number(space.unwind(look)) if worth else -1
                if stack >= 0 and not blocked and self.stacks[stack][0].whose > Whose.SLED:
                    self.in_runtime += worth / self.period_ns
                at = ticks + int((look.ns - ns) / self._clock.ns_per_tick)
                tid = self.local_tid(look.tid)
                self._outer_tids |= {tid: look.tid} if tid != look.tid else {}
                rows.append((tid, at, stack, self._thread_number(look), int(worth), blocked))
        return np.array(rows, SAMPLE) if rows else table(SAMPLE)

    def close(self) -> None:
        with self._lock:
            for timer in self._timers:
                timer.close()
            self._running = None
