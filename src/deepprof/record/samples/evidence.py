"""The samples so far, laid on the merged tree."""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from deepprof.model.merge import by_text
from deepprof.model.profile import ALL_BANDS, MEANWHILE, UNTRACED, InsideKind, Table, table
from deepprof.model.texts import stack_text, text_id
from deepprof.record.samples.code import Whose
from deepprof.record.samples.joining import NO_ROOT, Ledger
from deepprof.record.samples.placing import BaseOf, NumberOf, Placed, Placer, Reading, name_of
from deepprof.record.shared.layout import runtime
from deepprof.record.shared.options import Options

OfKey = Callable[[int], int]
"""Gives the number in the tree of a function as the runtime knows it."""

RUNNING, BLOCKED, IN_HOOK = range(3)
NOTHING_INSIDE = -1
FOUND = np.dtype(
    [(name, "i8") for name in ("node", "band", "state", "kind", "text", "ns", "count")]
)
"""Samples in one node's self time. `kind` and `text` are an INSIDE row's, or NOTHING_INSIDE."""
DISTURBED = np.dtype([(name, "i8") for name in ("node", "traced", "bucket", "samples", "count")])

_UNTRACED = 1 << runtime.DP_UNTRACED_BIT


class Evidence(NamedTuple):
    found: Table = table(FOUND)
    disturbed: Table = table(DISTURBED)
    untraced: Table = table(UNTRACED)
    untraced_hook_share: float = 0.0
    period_ns: int = 0
    """0 if no samples were taken."""
    cost_ns: float = 0.0
    lent: Table = table(FOUND)
    """Where untraced invocations were running, on the tree of the recorded ones."""
    sees_kernel: bool = True


def _rows(layout: np.dtype[np.void], rows: list[tuple[int, ...]]) -> Table:
    return np.array(rows, layout) if rows else table(layout)


