"""deepprof's own descriptors. It takes one for each process that it attaches to, and the kernel's
records take some for each thread on each CPU."""

import os
import resource
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from deepprof.errors import DeepprofError
from deepprof.text import counted

SPARE = 48
"""For the files that are open only for a moment."""


def limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def raise_limit() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)


def free() -> int:
    return limit() - len(os.listdir("/proc/self/fd"))


def require(count: int, processes: int) -> None:
    if (lacking := count + SPARE - free()) > 0:
        raise DeepprofError(
            f"the limit of {limit():,} open files is too low to attach to "
            + counted(processes, "process", "processes"),
            f"raise it: ulimit -n {limit() + lacking + SPARE}",
        )


@contextmanager
def set_aside(count: int) -> Iterator[None]:
    """That many are still free after the block, whatever it opens."""
    with ExitStack() as held:
        for _ in range(min(count, free())):
            held.callback(os.close, os.open("/", os.O_PATH))
        yield
