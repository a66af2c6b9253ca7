"""deepprof's end of the requests to the runtime's control thread in a running process."""

import errno
import fcntl
import mmap
import os
import signal
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from deepprof.errors import DeepprofError
from deepprof.record.process import denials, injection, seccomp
from deepprof.record.process.namespaces import socket_beside
from deepprof.record.process.signals import STOPPING
from deepprof.record.process.target import Target
from deepprof.record.shared.channel import futex_wait, futex_wake
from deepprof.record.shared.layout import ffi, libc, runtime

_PATIENCE_SECONDS = 30
# Once deepprof has been told to end. A healthy process answers sooner.
_HURRIED_SECONDS = 5
# Tools that limit CPU time stop a process over and over, for less than this.
_STOPPED_SECONDS = 2
_APPEARING_SECONDS = 1
_INJECTIONS = 3
_LOCK_TRIES = 20


class GoneError(Exception):
    """The control thread has ended: with its last recording, by an exec, or with the process."""


class _UnansweredError(DeepprofError):
    """The request stands, and is carried out when the process goes on."""


def _has_waited_enough(began: float) -> bool:
    hurried = signal.sigpending() & STOPPING
    return time.monotonic() > began + (_HURRIED_SECONDS if hurried else _PATIENCE_SECONDS)


class Control:
    def __init__(self, target: Target, tid: int) -> None:
        self._target, self.tid, self._stopped = target, tid, False
        self.has_stopped = False
        """Whether `stop` found the process still there."""
        self.is_held_up = False
        """Whether `stop` found it stopped or frozen. It then ends the recording once it goes on."""
        self._descriptor = self._open(runtime.DP_CONTROL_DESCRIPTOR)
        # Python's mmap would keep a descriptor for each process.
        access = mmap.PROT_READ | mmap.PROT_WRITE
        mapping = libc.mmap(ffi.NULL, mmap.PAGESIZE, access, mmap.MAP_SHARED, self._descriptor, 0)
        if int(ffi.cast("long", mapping)) == -1:
            os.close(self._descriptor)
            raise DeepprofError(f"deepprof has no memory left for process {target.pid}")
        self._shared = ffi.cast("struct dp_control *", mapping)

    def _open(self, number: int) -> int:
        return os.open(self._target.folder / f"task/{self.tid}/fd/{number}", os.O_RDWR)

    @property
    def is_served(self) -> bool:
        return injection.serves(self._target, self.tid)

    @property
    def gave_up(self) -> bool:
        """Whether the thread has ended because it could not shed its privileges."""
        return bool(self._shared.gave_up)

    def take(self) -> None:
        """One controller at a time. The thread itself holds the lock for an instant, to test it."""
        if self._shared.version != runtime.DP_LAYOUT_VERSION:
            raise DeepprofError(
                f"process {self._target.pid} holds the runtime of another release of deepprof",
                "use that release, or restart the program",
            )
        for _ in range(_LOCK_TRIES):
            with suppress(BlockingIOError):
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._shared.controller_pid = os.getpid()
                self._close_descriptor()  # the mapping holds the lock
                return
            time.sleep(0.005)
        raise _taken(self._target, f"deepprof attach (pid {self._shared.controller_pid})")

    def _await_answer(self) -> None:
        shared, began, pid = self._shared, time.monotonic(), self._target.pid
        last_running = began
        while (answered := shared.answered) != shared.asked:
            if not self.is_served and shared.answered != shared.asked:
                raise GoneError
            if not self._target.is_stopped(self.tid):
                last_running = time.monotonic()
            elif self._stopped or time.monotonic() > last_running + _STOPPED_SECONDS:
                raise _UnansweredError(str(denials.stopped(self._target)))
            if _has_waited_enough(began):
                raise _UnansweredError(
                    f"process {pid} has not answered for {time.monotonic() - began:.0f} s",
                    "it may be frozen, or have a thread that holds the loader's lock: try again",
                )
            futex_wait(ffi.addressof(shared[0], "answered"), answered, 0.05)

    def _ask(self, request: int) -> int:
        self._await_answer()  # to a controller that was killed
        self._shared.request = request
        self._shared.asked = (self._shared.asked + 1) % 2**32
        futex_wake(ffi.addressof(self._shared[0], "asked"))
        self._await_answer()
        result, pid = int(self._shared.result), self._target.pid
        if result == -errno.EBUSY:
            raise _taken(self._target, _launcher(self._target))
        if result == -errno.EAGAIN:
            raise DeepprofError(
                f"a thread of process {pid} is held up inside the runtime, or sleds are still on",
                "the recording's memory is freed by the next attach that finds this over",
            )
        if result < 0:
            raise DeepprofError(
                f"the runtime cannot work in process {pid}: {os.strerror(-result)}",
                "raise its limits on memory and files, and let it make its code writable",
            )
        return result

    def open_memory(self) -> int:
        """A descriptor of an empty file that the process can map."""
        number = self._ask(runtime.DP_REQUEST_OPEN)
        try:
            return self._open(number)
        except OSError:
            if self.is_served:
                raise
            raise GoneError from None

    def give_memory(self, memory: int) -> int:
        """In place of `open_memory`. Anyone can connect to the socket, but only it is answered."""
        name = os.urandom(len(self._shared.socket_name) // 2).hex().encode()
        self._shared.socket_name = list(name)
        try:
            with socket_beside(self._target.pid) as listener:
                listener.bind(b"\0" + name)
                listener.listen()
                listener.setblocking(False)
                self._ask(runtime.DP_REQUEST_CONNECT)
                while not _send_to(self._target.pid, listener, memory):
                    pass
        except OSError as error:
            raise DeepprofError(
                f"cannot share memory with process {self._target.pid}: {error.strerror}",
                "attach to it alone",
            ) from error
        self._ask(runtime.DP_REQUEST_RECEIVE)
        return memory

    def start(self) -> int:
        """Gives the offset of the process's record."""
        self._ask(runtime.DP_REQUEST_START)
        return int(self._shared.process_at)

    def follow_children(self) -> None:
        with suppress(GoneError):
            self._ask(runtime.DP_REQUEST_FOLLOW)

    def repatch(self) -> None:
        """Does nothing if the process has gone."""
        with suppress(GoneError):
            self._ask(runtime.DP_REQUEST_REPATCH)

    def stop(self) -> None:
        wanted, self._stopped = not self._stopped, True
        try:
            if wanted:
                self._ask(runtime.DP_REQUEST_STOP)
                self.has_stopped = True
        except _UnansweredError:
            self.is_held_up = True
        except GoneError:
            pass

    def _close_descriptor(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._descriptor = -1

    def close(self) -> None:
        self._close_descriptor()
        mapping, self._shared = self._shared, ffi.new("struct dp_control *")
        libc.munmap(mapping, mmap.PAGESIZE)


def _send_to(pid: int, listener: socket.socket, descriptor: int) -> bool:
    """False if the next connection was some other process's."""
    with listener.accept()[0] as connection:
        peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED)
        return peer == pid and bool(socket.send_fds(connection, [b"\0"], [descriptor]))


def _taken(target: Target, by: str) -> DeepprofError:
    return DeepprofError(f"process {target.pid} is being recorded by {by}", "end that one first")


def _launcher(target: Target) -> str:
    with suppress(OSError, IndexError, ValueError):
        channel = (target.view / "environ").read_bytes().split(b"DEEPPROF_CHANNEL=/proc/")[1]
        return f"deepprof run (pid {int(channel.partition(b'/')[0])})"
    return "a deepprof that launched it, or follows its parent"


@contextmanager
def _one_at_a_time(target: Target) -> Iterator[None]:
    """Two that injected at once would each find the process traced. It is only a courtesy."""
    try:
        folder = os.open(target.folder, os.O_RDONLY)
    except (FileNotFoundError, ProcessLookupError):
        yield
        return
    deadline = time.monotonic() + _PATIENCE_SECONDS
    try:
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):
                fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(0.01)
        yield
    finally:
        os.close(folder)