class Gatherer:
    def __init__(
        self, ledger: Ledger, options: Options, number_of: NumberOf, base_of: BaseOf
    ) -> None:
        self._ledger, self._options = ledger, options
        self._number_of, self._base_of = number_of, base_of
        self._stacks, self._reading = ledger.sampler.stacks, Reading()
        self.texts: dict[int, str] = {}

    def _text(self, text: str) -> int:
        self.texts[number := text_id(text)] = text
        return number

    def _inside(self, placed: Placed) -> tuple[int, int]:
        first = placed.under[0] if placed.under else None
        if first and not (first.code and first.code.has_sled(first.function)):
            return InsideKind.LIBRARY, self._text(name_of(first))
        spot = placed.own.spot if placed.own and not first else None
        inlined = spot and self._reading.inlined_at(spot)
        return (InsideKind.INLINED, self._text(inlined)) if inlined else (NOTHING_INSIDE, 0)

    def _under_root(self, function: int, stack: int) -> int:
        calls = self._reading.calls(self._stacks[stack])
        numbers = [call.code and self._number_of(call.code.module, call.function) for call in calls]
        base = self._base_of(function)
        calls = calls[numbers.index(base) + 1 :] if base in numbers else calls
        # What a library does inside says little, and often has no names.
        ours = [at for at, call in enumerate(calls) if call.code and call.code.sledded]
        return self._text(
            stack_text([name_of(call) for call in calls[: max(ours, default=-1) + 2]])
        )

    def _untraced(
        self, ns: Counter[tuple[int, int, int, bool]], roots: dict[int, int], of_key: OfKey
    ) -> Table:
        """The time blocked is known by itself, and its samples only divide it."""
        blocked = Counter[tuple[int, int]]()
        for (root, band), worth in self._ledger.blocked.items():
            if root >= _UNTRACED or self._options.depth == 0:
                blocked[of_key(root % _UNTRACED), band] += worth
        rows: list[tuple[int, ...]] = []
        seen = defaultdict[int, defaultdict[int, Counter[int]]](lambda: defaultdict(Counter))
        for (function, band, text, is_blocked), worth in ns.items():
            if not is_blocked:
                rows.append((roots[function], band, text, worth, 0))
            elif worth:
                seen[function][band][text] += worth
        for (function, band), blocked_ns in blocked.items():
            if function not in roots:
                continue
            # A band in which no sample found the thread blocked goes by the nearest that has one.
            _, nearest = min(((abs(b - band), b) for b in seen[function]), default=(0, band))
            places = seen[function].get(nearest) or Counter({self._text(""): 1})
            rows += [
                (roots[function], band, text, 0, blocked_ns * worth // places.total())
                for text, worth in places.items()
            ]
        return by_text(_rows(UNTRACED, rows))

    def evidence(self, nodes: Table, final: bool, of_key: OfKey) -> Evidence:
        """Only the `final` one asks which functions are inlined."""
        sampler, placer = self._ledger.sampler, Placer(nodes, self._number_of, self._base_of)
        roots, (worths, counts) = placer.children(-1), self._ledger.totals()
        self._reading.learn_calls(self._stacks)
        # A sample that no invocation has claimed is of one that is open, or was too short to tell
        # of.
        trusting = not (self._options.times_roots_alone or self._options.tag or self._options.count)
        places, found, cache = (
            [],
            list[tuple[int, ...]](),
            dict[tuple[int | None, int], Placed | None](),
        )
        lent = list[tuple[int, ...]]()
        untraced, hooks_ns = Counter[tuple[int, int, int, bool]](), 0
        for key, worth in worths.items():
            ns, in_hook = (
                int(worth * (1 if key.blocked else sampler.worth)),
                self._stacks[key.stack][0].whose != Whose.PROGRAM,
            )
            function = of_key(key.root % _UNTRACED) if key.root != NO_ROOT else None
            if (function is not None and function not in roots) or (
                function is None and not trusting
            ):
                continue
            if function is not None and (key.root >= _UNTRACED or self._options.depth == 0):
                hooks_ns += ns * (in_hook and key.root >= _UNTRACED)
                if not in_hook and key.band < ALL_BANDS:
                    untraced[
                        function, key.band, self._under_root(function, key.stack), key.blocked
                    ] += ns
                if key.root >= _UNTRACED and (in_hook or key.blocked):
                    continue
            root = None if function is None else roots[function]
            if (root, key.stack) not in cache:
                cache[root, key.stack] = placer.place(
                    root, self._reading.calls(self._stacks[key.stack])
                )
            if (placed := cache[root, key.stack]) and key.root >= _UNTRACED:
                lent.append((placed.node, ALL_BANDS, RUNNING, NOTHING_INSIDE, 0, ns, counts[key]))
            elif placed:
                state = BLOCKED if key.blocked else IN_HOOK if in_hook else RUNNING
                places.append((placed, key.band, state, ns, counts[key]))
        if final:
            self._reading.learn_inlining(
                placed.own.spot
                for placed, *_ in places
                if placed.own and placed.own.spot and not placed.under
            )
        for placed, band, state, ns, count in places:
            inside = (NOTHING_INSIDE, 0) if state == IN_HOOK else self._inside(placed)
            found.append((placed.node, min(band, ALL_BANDS), state, *inside, ns, count))
        disturbed: list[tuple[int, ...]] = [
            (roots[function], root < _UNTRACED, bucket, samples, count)
            for (root, bucket, samples), count in self._ledger.disturbed.items()
            if (function := of_key(root % _UNTRACED)) in roots
        ]
        running_ns = (
            sum(ns for key, ns in worths.items() if key.root >= _UNTRACED and not key.blocked)
            * sampler.worth
        )
        blocked_ns = sum(ns for (root, _), ns in self._ledger.blocked.items() if root >= _UNTRACED)
        return Evidence(
            _rows(FOUND, found),
            _rows(DISTURBED, disturbed),
            self._untraced(untraced, roots, of_key),
            min(hooks_ns / (running_ns + blocked_ns + sampler.period_ns), 1),
            sampler.spacing_ns,
            sampler.cost_ns,
            _rows(FOUND, lent),
            sampler.sees_kernel,
        )

    def _stack_text(self, stack: int) -> int:
        return self._text(
            stack_text([name_of(call) for call in self._reading.calls(self._stacks[stack])])
        )

    def meanwhile(self, beside: Table, nodes: Table) -> Table:
        """`beside` has the numbers of the sampler's stacks and threads for its texts."""
        threads, worth = self._ledger.sampler.threads, self._ledger.sampler.worth
        whole = self._ledger.whole_run if len(beside) else {}
        stacks = {*beside["text"].tolist(), *(stack for stack, _ in whole)}
        texts = {stack: self._stack_text(stack) for stack in stacks}
        names = [self._text(name) for name in threads]
        root = int(np.flatnonzero(nodes["parent"] < 0)[0]) if len(beside) else 0
        rows: list[tuple[int, ...]] = [
            (node, band, texts[stack], names[thread], int(ns * worth))
            for node, band, stack, thread, ns in [
                *beside.tolist(),
                *((root, ALL_BANDS, *key, ns) for key, ns in whole.items()),
            ]
        ]
        return by_text(_rows(MEANWHILE, rows))
