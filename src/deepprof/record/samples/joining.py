"""Joining each sample to the invocation that it fell in, and to the waits that it ran beside.

An invocation is told of only when it ends, so samples are held until then.
"""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from deepprof.model import histogram, tree
from deepprof.model.profile import ALL_BANDS, MEANWHILE, Table, table
from deepprof.record.kernel.switches import ABSENCE
from deepprof.record.samples.code import Whose
from deepprof.record.samples.sampler import SAMPLE, Sampler
from deepprof.record.shared.clock import Clock

NO_ROOT = -1

_MOST_HELD = 100_000
_MOST_PAIRS = 200_000
_FEWEST_TO_GO_BY = 3

_Group = tuple[int, int]


class Key(NamedTuple):
    root: int
    """The `function` of its node in the runtime, or NO_ROOT if no invocation has claimed it."""
    band: int
    stack: int
    blocked: bool


def ranges(first: tree.Integers, end: tree.Integers) -> tree.Integers:
    """All the numbers from each `first` up to its `end`, in turn."""
    lengths = end - first
    return tree.integers(np.arange(lengths.sum()) + np.repeat(end - np.cumsum(lengths), lengths))


def _grouped(roots: NDArray[Any], bands: NDArray[Any], weights: NDArray[Any]) -> dict[_Group, int]:
    found: dict[_Group, int] = {}
    for root in np.unique(roots).tolist():
        sums = np.bincount(bands[roots == root], weights[roots == root])
        found |= {(root, band): int(sums[band]) for band in np.flatnonzero(sums).tolist()}
    return found


class Ledger:
    def __init__(self, sampler: Sampler, clock: Clock) -> None:
        self.sampler, self._clock = sampler, clock
        self._held, self._claimed = table(SAMPLE), np.zeros(0, np.bool_)
        self._ns, self._counts = Counter[Key](), Counter[Key]()
        self.useful = 0
        """Samples that have fallen in an invocation."""
        self.disturbed = Counter[tuple[int, int, int]]()
        """Invocations that samples have held up: by root, bucket and the number of those."""
        self.whole_run = Counter[tuple[int, int]]()
        """Time running, by stack and thread."""
        # By root and band. Of invocations whose switches are unknown, only looks tell.
        self._blocked_ns, self._found_asleep_ns = Counter[_Group](), Counter[_Group]()
        self._seen, self._unseen = Counter[_Group](), Counter[_Group]()

    def hold(self, samples: Table) -> None:
        for _, _, stack, thread, ns, blocked in samples.tolist():
            if stack >= 0 and not blocked:
                self.whole_run[stack, thread] += ns
        held = np.concatenate([self._held, samples])
        order = np.argsort(held["at"], kind="stable")
        self._held = held[order]
        self._claimed = np.append(self._claimed, np.zeros(len(samples), np.bool_))[order]

    def _is_on_clock(self, stack: int) -> bool:
        spots = self.sampler.stacks[stack] if stack >= 0 else ()
        return all(spot.whose != Whose.OFF_THE_CLOCK for spot in spots)

    def claim(self, invocations: Table, ended: tree.Integers, unseen: NDArray[np.bool_]) -> None:
        """`invocations` are one recorder's dp_spans, in order. The switches of the `unseen` ones
        are not known."""
        for counts, marked in ((self._seen, ~unseen), (self._unseen, unseen)):
            if marked.any():
                counts.update(_grouped(invocations["root"], invocations["band"], marked))
        opened = tree.integers(invocations["opened"])
        first, end = np.searchsorted(self._held["at"], (opened[0], ended[-1]))
        held = self._held[first:end]
        own = np.searchsorted(opened, held["at"], "right") - 1
        inside = np.flatnonzero(
            (held["at"] < ended[own]) & (held["tid"] == invocations["tid"][own])
        )
        self._claimed[first + inside] = True
        interruptions = Counter[int]()
        for at, (_, _, stack, _, ns, blocked) in zip(
            own[inside].tolist(), held[inside].tolist(), strict=True
        ):
            if not self._is_on_clock(stack):
                continue
            interruptions[at] += not blocked
            if stack >= 0:
                key = Key(
                    int(invocations["root"][at]), int(invocations["band"][at]), stack, bool(blocked)
                )
                self._ns[key] += ns
                self._counts[key] += 1
                if blocked and unseen[at]:
                    self._found_asleep_ns[key.root, key.band] += ns
        self.useful += interruptions.total()
        for at, count in (+interruptions).items():
            bucket = histogram.bucket_of(int(self._clock.ns(invocations["ticks"][at])))
            self.disturbed[int(invocations["root"][at]), bucket, count] += 1

    def add_blocked(self, roots: NDArray[Any], bands: NDArray[Any], ns: NDArray[Any]) -> None:
        self._blocked_ns.update(_grouped(roots, bands, ns))

    @property
    def blocked(self) -> Counter[_Group]:
        """The time that invocations were, by root and band. The unseen ones are taken to have
        waited as the rest of their band did, or as the looks say if too few of those were seen."""
        total = self._blocked_ns.copy()
        for group, unseen in self._unseen.items():
            if (seen := self._seen[group]) >= _FEWEST_TO_GO_BY:
                total[group] += self._blocked_ns[group] * unseen // seen
            else:
                total[group] += self._found_asleep_ns[group]
        return +total

    def spins(self) -> Table:
        """The time that samples of spinning threads stand for, as if those had left the CPU."""
        held = self._held[np.isin(self._held["stack"], self.sampler.spinning)]
        held = held[held["blocked"] == 0]
        ticks = tree.integers(held["ns"] / self._clock.ns_per_tick)
        return table(ABSENCE, tid=held["tid"], left=held["at"], back=held["at"] + ticks)

    def beside(self, waits: Table) -> Table:
        """What ran during these blocked absences, which have `node`, `band`, `left` and `back`. The
        texts are the sampler's numbers of stacks and threads."""
        running = self._held[(self._held["blocked"] == 0) & (self._held["stack"] >= 0)]
        running = running[~np.isin(running["stack"], self.sampler.spinning)]
        first, end = (
            tree.integers(np.searchsorted(running["at"], waits[c])) for c in ("left", "back")
        )
        stride = int((end - first).sum()) // _MOST_PAIRS + 1
        wait = np.repeat(np.arange(len(waits)), end - first)[::stride]
        samples = running[ranges(first, end)[::stride]]
        return table(
            MEANWHILE,
            node=waits["node"][wait],
            band=waits["band"][wait],
            text=samples["stack"],
            thread=samples["thread"],
            running_ns=samples["ns"] * stride,
        )

    def _add_unclaimed(self, count: int, ns: Counter[Key], counts: Counter[Key]) -> None:
        for _, _, stack, _, worth, blocked in self._held[:count][~self._claimed[:count]].tolist():
            if stack >= 0 and self._is_on_clock(stack):
                key = Key(NO_ROOT, ALL_BANDS, stack, bool(blocked))
                ns[key] += worth
                counts[key] += 1

    def let_go(self, since: int) -> None:
        """No invocation that is yet to be told of began before these ticks."""
        count = max(int(np.searchsorted(self._held["at"], since)), len(self._held) - _MOST_HELD)
        self._add_unclaimed(count, self._ns, self._counts)
        self._held, self._claimed = self._held[count:], self._claimed[count:]

    def totals(self) -> tuple[Counter[Key], Counter[Key]]:
        """The time that the samples so far stand for, and their number."""
        ns, counts = self._ns.copy(), self._counts.copy()
        self._add_unclaimed(len(self._held), ns, counts)
        return ns, counts
