"""Measures deepprof and its peers, and writes the figures into docs/accuracy.md."""

import argparse
import compileall
import shutil
from pathlib import Path

from benchmarks import overhead, production, results, scale, side_by_side, stock, truth
from benchmarks.tools import Effort
from benchmarks.workshop import CACHE, TOP

_PARTS = {
    "overhead": "what deepprof adds to programs and to single calls",
    "truth": "how true its times are",
    "production": "what bystanders pay, and what --max-overhead costs",
    "stock": "programs without sleds",
    "peers": "what other profilers add",
    "scale": "very large programs and profiles",
}
_TRIAL = CACHE / "trial"


def _executable(text: str) -> Path:
    if not (found := shutil.which(text)):
        raise argparse.ArgumentTypeError(f"{text} is not an executable")
    return Path(found).absolute()


def _rounds(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number of 1 or more")
    return int(text)


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parts = "; ".join(f"{name}: {what}" for name, what in _PARTS.items())
    parser.add_argument(
        "--only", action="append", choices=_PARTS, help=f"{parts}. Repeatable; default: all"
    )
    parser.add_argument(
        "--rounds", type=_rounds, metavar="N", help="of each figure, but for those of `scale`"
    )
    parser.add_argument(
        "--baseline",
        type=_executable,
        metavar="DEEPPROF",
        help="another deepprof, to compare with in `overhead`; its figures are only printed",
    )
    parser.add_argument(
        "--trial",
        action="store_true",
        help="check that the benchmarks work: one round of a twentieth of the work (`scale` runs "
        f"in full), with the figures written into {_TRIAL.relative_to(TOP)}",
    )
    return parser.parse_args()


def main() -> None:
    options = _options()
    effort = Effort(options.rounds)
    if options.trial:
        effort = Effort(options.rounds or 1, work=1 / 20)
        results.write_into_copy(_TRIAL)
    # An installed wheel comes compiled, and an editable one may not be.
    compileall.compile_dir(TOP / "src", quiet=1)
    chosen = options.only or _PARTS
    if "overhead" in chosen:
        overhead.publish(effort, options.baseline)
    if "truth" in chosen:
        results.publish("truth", truth.targets(effort))
    if "production" in chosen:
        results.publish("production", production.targets(effort))
    if "stock" in chosen:
        results.publish("stock", stock.targets(effort))
    if "peers" in chosen:
        side_by_side.publish(effort)
    if "scale" in chosen:
        results.publish("scale", scale.targets())


main()
