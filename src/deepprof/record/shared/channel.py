"""deepprof's end of the memory that it shares with the program.

It is a memfd: it has no name to leave behind, and only this user can reach it, through /proc.
"""

import fcntl
import math
import mmap
import os
import platform
import resource
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from deepprof.errors import DeepprofError
from deepprof.record.shared import linux
from deepprof.record.shared.clock import Clock
from deepprof.record.shared.layout import ffi, libc, runtime
from deepprof.record.shared.options import Options

CHANNEL_VARIABLE = "DEEPPROF_CHANNEL"
MEMFD_NAME = "deepprof"

_ARENA_BYTES = 1 << 40  # sparse; what ended processes took is freed, but never handed out again
_SYS_FUTEX = {"x86_64": 202, "aarch64": 98}
_FUTEX_WAIT, _FUTEX_WAKE = 0, 1
_PROCESS_SHARED = _ROBUST = 1
_PUNCH_HOLE = 3
# Of --max-overhead. A fifth is for samples, and the rest for counting and for cold caches.
_BUDGET_FOR_TREES, _BUDGET_FOR_TIMING = 0.4, 0.2
_LONGEST_GLOB = 127
_UNLIMITED_DEPTH = 2**32 - 1
# Leaving the CPU and coming back takes longer than this.
LONG_NS = 4_000


def _futex(word: Any, operation: int, value: int, timeout: Any = ffi.NULL) -> None:
    numbers = (ffi.cast("long", number) for number in (operation, value))
    libc.syscall(_SYS_FUTEX[platform.machine()], word, *numbers, timeout)


def futex_wait(word: Any, value: int, seconds: float) -> None:
    _futex(word, _FUTEX_WAIT, value, ffi.new("long[2]", divmod(round(seconds * 1e9), 10**9)))


def futex_wake(word: Any) -> None:
    _futex(word, _FUTEX_WAKE, 2**31 - 1)


def _settings(options: Options, clock: Clock) -> dict[str, Any]:
    keep, limits = options.keep, options.limits
    budget = options.max_overhead or math.inf
    return {
        "linger_ns": options.linger_ns,
        "ns_per_tick": round(clock.ns_per_tick * 2**32),
        "memory_limit": limits.memory,
        "timeline_limit": limits.timeline_memory,
        "record_below": min(int(options.sample * 2**64), 2**64 - 1),
        "tag": list(os.fsencode(options.tag or "")[:_LONGEST_GLOB]),
        "most_invocations": options.count or 0,
        "budget": round(runtime.DP_FIXED / (budget * _BUDGET_FOR_TREES)),
        "timing_budget": round(runtime.DP_FIXED / (budget * _BUDGET_FOR_TIMING)),
        "time_all": not options.adaptive,
        "timeline_calls": limits.timeline_calls,
        "use_counter": clock.use_counter,
        "depth": _UNLIMITED_DEPTH if options.depth is None else options.depth,
        "depth_limit": limits.depth,
        "path_limit": limits.paths,
        "keep_slowest": keep.slowest,
        "keep_sample": keep.sample,
        "keep_last": keep.last,
        "keep_all": keep.all,
        "follow_children": options.follow_children,
        "deepprof_pid": os.getpid(),
        "capture_count": len(options.captures),
        "follow_threads": options.follow_threads,
        "coverage": options.coverage,
        "long_ticks": round(LONG_NS / clock.ns_per_tick),
    }


