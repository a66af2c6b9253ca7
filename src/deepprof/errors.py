"""The errors that a user is meant to read."""

CANNOT_RUN, NOT_FOUND = 126, 127
"""The statuses that a shell gives."""


class DeepprofError(Exception):
    """Names a cause on its first line, and the next step on the lines after."""

    def __init__(self, cause: str, *steps: str) -> None:
        super().__init__("\n  ".join((cause, *steps)))


class LaunchError(DeepprofError):
    """The command could not be started. `status` is what a shell would have returned."""

    def __init__(self, status: int, cause: str, *steps: str) -> None:
        super().__init__(cause, *steps)
        self.status = status
