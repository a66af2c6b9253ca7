"""When a run began, as a number."""

from datetime import UTC, datetime, timedelta

from deepprof.model.profile import Run

_EPOCH = datetime.fromtimestamp(0, UTC)


def started_ns(run: Run) -> int | None:
    """Since 1970. None if the file holds no date there that fits in 62 bits."""
    try:
        started = datetime.fromisoformat(run.started)
    except ValueError:
        return None
    since = started.replace(tzinfo=started.tzinfo or UTC) - _EPOCH
    ns = since // timedelta(microseconds=1) * 1000
    return ns if 0 <= ns < 2**62 else None
