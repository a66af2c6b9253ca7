"""Turning what one thread's recorder holds in shared memory into the tables of a profile."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deepprof.model import histogram, tree
from deepprof.model.merge import by_node_and, restrict
from deepprof.model.profile import BUCKET, CELL, NODE, OPEN_CALL, Costs, Table, Tables, table
from deepprof.record.collect.blocks import BlockCalls, block_calls
from deepprof.record.collect.functions import VARIANT, FunctionTable
from deepprof.record.collect.timelines import read_timelines
from deepprof.record.collect.unfolded import Unfolded
from deepprof.record.collect.waits import RecorderWaits
from deepprof.record.shared.arena import Arena, CorruptError
from deepprof.record.shared.clock import Clock
from deepprof.record.shared.layout import runtime, struct

PAST_DEPTH = "(past the depth limit)"
PAST_PATHS = "(past the path limit)"
_UNTRACED = np.uint64(1 << runtime.DP_UNTRACED_BIT)
_MOST_CALLS = 2.0**56
_MOST_EVENTS = 1 << 13


def hidden_calls_of(function: int) -> str:
    """The key in a tally for a function's calls that --depth or --exclude left out."""
    return f"hidden {function}"


def _counts(values: NDArray[Any]) -> NDArray[np.int64]:
    if values.sum(dtype=float) > _MOST_CALLS:
        raise CorruptError
    return values.astype(np.int64)


def finished_invocations(arena: Arena, recorder: Any) -> int:
    bands = arena.items("dp_band", recorder["newest_bands"])
    return int(_counts(bands["buckets"][bands["of_work"] == 0]).sum())


def _histogram(bands: Table, is_root: NDArray[np.bool_]) -> Table:
    """A bucket's extremes are its band's, which are exact for the histogram as a whole."""
    if (bands["band"] > histogram.BANDS).any() or (bands["root"] >= len(is_root)).any():
        raise CorruptError
    bands = bands[bands["band"] < histogram.BANDS]
    row, column = np.nonzero(bands["buckets"])
    rows = table(
        BUCKET,
        node=bands["root"][row],
        bucket=bands["band"][row] * histogram.BAND_BUCKETS + column,
        count=_counts(bands["buckets"][row, column]),
        stands_for=_counts(bands["stands_for"][row, column]),
        min_ns=np.minimum(bands["min_ns"][row], 2**62),
        max_ns=np.minimum(bands["max_ns"][row], 2**62),
    )
    return np.compress(is_root[rows["node"]], rows)


