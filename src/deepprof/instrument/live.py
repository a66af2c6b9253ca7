"""`deepprof instrument`: a session on a running process, from its first statement to its end."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

from deepprof.errors import DeepprofError
from deepprof.instrument.scripts import Script
from deepprof.instrument.session import Session
from deepprof.record.attach import attached
from deepprof.record.run import Outcome
from deepprof.record.shared.options import Options

Going = Callable[[], bool]
"""Whether the session should go on."""

_POLL_SECONDS = 0.02


def follow(
    session: Session, script: Script | None, say: Callable[[str], None], going: Going
) -> None:
    """Carries out what more the script gives, and then stays for as long as any point does."""
    while script and not script.has_ended and going():
        for statement in script.arrived(_POLL_SECONDS):
            if going():
                session.execute(statement)
    if session.roster.present() and going():
        say("the points stay until deepprof ends; press Ctrl-C to finish")
        while going():
            time.sleep(_POLL_SECONDS)


def instrument(
    pid: int,
    output: str,
    duration_ns: int | None,
    session: Session,
    say: Callable[[str], None],
    conduct: Callable[[Going], None],
) -> Outcome:
    """A statement that fails ends it, and what was recorded until then is saved."""
    options, failure = Options([], output, follow_children=False), None
    with attached(pid, options, say, instrumenter=session) as attachment:
        session.stopping.listen()
        try:
            session.execute_first()
            deadline = math.inf if duration_ns is None else time.monotonic() + duration_ns / 1e9
            conduct(
                lambda: (
                    not session.stopping.asked
                    and attachment.is_served()
                    and time.monotonic() < deadline
                )
            )
        except KeyboardInterrupt:
            pass
        except DeepprofError as error:
            failure = error
        except OSError as error:
            failure = DeepprofError(f"cannot write the rows of a query: {error.strerror}")
        if not attachment.is_served():
            say(f"process {attachment.pid} has ended, or executed another program")
        if not session.roster.all():
            return Outcome(0, None, failure)
        outcome = attachment.finish()
    if failure and outcome.error:
        failure = DeepprofError(str(failure), str(outcome.error))
    elif failure:
        failure = DeepprofError(str(failure), f"what was recorded until then is in {output}")
    return replace(outcome, error=failure or outcome.error)
