"""Which processes a recording begins with."""

from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from deepprof.binary.elf import FileIdentity
from deepprof.binary.module import Module
from deepprof.errors import DeepprofError
from deepprof.record.holders import Holders, Program
from deepprof.record.process import descriptors, seccomp
from deepprof.record.process.lineage import with_descendants
from deepprof.record.process.namespaces import Numbering
from deepprof.record.process.target import Target


class Roster(NamedTuple):
    named: list[int]
    required: list[int]
    """Those without which there is no recording. With --children, a wrapper is not among them."""
    pids: list[int]
    """All, parents first."""
    readable: list[int]
    """Those that deepprof may look at."""
    command: list[str]
    numbering: Numbering
    opened: dict[FileIdentity, Module]


def _filter_notice(pid: int) -> str:
    with suppress(DeepprofError), closing(Target(pid)) as target:
        return seccomp.notice(target)
    return ""


def survey(
    pids: Sequence[int], holders: Holders, with_children: bool, say: Callable[[str], None]
) -> Roster:
    """Refuses before any process is touched."""
    opened, programs = dict[FileIdentity, Module](), dict[int, Program]()
    commands = dict[int, list[str]]()
    for pid in pids:
        with closing(Target(pid, opened)) as target:
            programs[target.pid], commands[target.pid] = tuple(target.modules()), target.command()
    named = list(programs)
    family = with_descendants(named) if with_children else named
    for pid in family:
        with suppress(DeepprofError), closing(Target(pid, opened)) as target:
            programs[pid] = programs.get(pid) or tuple(target.modules())

    listed = list(programs.values())
    try:
        for message in holders.select(listed[: len(named)], listed[len(named) :]):
            say(message)
    except DeepprofError as error:
        if with_children or len(with_descendants(named)) <= len(named):
            raise
        raise DeepprofError(str(error), "to look in its children too, add --children") from None
    holding = [pid for pid, program in programs.items() if holders.may_hold(program)]
    descriptors.require(needed := len({*holding, *named}), needed)

    required = [pid for pid in named if pid in holding or not with_children]
    numbering = Numbering(first := (required or holding or named)[0])
    for pid in required:
        if not numbering.covers(pid):
            raise DeepprofError(
                f"processes {first} and {pid} are in different pid namespaces",
                "attach to each by itself, and add the profiles up with deepprof merge",
            )
        if holding and pid not in holding:
            say(f"process {pid} has none of the roots so far")
    if notice := next(filter(None, map(_filter_notice, dict.fromkeys(required + holding))), None):
        say(notice)
    return Roster(named, required, family, list(programs), commands[named[0]], numbering, opened)