@dataclass
class Decoder:
    clock: Clock
    functions: FunctionTable
    depth: int | None
    costs: Costs = field(default_factory=Costs)

    def decode(
        self,
        arena: Arena,
        at: int,
        pid: int,
        ended: int | None,
        waits: RecorderWaits,
        tally: Counter[str],
    ) -> Tables:
        """The recorder at offset `at`, as `with_true_times` wants it.

        Open calls last until `ended`, in ticks; None means until now. `tally` counts oddities.
        """
        recorder = arena.record("dp_recorder", at)
        size = int(recorder["log_events"]) % _MOST_EVENTS * 2 * struct("dp_event").itemsize
        log = np.frombuffer(arena.read(int(recorder["log_at"]), size), struct("dp_event"))
        # Each is read after those that may name its items, since they do so only once it exists.
        bands = arena.items("dp_band", recorder["newest_bands"])
        pages = arena.items("dp_cells", recorder["newest_cells"])
        if joined := recorder["newest_joined_cells"]:
            pages = np.concatenate([pages, arena.items("dp_cells", joined)])
        repeats = arena.items("dp_block_counts", recorder["newest_block_counts"])
        blocks = arena.items("dp_block", arena.record("dp_recorder", at)["newest_blocks"])
        along = read_timelines(arena, recorder, self.clock, pid, waits, self.functions)
        by_band, meanwhile = waits.by_band(), waits.meanwhile()
        raw = arena.items("dp_node", arena.record("dp_recorder", at)["newest_nodes"]).copy()
        if len(raw) < 2:
            return Tables()
        if (
            (raw["parent"][1:] >= np.arange(1, len(raw))).any()
            or raw["kind"][0]
            or raw["parent"][0]
        ):
            raise CorruptError
        repeated = block_calls(blocks, repeats, len(raw))
        raw["calls"] = _counts(raw["calls"]) + tree.sums_by(repeated.node, repeated.calls, len(raw))
        rest = Unfolded(raw, recorder, self.depth)
        rest.play(log, int(raw["calls"].sum()) - int(recorder["counted"]))
        raw = rest.nodes
        nodes, kept = self._nodes(raw, tally)
        is_root = kept & (nodes["parent"] < 0)
        if any((rows["node"] >= len(raw)).any() for rows in (*along, by_band, meanwhile)):
            raise CorruptError

        finished = _histogram(bands, is_root)
        counts = bands[(bands["band"] == histogram.BANDS) & is_root[bands["root"]]]
        nodes["only_counted"][counts["root"]] = _counts(counts["buckets"][:, 0])
        now = (self.clock.ticks() if ended is None else ended) - int(recorder["paused"])
        open_calls = self._open_calls(raw, tree.integers(rest.open_nodes), kept, now)
        open_calls["pid"], open_calls["tid"] = pid, int(recorder["tid"]) % 2**31
        nodes["total_ns"][open_calls["node"]] += open_calls["elapsed_ns"]
        cells = self._cells(pages, repeated, len(raw))
        waits.extrapolate(by_band, nodes, cells)
        self._note_untimed(nodes, cells, raw, kept)

        # A fiber's frames, or a forked child's, may have been opened again only to be found dead.
        kept &= tree.subtree_sums(nodes["parent"], (nodes["calls"] + nodes["total_ns"]) * kept) > 0
        unfinished, lost = self._unfinished(nodes, finished, open_calls, is_root)
        is_work = raw["function"][unfinished["node"]] % VARIANT == runtime.DP_WORK_FUNCTION
        tally.update({"unfinished": int((~is_work).sum()), "work unfinished": int(is_work.sum())})
        # A thread that is running has made more invocations since its histogram was read.
        tally["lost track"] += 0 if ended is None else lost
        buckets = np.concatenate([finished, unfinished])
        # A root's untraced invocations have a node with no calls: merging adds only its histogram.
        untraced = is_root & (raw["function"] >= _UNTRACED)
        kept &= tree.path_sums(nodes["parent"], untraced) == untraced
        buckets["recorded"] = buckets["count"] * ~untraced[buckets["node"]]
        for column in ("calls", "untimed", "total_ns", "overhead_ns", "inferred"):
            nodes[column][untraced] = 0
        tables = Tables(
            nodes=nodes,
            cells=cells,
            histogram=buckets,
            waits=by_band,
            open_calls=open_calls,
            meanwhile=meanwhile,
            **along._asdict(),
        )
        return restrict(tables, kept)

    def _nodes(self, raw: Table, tally: Counter[str]) -> tuple[Table, NDArray[np.bool_]]:
        """All the nodes, and which of them to keep."""
        parent, kind = raw["parent"].astype(np.int64), raw["kind"]
        parent[parent == 0] = -1
        call = kind == runtime.DP_NODE_CALL
        nodes = table(
            NODE,
            parent=parent,
            calls=_counts(raw["calls"]),
            total_ns=self.clock.ns(raw["ticks"]),
            inferred=_counts(raw["inferred"]),
        )
        if nodes["total_ns"][parent < 0].sum(dtype=float) > 2.0**58:
            raise CorruptError
        keys = raw["function"] % np.where(parent < 0, _UNTRACED, np.uint64(VARIANT))
        keys[(parent >= 0) & (keys == runtime.DP_WORK_FUNCTION)] = 0  # only in overwritten memory
        nodes["function"][call] = self.functions.of_keys(keys[call])

        shown = call & ((raw["timed"] != 0) | (kind[raw["parent"]] != runtime.DP_NODE_CALL))
        shown &= (parent >= 0) | (raw["timed"] != 0)
        for label_kind, label in (
            (runtime.DP_NODE_PAST_DEPTH, PAST_DEPTH),
            (runtime.DP_NODE_PAST_PATHS, PAST_PATHS),
        ):
            gathered = kind[raw["parent"]] == label_kind
            if calls := int(nodes["calls"][gathered].sum()):
                tally[label] += calls
                labels = (kind == label_kind) & (parent >= 0)
                nodes["function"][labels] = self.functions.label(label)
                shown |= labels
        kept = tree.path_sums(parent, ~shown) == 0
        for function, count in nodes[call & ~kept][["function", "calls"]].tolist():
            tally[hidden_calls_of(function)] += count
        return nodes, kept

    def _note_untimed(
        self, nodes: Table, cells: Table, raw: Table, kept: NDArray[np.bool_]
    ) -> None:
        """Also gives each row the modelled cost of the calls that are hidden under it."""
        parent, timeable = nodes["parent"], (raw["timed"] != 0) & (nodes["parent"] >= 0)
        timed = _counts(raw["timed_calls"]) + (raw["opened"] != 0)
        nodes["untimed"] = np.maximum(nodes["calls"] - timed, 0) * timeable
        cells["untimed"] = (
            np.maximum(cells["calls"] + cells["untimed"], 0) * timeable[cells["node"]]
        )
        if not nodes["calls"][~kept].any():
            return
        shown, cost = tree.nearest_marked(parent, kept), self.costs.counted_ns
        nodes["overhead_ns"] = tree.sums_by(shown, nodes["calls"] * ~kept, len(nodes)) * cost
        hidden = cells[~kept[cells["node"]]]
        keys = tree.integers(cells["node"]) * histogram.BANDS + cells["band"]
        at = np.searchsorted(keys, shown[hidden["node"]] * histogram.BANDS + hidden["band"])
        cells["overhead_ns"] = tree.sums_by(at, hidden["calls"], len(cells) + 1)[:-1] * cost

    def _open_calls(
        self, raw: Table, stack: tree.Integers, kept: NDArray[np.bool_], now: int
    ) -> Table:
        nodes = stack[kept[stack] & (raw["timed"][stack] != 0)]
        opened = raw["opened"][nodes].astype(np.float64)
        # A call that was not being timed gets the least that it can have taken.
        opened[opened == 0] = np.inf
        now = int(max(now, opened[np.isfinite(opened)].max(initial=0)))
        elapsed = self.clock.ns(now - np.minimum.accumulate(opened[::-1])[::-1])
        return table(OPEN_CALL, node=nodes, elapsed_ns=elapsed)

    def _cells(self, pages: Table, repeated: BlockCalls, node_count: int) -> Table:
        cells = pages["cells"]
        page, place = np.nonzero(cells["calls"] | cells["ticks"])
        node = pages["first_node"][page] + place
        if (node >= node_count).any() or (pages["band"] >= histogram.BANDS).any():
            raise CorruptError
        banded = repeated.band < runtime.DP_BANDS
        in_blocks = table(CELL, **{name: rows[banded] for name, rows in repeated._asdict().items()})
        loose = table(
            CELL,
            node=node,
            band=pages["band"][page],
            calls=_counts(cells["calls"][page, place]),
            total_ns=self.clock.ns(cells["ticks"][page, place]),
            untimed=-_counts(cells["timed_calls"][page, place]),
        )
        return by_node_and(np.concatenate([loose, in_blocks]), "band")

    @staticmethod
    def _unfinished(
        nodes: Table,
        finished: Table,
        open_calls: Table,
        is_root: NDArray[np.bool_],
    ) -> tuple[Table, int]:
        """An open invocation enters the histogram with what it has taken so far. Also gives the
        number of those that are neither open nor finished."""
        counted = tree.sums_by(finished["node"], finished["count"], len(nodes))
        missing = np.where(is_root, np.maximum(nodes["calls"] - counted, 0), 0)
        roots = open_calls[missing[open_calls["node"]] > 0]
        elapsed = roots["elapsed_ns"]
        buckets = [histogram.bucket_of(ns) for ns in elapsed.tolist()]
        rows = table(
            BUCKET, node=roots["node"], bucket=buckets, count=1, min_ns=elapsed, max_ns=elapsed
        )
        return rows, int(missing.sum()) - len(roots)
