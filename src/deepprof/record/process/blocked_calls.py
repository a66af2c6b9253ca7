"""What a stop would do to the system call that an x86-64 thread is in.

The kernel makes a call again only if it has done nothing yet. One that has done a part returns,
and nothing shows beforehand whether it has. So every call is taken to be cut short, but those that
are known to work in one step.
"""

import os
import socket
import stat
import termios
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from enum import IntEnum
from pathlib import Path

from deepprof.record.process.liveness import stat_fields
from deepprof.record.process.target import Target


class Cost(IntEnum):
    FREE = 0
    RUNNING = 1
    TIMED_ANEW = 2
    IN_KERNEL = 3
    """Running, and more often than not in some call."""
    CUT_SHORT = 4


# The kernel starts these again with what is left of their time.
_RESUMED = {
    *(7, 23, 270, 271),  # poll, select, pselect6, ppoll
    *(34, 35, 219, 230),  # pause, nanosleep, restart_syscall, clock_nanosleep
    *(61, 202),  # wait4, futex
}
_IN_ONE_STEP = {
    *(232, 281, 441),  # epoll_wait, epoll_pwait, epoll_pwait2
    *(43, 288),  # accept, accept4
    *(128, 130, 247),  # rt_sigtimedwait, rt_sigsuspend, waitid
    *(449, 455),  # futex_waitv, futex_wait
    *(65, 220, 69, 70, 242, 243),  # semop, semtimedop, msgsnd, msgrcv, mq_timedsend and -receive
    *(2, 85, 257, 437, 72, 73),  # open, creat, openat, openat2, fcntl, flock
    *(18, 296, 26, 74, 75, 277),  # pwrite64, pwritev, msync, fsync, fdatasync, sync_file_range
}
_READS = {0, 17, 19, 295, 327}  # read, pread64, readv, preadv, preadv2
_RECVFROM, _RECVMSG, _RECVMMSG = 45, 47, 299
_FLAGS_AT = {_RECVFROM: 3, _RECVMSG: 2, _RECVMMSG: 3}
_WAIT_FOR_ONE = 0x10000
_IO_GETEVENTS, _IO_URING_ENTER = (208, 333), 426
# The major numbers of devices that give what they have: kmsg; fuse and tun; input.
_PROMPT_DEVICES = {1, 10, 13}
_LOCAL_MODES, _CHARACTERS = 3, 6  # in what tcgetattr gives


def _network_classes(folder: Path) -> list[bytes]:
    lines = (folder / "cgroup").read_bytes().splitlines()
    return [line for line in lines if b"net_" in line.split(b":")[1]]


@contextmanager
def _copy_of(target: Target, descriptor: int) -> Iterator[int]:
    copy = target.copy_descriptor(descriptor)
    try:
        yield copy
    finally:
        os.close(copy)


def _low_water_mark(target: Target, descriptor: int) -> int:
    """Nearly all sockets have the default, which is assumed of one that cannot be asked."""
    with suppress(OSError):
        # A copy would move the socket into deepprof's net_cls and net_prio groups.
        if _network_classes(target.view) == _network_classes(Path("/proc/self")):
            # With this type, Python leaves alone the flags, which the copy shares.
            kind = socket.SOCK_STREAM | socket.SOCK_NONBLOCK
            with _copy_of(target, descriptor) as copy:
                wrapper = socket.socket(socket.AF_UNIX, kind, 0, copy)
                try:
                    return wrapper.getsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT)
                finally:
                    wrapper.detach()
    return 1


def _is_prompt_terminal(target: Target, descriptor: int) -> bool:
    """One in raw mode may wait for several characters. A prompt has it wait for one, and that is
    assumed of a device that cannot be asked."""
    try:
        with _copy_of(target, descriptor) as copy:
            modes = termios.tcgetattr(copy)
    except termios.error:
        return False
    except OSError:
        return True
    return bool(modes[_LOCAL_MODES] & termios.ICANON or modes[_CHARACTERS][termios.VMIN] <= 1)


def _gives_what_it_has(target: Target, tid: int, descriptor: int) -> bool:
    """Whether a read of it returns as soon as there is anything."""
    path = target.folder / f"task/{tid}/fd/{descriptor}"
    # A stat would wait for the server of a network file system.
    if os.readlink(path).startswith("socket:"):
        return _low_water_mark(target, descriptor) <= 1
    if not os.readlink(path).startswith("/dev/") or not stat.S_ISCHR((file := path.stat()).st_mode):
        return True
    return os.major(file.st_rdev) in _PROMPT_DEVICES or _is_prompt_terminal(target, descriptor)


def _is_one_step(target: Target, tid: int, call: int, arguments: Sequence[int]) -> bool:
    if call in _READS or call in _FLAGS_AT:
        flags = arguments[_FLAGS_AT[call]] if call in _FLAGS_AT else 0
        several = call == _RECVMMSG and arguments[2] > 1 and not flags & _WAIT_FOR_ONE
        if several or flags & socket.MSG_WAITALL:
            return False
        return _gives_what_it_has(target, tid, arguments[0])
    if call in _IO_GETEVENTS:
        return arguments[1] <= 1  # the fewest events
    if call == _IO_URING_ENTER:
        return not arguments[1] and arguments[2] <= 1  # to submit, and the fewest to complete
    return call in _IN_ONE_STEP


def cost_of_stop(target: Target, tid: int) -> Cost:
    try:
        call, *words = (target.folder / f"task/{tid}/syscall").read_text().split()
    except (OSError, ValueError):
        return Cost.RUNNING
    if not call.isdecimal():
        user, system = map(int, stat_fields(target.pid, tid)[11:13] or (0, 0))
        return Cost.IN_KERNEL if system > user else Cost.RUNNING
    if int(call) in _RESUMED:
        return Cost.FREE
    *arguments, _, address = (int(word, 16) for word in words)
    with suppress(OSError):
        # The kernel's workers for io_uring have no address, and show their creator's call.
        if not address or _is_one_step(target, tid, int(call), [a % 2**32 for a in arguments]):
            return Cost.TIMED_ANEW
    return Cost.CUT_SHORT
