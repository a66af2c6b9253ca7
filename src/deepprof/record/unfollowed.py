"""Saying which programs ran under `deepprof run` without the runtime, and why."""

import contextlib
import os
import pwd
from collections.abc import Iterator

from deepprof.model.warnings import warning
from deepprof.record.collect.collector import Collector
from deepprof.text import decoded, listing

_MOST_NAMED = 5


def _user_name(user: int) -> str:
    with contextlib.suppress(KeyError):
        return pwd.getpwuid(user).pw_name
    return str(user)


def unfollowed(collector: Collector, follow_children: bool) -> Iterator[str]:
    """Only the kernel's records tell. A user is known if its process lived to be looked at."""
    if not collector.waits:
        return
    executions, own = collector.waits.executions, collector.exit_users
    users = executions.other_users | {pid: u for pid, u in own.items() if u != os.getuid()}
    missed = [e for e in executions.unfollowed(collector.starts) if follow_children or e.pid in own]
    changed = {one.name: one.pid for one in missed if one.pid in users}
    for name, pid in list(changed.items())[:_MOST_NAMED]:
        yield warning("changed_user", pid=pid, user=_user_name(users[pid]), program=decoded(name))
    if names := sorted({one.name for one in missed} - {*list(changed)[:_MOST_NAMED]}):
        lines = listing("", list(map(decoded, names)), _MOST_NAMED)
        yield warning("unfollowed", listing="\n".join(lines))
