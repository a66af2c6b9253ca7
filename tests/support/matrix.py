"""A pytest plugin that runs none, a seeded slice or all of the tests marked `matrix`."""

import random
from collections import defaultdict

import pytest

_SUMMARY = pytest.StashKey[str]()


def pytest_addoption(parser):
    parser.addoption(
        "--whole-matrix",
        action="store_true",
        help="run every case with every compiler, optimisation level and build option",
    )
    parser.addoption(
        "--matrix-slice",
        type=int,
        default=0,
        metavar="N",
        help="for each test function that has a matrix, also run N of its builds, drawn at random",
    )
    parser.addoption("--matrix-seed", type=int, default=1, help="chooses that slice (default: 1)")


def _drawn(matrix, size, seed):
    """Each function gets its share, or clang's large matrix would crowd out the others."""
    by_function = defaultdict(list)
    for item in matrix:
        by_function[item.function].append(item)
    drawn = set()
    for items in by_function.values():
        items.sort(key=lambda item: random.Random(f"{seed} {item.name}").random())
        drawn.update(items[:size])
    return drawn


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Before -k and -m, so that a seed draws the same slice whatever they pick from it."""
    matrix = [item for item in items if item.get_closest_marker("matrix")]
    if config.getoption("whole_matrix") or not matrix:
        return
    seed = config.getoption("matrix_seed")
    drawn = _drawn(matrix, config.getoption("matrix_slice"), seed)
    left_out = set(matrix) - drawn
    config.hook.pytest_deselected(items=[item for item in matrix if item in left_out])
    items[:] = [item for item in items if item not in left_out]

    summary = f"matrix: {len(left_out):,} of {len(matrix):,} tests left out"
    if drawn:
        summary += f", {len(drawn):,} drawn with seed {seed}"
    config.stash[_SUMMARY] = f"{summary}; --whole-matrix or `make test-matrix` runs them all"
    if hasattr(config, "workeroutput"):
        config.workeroutput["matrix"] = config.stash[_SUMMARY]


def pytest_testnodedown(node):
    """With xdist only the workers collect, and they do not report what they deselect."""
    if summary := getattr(node, "workeroutput", {}).get("matrix"):
        node.config.stash[_SUMMARY] = summary


def pytest_terminal_summary(terminalreporter, config):
    if _SUMMARY in config.stash:
        terminalreporter.write_line(config.stash[_SUMMARY])
