"""Writing a file so that its name always holds either the old contents or all of the new."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from typing import BinaryIO

from deepprof.errors import DeepprofError


def _target(path: str, option: str) -> str:
    target = os.path.realpath(path)
    if path == "-" or path.endswith("/") or (os.path.exists(target) and not os.path.isfile(target)):
        raise DeepprofError(
            f"cannot write {path}: it is not a regular file", f"give {option} a file's name"
        )
    return target


def _create(draft: str) -> tuple[int, bool]:
    """Where the file system allows, the draft has no name yet, so a kill leaves nothing behind."""
    try:
        return os.open(os.path.dirname(draft), os.O_TMPFILE | os.O_WRONLY, 0o666), False
    except OSError:
        return os.open(draft, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o666), True


def _keep_as_old(target: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.replace(target, f"{target}.old")


@contextlib.contextmanager
def _drafting(path: str, option: str = "-o") -> Iterator[tuple[BinaryIO, str, bool]]:
    draft = os.path.join(
        os.path.dirname(_target(path, option)), f".deepprof-{secrets.token_hex(6)}"
    )
    try:
        descriptor, named = _create(draft)
        with open(descriptor, "wb") as stream:
            yield stream, draft, named
    except OSError as error:
        cause = f"cannot write {path}: {error.strerror}"
        raise DeepprofError(cause, f"choose another place with {option}") from error
    finally:
        with contextlib.suppress(OSError):
            os.unlink(draft)


def check_writable(path: str) -> None:
    if path == os.devnull:
        return
    with _drafting(path) as (stream, _, _):
        with contextlib.suppress(FileNotFoundError):
            os.stat(f"{path}.old")  # refuses a name that is too long
        stream.write(b"\0")


@contextlib.contextmanager
def replacing(path: str, keep_old: bool = False, option: str = "-o") -> Iterator[BinaryIO]:
    """An error says to change `option`."""
    if path == os.devnull:
        with open(path, "wb") as nowhere:
            yield nowhere
        return
    with _drafting(path, option) as (stream, draft, named):
        yield stream
        stream.flush()
        os.fsync(stream.fileno())
        if not named:
            # Python calls linkat, which follows the link in /proc, only if given a descriptor.
            os.link(f"/proc/self/fd/{stream.fileno()}", draft, src_dir_fd=stream.fileno())
        if keep_old:
            _keep_as_old(_target(path, option))
        os.replace(draft, _target(path, option))
