"""Saving a recording, which cannot be made again."""

import contextlib
import os
import tempfile

from deepprof.errors import DeepprofError
from deepprof.model import file
from deepprof.model.profile import Profile

# After the usual temporary folder, those that are likely to be on another file system.
_REFUGES = (None, "/var/tmp", "/dev/shm")


def _rescue(profile: Profile) -> str | None:
    """In a folder that only this user can read, since a profile may hold secrets."""
    for refuge in _REFUGES:
        with contextlib.suppress(OSError):
            folder = tempfile.mkdtemp(prefix="deepprof-", dir=refuge)
            try:
                file.save(profile, path := os.path.join(folder, "profile.deepprof"))
            except DeepprofError:
                os.rmdir(folder)
            else:
                return path
    return None


class Output:
    def __init__(self, path: str) -> None:
        self._path, self._saved = path, False

    def save_so_far(self, profile: Profile) -> DeepprofError | None:
        """Only the first save of a run moves an earlier file to .old."""
        try:
            file.save(profile, self._path, keep_old=not self._saved)
        except DeepprofError as error:
            return error
        self._saved = True
        return None

    def save(self, profile: Profile) -> DeepprofError | None:
        """Somewhere else if need be: the error then says where."""
        error = self.save_so_far(profile)
        if error and (path := _rescue(profile)):
            cause = str(error).partition("\n")[0]
            return DeepprofError(cause, f"the profile was saved as {path} instead")
        return error