def _find_thread(target: Target) -> int | None:
    """It injects one if there is none. That has to wait for any thread that is in the loader."""
    began = last_sign = time.monotonic()
    injected, execution = False, _execution(target)
    while not target.has_ended and time.monotonic() < last_sign + _APPEARING_SECONDS:
        threads = target.threads()
        for tid in threads:
            if injection.serves(target, tid):
                return tid
        denials.refuse_if_stopped(target)
        if loaders := [tid for tid in threads if injection.supply_runtime(target, tid)]:
            if reason := injection.loading_error(target, loaders[0]):
                raise denials.not_loaded(target, reason)
            injected, last_sign = True, time.monotonic()
        elif not injected:
            execution = injection.inject(target)
            if not execution:
                return None
            injected, last_sign = True, time.monotonic()
        elif execution != _execution(target):
            return None
        if loaders and _has_waited_enough(began):
            raise DeepprofError(
                f"a thread of process {target.pid} has held the loader's lock for "
                f"{time.monotonic() - began:.0f} s",
                "try again later",
            )
        time.sleep(0.002)
    return None


def _execution(target: Target) -> bytes:
    with suppress(OSError):
        return target.execution()
    return b""


def _why_unserved(target: Target, execution: bytes) -> DeepprofError:
    if death := seccomp.death(target):
        return DeepprofError(death)
    if target.has_ended:
        return DeepprofError(
            f"process {target.pid} ended while deepprof was attaching to it",
            "if it crashed, a seccomp filter may have killed it; use deepprof run,",
            denials.WAY_ROUND,
        )
    if _execution(target) != execution:
        return DeepprofError(
            f"process {target.pid} executed another program while deepprof was attaching to it",
            "try again, or use deepprof run",
        )
    return DeepprofError(
        f"process {target.pid} could not start a thread for the runtime, or load it",
        "that takes Linux 5.9, a /proc where the process can see it, room under its limits,",
        "and a seccomp filter that allows close_range and memfd_create; use deepprof run,",
        denials.WAY_ROUND,
    )


@contextmanager
def controlling(target: Target, shared: int | None = None) -> Iterator[tuple[Control, int]]:
    """With a descriptor for the shared memory, which the process makes unless it is given one.
    All is switched off at the end of the block."""
    denials.refuse_if_stopped(target)
    seccomp.refuse_if_strict(target)
    execution = _execution(target)
    for _ in range(_INJECTIONS):
        if target.has_ended:
            break
        with _one_at_a_time(target):
            tid = _find_thread(target)
        if tid is None:
            continue
        try:
            control = Control(target, tid)
        except (FileNotFoundError, ProcessLookupError):
            continue
        try:
            control.take()
            memory = control.open_memory() if shared is None else control.give_memory(shared)
        except GoneError:
            control.close()
            continue
        except BaseException:
            control.close()
            raise
        try:
            yield control, memory
        finally:
            try:
                control.stop()
            finally:
                control.close()
        return
    raise _why_unserved(target, execution)
