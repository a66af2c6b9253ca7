"""The result of `deepprof overhead`. docs/accuracy.md lists its keys."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from deepprof.analysis import ratios
from deepprof.record.trials import Trial
from deepprof.report.screen import Screen
from deepprof.text import counted, duration

BASELINE, SLEDS_OFF, ROOT_ALONE, FULL_TREE = "baseline", "sleds off", "root alone", "full tree"
_MEASURES = {"wall_ns": "wall_ratio", "cpu_ns": "cpu_ratio", "peak_bytes": "memory_ratio"}


def _median(values: Iterable[int | None]) -> int | None:
    known = [value for value in values if value is not None]
    return round(statistics.median(known)) if known else None


def _variant(name: str, trials: Sequence[Trial], references: Sequence[Trial]) -> dict[str, Any]:
    row: dict[str, Any] = {"name": name}
    for key in vars(trials[0]):
        row[key] = _median(getattr(trial, key) for trial in trials)
    for key, ratio in _MEASURES.items():
        row[ratio] = ratios.ratio(
            *([getattr(t, key) for t in side] for side in (trials, references))
        )
    wall = row["wall_ratio"]
    row["within_noise"] = trials is not references and (wall is None or wall.includes(1))
    return row


def summarise(trials: Mapping[str, Sequence[Trial]]) -> dict[str, Any]:
    """The first variant is what the others are compared with."""
    reference = next(iter(trials))
    pairs = zip(trials[FULL_TREE], trials[ROOT_ALONE], strict=True)
    costs = [(full.cpu_ns - alone.cpu_ns) / full.calls for full, alone in pairs if full.calls]
    per_call = ratios.mean(costs) if len(costs) > 1 else None
    return {
        "runs": len(trials[reference]),
        "reference": reference,
        "variants": [_variant(name, own, trials[reference]) for name, own in trials.items()],
        "cost_per_call_ns": per_call,
    }


def _times(ratio: ratios.Interval | None) -> str:
    return f"{ratio.value:.2f}x ({ratio.low:.2f}-{ratio.high:.2f})" if ratio else "-"


def _megabytes(size: int | None) -> str:
    return f"{size / 1e6:,.1f} MB" if size else "-"


def _cost_of_a_call(cost: ratios.Interval | None, full: Mapping[str, Any]) -> str:
    if cost is None:
        return "no calls were recorded under the root, so their cost is unknown"
    return (
        f"a call under the root costs {cost.value:,.1f} ns of CPU time ({cost.low:,.1f} to "
        f"{cost.high:,.1f}{', so within the noise' * cost.includes(0)}), over "
        f"{counted(full['calls'], 'call')} in {counted(full['invocations'], 'invocation')}"
    )


def show(screen: Screen, summary: Mapping[str, Any]) -> None:
    first, *others = summary["variants"]
    rows = [
        [duration(first["wall_ns"]), duration(first["cpu_ns"]), _megabytes(first["peak_bytes"])]
    ]
    rows += [[_times(row[key]) for key in _MEASURES.values()] for row in others]
    names = [row["name"] for row in summary["variants"]]
    screen.table(
        ("wall time", "CPU time", "peak memory", "variant"),
        [[(text, "") for text in (*row, name)] for row, name in zip(rows, names, strict=True)],
    )
    full, cost = others[-1], summary["cost_per_call_ns"]
    notes = [
        f"ratios are to '{first['name']}', with 95% confidence intervals from "
        f"{counted(summary['runs'], 'interleaved run')} of each",
        _cost_of_a_call(cost, full),
        f"deepprof itself takes {duration(full['own_cpu_ns'])} of CPU time and "
        f"{_megabytes(full['own_peak_bytes'])}",
    ]
    if unclear := [row["name"] for row in others if row["within_noise"]]:
        notes.append(
            f"noise hides any difference in wall time for: {', '.join(unclear)}; "
            "more --runs, or a longer run, would narrow it"
        )
    screen.line()
    for note in notes:
        screen.paragraph(("", ""), note)