class Channel:
    def __init__(self, descriptor: int, settings: dict[str, Any]) -> None:
        self.descriptor = descriptor
        largest_file = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
        self.size = _ARENA_BYTES if largest_file < 0 else min(largest_file, _ARENA_BYTES)
        self.header_bytes = -(-ffi.sizeof("struct dp_header") // mmap.PAGESIZE) * mmap.PAGESIZE
        os.fchmod(descriptor, 0o600)
        os.ftruncate(descriptor, max(self.size, self.header_bytes))
        seals = linux.SEAL_SEAL | linux.SEAL_SHRINK | linux.SEAL_GROW
        fcntl.fcntl(descriptor, linux.F_ADD_SEALS, seals)
        self._mapping = mmap.mmap(descriptor, self.header_bytes)
        self.header = ffi.from_buffer("struct dp_header *", self._mapping)
        self.header.version = runtime.DP_LAYOUT_VERSION
        self.header.settings = settings
        self.header.arena_bytes, self.header.arena_used = self.size, self.header_bytes

    @property
    def path(self) -> str:
        # /proc may belong to another pid namespace than ours.
        return f"/proc/{os.readlink('/proc/self')}/fd/{self.descriptor}"

    @contextmanager
    def pulsing(self) -> Iterator[None]:
        """Shows a program that waits for a plan that this process has not been stopped."""
        stop = ffi.new("uint32_t *")
        thread = threading.Thread(
            target=runtime.deepprof_pulse, args=(self.header, stop), name="pulse", daemon=True
        )
        thread.start()
        try:
            yield
        finally:
            stop[0] = 1
            futex_wake(stop)
            thread.join()

    def read(self, at: int, size: int) -> bytes:
        """A copy, so that it cannot change while it is being checked. Short if out of range."""
        inside = self.header_bytes <= at <= self.size - size
        return os.pread(self.descriptor, size, at) if inside else b""

    def reserve(self, size: int) -> int:
        """Gives the offset of zeroed pages, or 0 if there is no room."""
        return int(runtime.deepprof_reserve(self.header, size))

    def add(self, data: bytes) -> int:
        """Puts data on pages of its own and gives its offset, or 0 if there is no room."""
        at = self.reserve(len(data))
        return at if at and os.pwrite(self.descriptor, data, at) == len(data) else 0

    def write(self, at: int, data: bytes) -> None:
        """For what the runtime can do without: a limit on file sizes may have been set since."""
        if self.header_bytes <= at <= self.size - len(data):
            with suppress(OSError):
                os.pwrite(self.descriptor, data, at)

    def free(self, at: int, size: int) -> None:
        inside = self.header_bytes <= at <= self.size - size
        if inside and libc.fallocate(self.descriptor, _PUNCH_HOLE, at, size) == 0:
            self.header.arena_freed = (self.header.arena_freed + size) % 2**64


@contextmanager
def open_channel(options: Options, clock: Clock, descriptor: int = -1) -> Iterator[Channel]:
    """The runtime works only while this thread is inside the block, and alive. It takes over the
    `descriptor` of an empty memfd, or else makes one."""
    if mmap.PAGESIZE != runtime.DP_PAGE:
        raise DeepprofError(
            f"this kernel has pages of {mmap.PAGESIZE >> 10} KB, and the runtime needs 4 KB",
            "record on a kernel with those; profiles can be read anywhere",
        )
    try:
        try:
            if descriptor < 0:
                descriptor = linux.memfd_create(MEMFD_NAME)
            channel = Channel(descriptor, _settings(options, clock))
        except OSError as error:
            raise DeepprofError(
                f"cannot make the memory to share with the program: {error.strerror}",
                "raise ulimit -f and -v, and allow memfd_create",
            ) from error
        attributes, owner = ffi.new("long[2]"), channel.header.owner
        libc.pthread_mutexattr_init(attributes)
        libc.pthread_mutexattr_setpshared(attributes, _PROCESS_SHARED)
        libc.pthread_mutexattr_setrobust(attributes, _ROBUST)
        libc.pthread_mutex_init(owner, attributes)
        libc.pthread_mutex_lock(owner)
        held = list(owner)
        try:
            yield channel
        finally:
            owner[0 : len(held)] = (
                held  # glibc follows pointers in it, and the program can write it
            )
            libc.pthread_mutex_unlock(owner)
    finally:
        if descriptor >= 0:
            os.close(descriptor)
